package lifeboat

import (
	"context"
	"fmt"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/pinwatch/pinwatch/internal/incident"
	"github.com/pinwatch/pinwatch/internal/kube"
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
	case scaleUp:
		return b.scale(ctx, b.replicasOf)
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
		b.rec.Ending, b.rec.GetsNewWork, b.rec.ReinstallUntil, b.wanted = ending, false, time.Time{}, false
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
	if err := b.scale(ctx, b.replicasOf); err != nil {
		return err
	}
	b.tried[keepAccounts] = true
	b.rec.Spare = false
	b.rec.Launches++
	b.rec.enter(Launched)
	b.pollers.launched()
	b.announce(ctx, incident.EventLifeboatLaunched, strconv.Itoa(b.rec.Launches))
	return nil
}

// replicasOf gives a Deployment what its original had if it is to get all new work. Replicas that a person has chosen stay.
func (b *boat) replicasOf(d *appsv1.Deployment, o Object) int32 {
	configured := b.fleet.o.Config.Lifeboat.Replicas
	switch {
	case (b.rec.Phase == Launched || kube.IsScaled(d)) && !b.isShort(d, o):
		return *d.Spec.Replicas
	case b.facts().standsIn():
		return max(configured, o.Replicas)
	}
	return configured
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
	return b.scale(ctx, func(*appsv1.Deployment, Object) int32 { return 0 })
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
	old := b.rec.Progress
	b.rec.Progress = Progress{KeepVersion: old.KeepVersion, Manual: old.Manual, GetsNewWork: old.GetsNewWork, ReinstallUntil: old.ReinstallUntil, ReinstallOf: old.ReinstallOf, Spare: old.Spare}
	b.rec.Created, b.cleanup = time.Now().UTC(), cleanupState{}
	b.rec.enter(Pending)
	b.pollers.distrust()
}
