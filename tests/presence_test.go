package tests

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func TestIncidentsFailUnlessADaemonIsAtWork(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]string{
		"with an election": "{leaderElection: true, leaseDuration: 4s}",
		"with none":        "{leaderElection: false, heartbeatInterval: 1s}",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newAlertRig(t)
			waitFor := func(code int, says string, commands ...string) {
				for _, command := range commands {
					harness.Eventually(t, command+" to say "+says, func() bool {
						result := r.Pinwatch(strings.Fields(command)...)
						return result.Code == code && strings.Contains(result.Stdout+result.Stderr, says)
					})
				}
			}
			for _, command := range []string{"incidents", "lifeboat list", "incidents -o json"} {
				result := r.Pinwatch(strings.Fields(command)...)
				assert.Equal(t, 1, result.Code, result)
				assert.Contains(t, result.Stderr, "no daemon has ever run")
				assert.NotContains(t, result.Stdout, "No ")
			}

			d := r.StartDaemon(config)
			waitFor(0, "in the ledger", "incidents", "lifeboat list")
			d.Stop()
			r.putRecord("0000000001", "1", resolvedIncidentRecord("0000000001", 0))
			stopped := r.Pinwatch("incidents", "--all")
			assert.Equal(t, 1, stopped.Code, stopped)
			assert.Contains(t, stopped.Stderr, "no daemon is at work")
			assert.Contains(t, stopped.Stdout, "0000000001", "it still prints what it has")

			d.Start()
			waitFor(0, "resolved", "incidents 0000000001")
			d.Kill()
			waitFor(1, "its Lease has expired", "incidents 0000000001", "lifeboat list")

			// The Lease that either kind leaves behind does not outweigh a daemon with no election.
			r.StartDaemon()
			waitFor(0, "No open incidents", "incidents")
		})
	}
}

func TestDaemonReleasesALeaseThatChangesWhileItStops(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]string{
		"with an election": "{leaderElection: true, leaseDuration: 30m}",
		"with none":        "{leaderElection: false, heartbeatInterval: 30m}",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := harness.New(t)
			kube := harness.NewKubeProxy(t, f.Cluster)
			d := f.StartDaemonWith(harness.DaemonSpec{Kubeconfig: kube.Kubeconfig, Config: []string{config}})
			harness.Eventually(t, "the Lease to be taken", func() bool { return f.Pinwatch("incidents").Code == 0 })
			release := harness.All(harness.Method("update"), harness.Resource("leases"))
			kube.Before(harness.First(1, release), func(harness.Call) {
				_, err := f.Cluster.Client.CoordinationV1().Leases(f.StateNamespace).Patch(harness.Context(), "pinwatch",
					types.MergePatchType, []byte(`{"metadata": {"annotations": {"changed": "meanwhile"}}}`), metav1.PatchOptions{})
				assert.NoError(t, err)
			})

			d.Stop()

			assert.Contains(t, f.Pinwatch("incidents").Stderr, "no daemon is at work")
		})
	}
}
