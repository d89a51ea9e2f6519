package detector

import (
	"context"
	"slices"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/temporal"
)

// Where each pod polls a queue of its own, a version gains queues until the server's limit. It then refuses
// a new pod's, whose work goes to unversioned workers. No version has that queue, so it must be found.

// maxRefused bounds the refused queues of one version that a scan looks at.
const maxRefused = 20

// findRefused notes the queues that the version's workers or runs use, and that it does not have.
func (s *scan) findRefused(ctx context.Context, v incident.Version, info *temporal.VersionInfo) error {
	names := info.QueueNames()
	if len(names) < min(2, s.QueueLimit) || info.Drained {
		return nil
	}
	refused := map[incident.Queue][]incident.Run{}
	beats, _ := s.client.HeartbeatsBeyond(ctx, v, names) // Without them, the configured limit decides.
	for _, h := range beats {
		for t := range h.Slots {
			if h.Alive() && t != incident.NexusQueue && !slices.Contains(names, h.Queue) && len(refused) < maxRefused {
				refused[incident.Queue{Name: h.Queue, Type: t}] = nil
			}
		}
	}
	// A count above the default shows that the limit has been raised.
	atLimit := len(names) == s.QueueLimit || (len(names) > s.QueueLimit && s.QueueLimit != incident.DefaultLimits.Queues)
	if len(refused) == 0 && !atLimit {
		return nil
	}

	var listed []incident.Run
	err := s.client.ListOnVersion(ctx, v, func(run incident.Run) error {
		if listed = append(listed, run); len(listed) == maxDescribed {
			return temporal.ErrStop
		}
		return nil
	})
	if err != nil {
		return err
	}
	described, err := s.describe(ctx, listed)
	for _, e := range slices.DeleteFunc(described, func(e *temporal.Execution) bool { return e == nil }) {
		for _, task := range e.Waiting() {
			_, noted := refused[task.Queue]
			if !slices.Contains(info.Queues, task.Queue) && s.overdue(task.Due) && (noted || len(refused) < 2*maxRefused) {
				refused[task.Queue] = append(refused[task.Queue], e.Run)
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for q, runs := range refused {
		s.leads[q] = lead{deployment: v.Deployment, pressing: true, suspects: append(s.leads[q].suspects, runs...)}
	}
	return err
}
