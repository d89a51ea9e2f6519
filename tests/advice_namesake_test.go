package tests

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func TestEventsGoOnlyToATWDThatUsesTheRunsTemporalNamespace(t *testing.T) {
	t.Parallel()
	f := harness.New(t)
	ns, otherName := f.Temporal, harness.NewNamespace(t)
	otherServer, alias := ns.Namesake(), harness.NewTemporalProxy(t, harness.ProxySpec{})
	f.CreateConnection(harness.ConnectionSpec{Name: "direct"})
	f.CreateConnection(harness.ConnectionSpec{Name: "alias", Address: alias.Address})
	f.CreateConnection(harness.ConnectionSpec{Name: "other-server", Address: otherServer.Address})
	user := f.CreateTWD(harness.TWDSpec{Name: "user", Connection: "alias"})
	strangers := []*harness.TWD{
		f.CreateTWD(harness.TWDSpec{Name: "other-name", Connection: "direct", TemporalNamespace: otherName.Name}),
		f.CreateTWD(harness.TWDSpec{Name: "other-server", Connection: "other-server"}),
	}
	d := f.StartDaemon(harness.TargetConfig(ns.Address, ns.Name))
	// A stranded version needs workers only for a moment, so all three wait for their pollers to expire together.
	var versions []harness.Version
	for _, twd := range append(strangers, user) {
		v := twd.Version("v1")
		worker := ns.StartWorker(harness.WorkerSpec{Version: v})
		ns.StartRun(harness.RunSpec{Version: v, Override: true})
		worker.Stop()
		versions = append(versions, v)
	}
	for _, v := range versions {
		ns.ForceDeleteVersion(v)
	}
	eventOf := func(twd *harness.TWD, reason string) (found eventsv1.Event) {
		line := d.WaitEvent("StrandedExecutionsDetected", "deployment", twd.Deployment, "reason", reason)
		harness.Eventually(t, "the Event of "+twd.Name, func() bool {
			events, err := f.Cluster.Client.EventsV1().Events("").List(harness.Context(), metav1.ListOptions{LabelSelector: "pinwatch.dev/incident=" + line.Str("incident_id")})
			require.NoError(t, err)
			for _, found = range events.Items {
				if strings.Contains(found.Note, "reason "+reason) {
					return true
				}
			}
			return false
		})
		return found
	}

	assert.Equal(t, user.Name, eventOf(user, "opened").Regarding.Name, "another address of the same namespace")
	for _, twd := range strangers {
		assert.Equal(t, f.StateNamespace, eventOf(twd, "opened").Namespace, twd.Name)
		id := d.WaitEvent("StrandedExecutionsDetected", "deployment", twd.Deployment).Str("incident_id")
		assert.NotContains(t, f.Pinwatch("incidents", id, "-o", "json").Stdout, `"phase"`, "%s says nothing of these runs", twd.Name)
	}

	// A TWD that is edited to use another namespace hears no more of this one.
	user.Patch(fmt.Sprintf(`{"spec":{"workerOptions":{"temporalNamespace":%q}}}`, otherName.Name))
	v1 := user.Version("v1")
	worker := ns.StartWorker(harness.WorkerSpec{Version: v1})
	d.WaitEvent("StrandedExecutionsResolved", "deployment", user.Deployment)
	worker.Stop()
	ns.ForceDeleteVersion(v1)
	assert.Equal(t, f.StateNamespace, eventOf(user, "reopened").Namespace)
}
