package lifeboat

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/pinwatch/pinwatch/internal/incident"
)

// do takes a step that needs only Kubernetes.
func (b *boat) do(ctx context.Context, s step) error {
	switch s {
	case store:
		b.begin()
		return b.write(ctx)
	case build:
		return b.build(ctx)
	case launch:
		return b.launch(ctx)
	case keepAccounts:
		return b.keepAccounts(ctx)
	case standBy:
		return b.scaleDown(ctx, Standby)
	case windDown:
		err := b.scaleDown(ctx, Retiring)
		b.runs.settleAgain()
		return err
	case end:
		ending := b.facts().ending()
		b.rec.enter(Removing)
		b.rec.Ending, b.rec.GetsNewWork, b.wanted = ending, false, false
		b.pollers.distrust()
		return nil
	case remove:
		return b.remove(ctx)
	case restart:
		b.begin()
		b.unrouted = false
		clear(b.tried)
		return nil
	case closeRecord:
		return b.erase(ctx)
	}
	return fmt.Errorf("unknown step %q", s)
}

func (b *boat) launch(ctx context.Context) error {
	if err := b.keepAccounts(ctx); err != nil {
		return err
	}
	if err := b.scale(ctx, b.fleet.o.Config.Lifeboat.Replicas); err != nil {
		return err
	}
	b.tried[keepAccounts] = true
	b.rec.Launches++
	b.rec.enter(Launched)
	b.pollers.launched()
	b.announce(ctx, incident.EventLifeboatLaunched, strconv.Itoa(b.rec.Launches))
	return nil
}

// scaleDown stores the phase first: after a crash, a launched lifeboat at zero replicas would pass for a person's wish.
func (b *boat) scaleDown(ctx context.Context, phase Phase) error {
	if b.rec.Phase == Launched || b.rec.Phase == Retiring {
		b.rec.enter(phase)
	}
	b.pollers.distrust()
	if err := b.save(ctx); err != nil {
		return err
	}
	return b.scale(ctx, 0)
}

func (b *boat) remove(ctx context.Context) error {
	if err := b.save(ctx); err != nil {
		return err
	}
	if b.lost.Reason == "" {
		if err := b.removeObjects(ctx); err != nil {
			return err
		}
	}
	b.announce(ctx, incident.EventLifeboatRetired)
	b.rec.enter(Removed)
	b.rec.Objects, b.rec.Caveats = nil, ""
	clear(b.owned)
	return nil
}

// begin keeps the record's accounts, which may be all that is left of theirs.
func (b *boat) begin() {
	b.rec.Progress = Progress{KeepVersion: b.rec.KeepVersion, Manual: b.rec.Manual, GetsNewWork: b.rec.GetsNewWork}
	b.rec.Created, b.cleanup = time.Now().UTC(), cleanupState{}
	b.rec.enter(Pending)
	b.pollers.distrust()
}
