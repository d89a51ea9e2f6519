package rescue

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/retry"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

const (
	firstPoll = 100 * time.Millisecond
	maxPoll   = 2 * time.Second
)

// watch describes the run until it has resumed, has failed to, or has nothing
// to do. A run with no workflow task is given one, to prove that the destination can replay it.
func (m *move) watch(ctx context.Context) (resumed bool, err error) {
	var probes sync.WaitGroup
	defer probes.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	probed, run := make(chan error, 1), m.Run
	startProbe := sync.OnceFunc(func() { probes.Go(func() { probed <- m.probe(ctx, run) }) })
	if !m.mustProve && !m.MovedEarlier && m.InheritedFrom == "" {
		m.last.Override = m.applied
		return false, nil // It is dormant, so there is nothing to wait for.
	}
	if m.mustProve && !hasWorkflowTask(m.last) && len(m.untried) == 0 {
		startProbe()
	}

	started := time.Now()
	lastBusy := started
	var probeErr error
	var beforeProbe time.Duration
	for polls := 0; ; polls++ {
		select {
		case <-ctx.Done():
			return false, context.Cause(ctx)
		case probeErr = <-probed:
			m.replayed = probeErr == nil
		case <-time.After(retry.Backoff{First: firstPoll, Max: maxPoll}.Delay(polls)):
		}
		if resumed, err = m.look(ctx); err != nil || m.last == nil {
			return false, err
		}
		// The destination may lack an activity. That is found out first, since a run that has completed a task there cannot go back.
		waited := time.Since(started)
		if awaits, err := m.awaitsActivity(waited); err != nil {
			return false, err
		} else if awaits {
			beforeProbe = waited
			continue
		}
		if resumed || m.last.Status != temporal.StatusRunning || m.last.Override != m.applied {
			return resumed, nil
		}
		hasTask := hasWorkflowTask(m.last)
		busy := hasTask || len(m.last.Waiting()) > 0
		if busy {
			lastBusy = time.Now()
		}
		switch {
		case m.mustProve && !m.replayed && waited-beforeProbe > m.wait:
			return false, unproven(m.wait, probeErr)
		case m.mustProve && !m.replayed:
			if !hasTask {
				startProbe()
			}
		case waited > m.wait, !busy && (len(m.last.Tasks) == 0 || time.Since(lastBusy) > activityPatience):
			return false, nil
		}
	}
}

func hasWorkflowTask(e *temporal.Execution) bool {
	_, pending := e.WorkflowTask()
	return pending
}

// probe returns nil once a worker has replayed the run.
func (m *move) probe(ctx context.Context, run incident.Run) error {
	for {
		if replayed, err := m.client.Probe(ctx, run); replayed || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(firstPoll):
		}
	}
}

func unproven(wait time.Duration, probeErr error) error {
	if probeErr != nil {
		return fmt.Errorf("its replay at the destination could not be checked: %w", probeErr)
	}
	return fmt.Errorf("no worker at the destination completed a task of it in %s (see --wait)", wait)
}

// look describes the run once.
func (m *move) look(ctx context.Context) (resumed bool, err error) {
	now, err := m.client.DescribeRun(ctx, m.WorkflowID, m.RunID)
	if err != nil {
		return false, err
	}
	if m.last = now; now == nil {
		return false, nil
	}
	if err := m.checkActivities(now); err != nil {
		return false, err
	}
	if now.Override != m.applied {
		resumed = m.applied.OneTime && now.Override == (temporal.Override{}) && now.LastVersion == m.applied.Version
		m.replayed = m.replayed || resumed
		return resumed, nil
	}
	task, _ := now.WorkflowTask()
	// A move says where the run must arrive. An upgrade does not, and an heir
	// starts out there, so for those the history must show a task too.
	arrived := Arrived(now, m.From)
	resumed = arrived && m.applied.Behavior == temporal.BehaviorPinned && m.InheritedFrom == ""
	if !resumed && (arrived || task.Attempt > 1) {
		trail, err := m.client.ReadTrail(ctx, m.Run)
		if err != nil {
			return false, err
		}
		if resumed = arrived && trail.Completed; !resumed && trail.Failure != "" && now.Open() {
			return false, taskFails(trail.Failure)
		}
	}
	m.replayed = m.replayed || resumed
	return resumed, nil
}
