package tracker

import (
	"cmp"
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/pinned"
	"github.com/pinwatch/pinwatch/sinks"
)

// spareRevival shows a revived Deployment that is no longer needed, unless Temporal fails.
type spareRevival struct {
	Situations
	temporalErr error
}

func (*spareRevival) NewReading() Reading {
	return func(context.Context, incident.Finding, bool) (*incident.Situation, error) {
		return &incident.Situation{Phase: incident.Live, Revived: []string{"crawler-v1-revived"}}, nil
	}
}

func (s *spareRevival) Aftermath(ctx context.Context, _ incident.Finding, _ incident.Situation, zero pinned.Zero) (incident.Aftermath, pinned.Zero, error) {
	return incident.Aftermath{Known: true, NoRuns: true, RevivalUnneeded: true}, zero, cmp.Or(ctx.Err(), s.temporalErr)
}

func resolvedWithRevival(t *testing.T) (tracker *Tracker, id string, situations *spareRevival) {
	tracker, _, _ = newTrackerWithSinks(sinks.Adapt("pager", &pager{}))
	f := finding(incident.VersionDeleted, target, 2)
	tracker.Raise(t.Context(), f)
	tracker.Resolve(t.Context(), f.ID)
	situations = &spareRevival{}
	tracker.situations = situations
	tracker.readAftermath(t.Context(), situations.NewReading(), f.ID)
	return tracker, f.ID, situations
}

func TestOnlyAFailedReadingWithdrawsTheAdviceToDeleteARevival(t *testing.T) {
	tracker, id, situations := resolvedWithRevival(t)
	unneeded := func() bool { return tracker.incidents[id].Situation().Aftermath.RevivalUnneeded }
	assert.True(t, unneeded())

	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	tracker.readAftermath(impatient, situations.NewReading(), id)
	assert.True(t, unneeded())

	situations.temporalErr = errors.New("unavailable")
	tracker.readAftermath(t.Context(), situations.NewReading(), id)
	assert.False(t, unneeded())
}

func TestIncidentIsKeptWhileItsRevivedDeploymentExists(t *testing.T) {
	tracker, id, _ := resolvedWithRevival(t)
	i, later := *tracker.incidents[id].Incident, time.Now().Add(2*incident.Retention)
	i.Deliveries = nil
	assert.False(t, tracker.spent(&i, later))
	i.Kubernetes = nil
	assert.True(t, tracker.spent(&i, later))
}
