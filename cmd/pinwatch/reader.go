package main

import (
	"github.com/pinwatch/pinwatch/internal/advice"
	"github.com/pinwatch/pinwatch/internal/incident"
)

// reader is whoever will paste the commands that are printed.
type reader struct {
	// flags are the words that they need to reach Temporal, besides the address and the namespace.
	flags []string
	place advice.Place
}

func (r reader) plan(f incident.Finding) advice.Plan {
	return r.place.Fit(advice.For(f, advice.Wording{Flags: r.flags}))
}

func (r reader) server(target incident.Target) advice.Server {
	return advice.Server{Target: target, Flags: r.flags}
}
