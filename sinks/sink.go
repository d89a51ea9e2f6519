// Package sinks defines where pinwatch's reports go, and the queue that gets
// them there. A Sink keeps a record of every fact; a Notifier tells people.
package sinks

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// Sink stores audit records. The same record may be sent more than once.
type Sink interface {
	// Name is the sink's metric label, and its key in the ledger.
	Name() string
	// Takes reports whether the sink wants records of this event.
	Takes(incident.Event) bool
	// Send returns nil only when the record has arrived.
	Send(context.Context, incident.Audit) error
}

// Notifier tells people about incidents.
type Notifier interface {
	// Name is the notifier's metric label, and its key in the ledger.
	Name() string
	// Plan returns the messages that are due, most urgent first. It is given
	// every incident, oldest first, and is called again after each message.
	Plan(incidents []*incident.Incident, now time.Time) []Message
	// Test sends one message that says it is a test.
	Test(context.Context) error
}

// Message is one call that a Notifier wants to make.
type Message struct {
	// Key is the same for each try of the same message.
	Key string
	// Group is shared by messages that are likely to fail together, as those of one channel are.
	Group string
	// Refresh names the incidents whose deployment is to be read again first. The message is then planned anew.
	Refresh []string
	// NoCall says that Send only notes changes which nobody needs to hear.
	NoCall bool
	// Send makes the call, and returns the new deliveries by incident ID.
	Send func(context.Context) (map[string]incident.Delivery, error)
}

// Failure is an error that says how to try again. After any other error the
// whole queue backs off.
type Failure struct {
	Err error
	// Wait is the least time before the next try.
	Wait time.Duration
	// Isolated says that the sink works, and only this job must wait.
	Isolated bool
	// Permanent says that a Sink has refused the record, and must not be sent it again.
	Permanent bool
}

func (f *Failure) Error() string { return f.Err.Error() }
func (f *Failure) Unwrap() error { return f.Err }

// Redact returns an error with err's text, less the secrets. It wraps nothing,
// so that they cannot be reached through it.
func Redact(err error, secrets ...string) error {
	message := err.Error()
	for _, secret := range secrets {
		if secret != "" {
			message = strings.ReplaceAll(message, secret, "[redacted]")
		}
	}
	return errors.New(message)
}
