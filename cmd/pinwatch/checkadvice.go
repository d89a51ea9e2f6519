package main

import (
	"slices"

	"github.com/pinwatch/pinwatch/detector"
	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/text"
)

// advice returns the plan for one of a scan's findings. It adds what only check finds, and no incident has.
func (s *scanned) advice(f incident.Finding, carried []string) incident.Advice {
	if f.Kind == detector.ActivityAtRisk {
		return incident.Advice{Commands: []incident.Command{{
			Purpose: "Keep the workers until these activities have ended, then check again. Moving a run does not move an activity that is under way",
		}}}
	}
	advice := f.Advice(incident.Wording{Flags: carried})
	for _, id := range s.schedulesOf(f) {
		words := slices.Concat([]string{"temporal", "schedule", "toggle", "--address", f.Address, "--namespace", f.Namespace}, carried,
			[]string{"--schedule-id", id, "--pause", "--reason", "its workers are being deleted"})
		advice.Commands = append(advice.Commands, incident.Command{Purpose: "If its work is to stop with these workers, pause the Schedule", Line: text.Shell(words...)})
	}
	return advice
}

// schedulesOf returns the unpaused Schedules that are part of a finding.
func (s *scanned) schedulesOf(f incident.Finding) []string {
	if f.Kind != incident.QueueAtRisk {
		return nil
	}
	return s.schedules
}
