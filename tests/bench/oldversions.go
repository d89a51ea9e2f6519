package main

import (
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// benchOldVersions deletes a TWD while a restarted daemon has many old versions to check for lifeboats.
func benchOldVersions(b *bench) {
	off, on := b.reportBesideOldVersions("lifeboat: {enabled: false}"), b.reportBesideOldVersions(lifeboatOn)
	b.target(on < 15*time.Second, "from the deletion to its report: %s, with the lifeboat off %s: %.2f times (within 15 s)", ms(on), ms(off), ratio(on, off))
}

func (b *bench) reportBesideOldVersions(config string) time.Duration {
	const others, runs = 6, 2
	f := harness.New(b)
	f.CreateConnection(harness.ConnectionSpec{})
	twd := f.CreateTWD(harness.TWDSpec{})
	twd.CreateChild(harness.ChildSpec{BuildID: "v1"})
	register(f.Temporal, twd.Version("v1"), true)
	pin(f.Temporal, twd.Version("v1"), runs)
	b.awaitPinned(f.Temporal, runs)
	var old []harness.Object
	for i := range others {
		other := f.CreateTWD(harness.TWDSpec{Name: fmt.Sprint("other-", i)})
		for build := range b.size(50) {
			old = append(old, other.CreateChild(harness.ChildSpec{
				BuildID: fmt.Sprint("old-", build), Edit: func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32) },
			}))
		}
	}

	d := f.StartDaemon(defaults, config)
	defer d.Stop()
	twd.WaitHeld()
	b.awaitTemplates(f, len(old)+1)
	d.Stop()
	for _, child := range old {
		child.DeleteWith(metav1.DeletePropagationBackground)
	}
	d.Start()
	time.Sleep(b.duration(20 * time.Second))

	deleted := time.Now()
	twd.Delete()
	var reports []harness.Record
	b.await("the report", func() bool {
		reports = append(d.Events("PinnedExecutionsAtRisk", "count", runs), d.Events("PinnedExecutionsStranded", "count", runs)...)
		return len(reports) > 0
	})
	return b.loggedAt(reports[0]).Sub(deleted)
}

func (b *bench) awaitTemplates(f *harness.Fixture, want int) {
	b.await("every pod template to be kept", func() bool {
		kept, err := f.Cluster.Client.CoreV1().Secrets(f.StateNamespace).List(harness.Context(), metav1.ListOptions{LabelSelector: "pinwatch.dev/record=pod-template"})
		b.must(err)
		return len(kept.Items) >= want
	})
}
