package tests

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

// Each file in testdata/format-1-lifeboats is the whole ledger, and the lifeboat's objects, as the released
// commit 07df4b0 left them when it was killed with a lifeboat in one state. They are never edited.
// The placeholders are those of testdata/format-1.

var lifeboatKinds = []harness.Kind{harness.DeploymentKind, harness.SecretKind, harness.ConfigMapKind, harness.ServiceAccountKind}

// upgradedBoat is a boatRig whose runs have the IDs that the stored records name.
type upgradedBoat struct {
	*boatRig
	stored *upgradeRig
}

func newUpgradedBoat(t *testing.T) upgradedBoat {
	r := newBoatRig(t, harness.TWDSpec{})
	r.Temporal.Complete(r.runs...)
	r.runs = r.Temporal.StartRuns(harness.RunSpec{Version: r.v1, IDs: []string{"crawl-1", "crawl-2"}})
	stored := &upgradeRig{Fixture: r.Fixture, t: t, proxy: r.proxy, values: map[string]string{
		"address": r.proxy.Address, "tenant": r.Namespace, "tenant.uid": string(r.NamespaceObject().Get().GetUID()),
		"state-namespace": r.StateNamespace, "namespace": r.Temporal.Name, "target": shortHash(r.proxy.Address, r.Temporal.Name),
		"lifeboat": shortHash(r.Namespace, r.proxy.Address, r.Temporal.Name, r.twd.Deployment, "v1"),
	}}
	stored.addValues(r.twd, r.Temporal, r.runs)
	return upgradedBoat{r, stored}
}

// restore creates the objects first, since the records hold their UIDs.
func (r upgradedBoat) restore(state string) {
	content, err := os.ReadFile(filepath.Join("testdata", "format-1-lifeboats", state+".json"))
	require.NoError(r.t, err)
	var left struct {
		Objects map[string]json.RawMessage
		Ledger  json.RawMessage
	}
	require.NoError(r.t, json.Unmarshal(content, &left))
	for _, kind := range lifeboatKinds {
		if stored, found := left.Objects[kind.Name]; found {
			object := new(unstructured.Unstructured)
			require.NoError(r.t, object.UnmarshalJSON(r.stored.fill(stored, time.Now())))
			object, err = r.Cluster.Dynamic.Resource(kind.GVR).Namespace(r.Namespace).Create(harness.Context(), object, metav1.CreateOptions{FieldManager: "pinwatch"})
			require.NoError(r.t, err)
			r.stored.values[kind.Name+".uid"] = string(object.GetUID())
		}
	}
	var records []storedRecord
	require.NoError(r.t, json.Unmarshal(r.stored.fill(left.Ledger, time.Now()), &records))
	for _, record := range records {
		r.stored.store(record)
	}
}

func (r upgradedBoat) clearRouting() {
	r.Temporal.SetCurrent(harness.Version{Deployment: r.twd.Deployment})
}

// beHeld and those like it do to Kubernetes and Temporal what had happened by the time of the kill.
func (r upgradedBoat) beHeld() {
	r.twd.AddFinalizer(harness.CleanupFinalizer)
	r.twd.Connection.AddFinalizer(harness.InUseFinalizer)
	r.twd.Uninstall()
	r.clearRouting()
	r.Temporal.SetManager(r.twd.Deployment, "pinwatch")
}

func (r upgradedBoat) beUninstalled() {
	r.uninstall()
	r.twd.Child("v1").WaitGone()
	r.clearRouting()
}

func (r upgradedBoat) beDrained() {
	r.Temporal.Complete(r.runs...)
	r.beUninstalled()
}

func (r upgradedBoat) beForceDeleted() {
	r.beUninstalled()
	r.Temporal.ForceDeleteVersion(r.v1)
	r.Temporal.DeleteDeployment(r.twd.Deployment)
}

func (r upgradedBoat) launchByHand() {
	require.Zero(r.t, r.Pinwatch("lifeboat", "launch", r.stored.values["crawler.incident"]).Code)
}

func (r upgradedBoat) restoreSecret() {
	r.SetSecret(r.refs.Secret, corev1.SecretTypeOpaque, map[string]string{harness.PasswordKey: "restored"})
}

func (r upgradedBoat) restoreAndLaunch() {
	r.CreatePodRefs("crawler")
	r.launchByHand()
}

func TestUpgradeCarriesOnWithALifeboatInEachState(t *testing.T) {
	t.Parallel()
	for state, c := range map[string]struct {
		before func(upgradedBoat)
		// person is what it waits for, if anything.
		person func(upgradedBoat)
		// runsAs is its state while it serves the runs, or empty if they had ended.
		runsAs   string
		launches int
	}{
		"pending":  {before: upgradedBoat.beHeld, runsAs: "running", launches: 1},
		"standby":  {before: upgradedBoat.beUninstalled, person: upgradedBoat.launchByHand, runsAs: "running", launches: 1},
		"starting": {before: upgradedBoat.beUninstalled, runsAs: "running"},
		"running":  {before: upgradedBoat.beUninstalled, runsAs: "running"},
		"overdue":  {before: upgradedBoat.beUninstalled, runsAs: "overdue"},
		"failed":   {before: upgradedBoat.beForceDeleted, person: upgradedBoat.restoreSecret, runsAs: "running", launches: 1},
		"retiring": {before: upgradedBoat.beDrained},
		"retired":  {before: upgradedBoat.beDrained},
		"stopped":  {before: upgradedBoat.beForceDeleted, person: upgradedBoat.restoreAndLaunch, runsAs: "running", launches: 1},
	} {
		t.Run(state, func(t *testing.T) {
			t.Parallel()
			r := newUpgradedBoat(t)
			c.before(r)
			r.restore(state)
			listed, _ := r.listed() // The command needs no daemon.
			require.Equal(t, state, listed.State)

			r.d = r.StartDaemon(lifeboatOn)

			if c.person != nil {
				r.waitState(state)
				r.waitCounts(4)
				require.Empty(t, r.d.Events("LifeboatLaunched"))
				c.person(r)
			}
			if c.runsAs != "" {
				r.waitState(c.runsAs)
				r.twd.WaitGone()
				assert.Equal(t, []int32{1}, r.replicas())
				assert.Equal(t, []string{"v1", "v1"}, r.Temporal.Complete(r.runs...))
			}
			r.waitNothingLeft()
			waitTeardownsClosed(t, r.Fixture)
			assert.Len(t, r.d.Events("LifeboatLaunched"), c.launches)
			for _, event := range []string{"LifeboatFailed", "LifeboatOverdue", "PinnedExecutionsStranded", "LedgerRecordUnreadable"} {
				assert.Empty(t, r.d.Events(event), event)
			}
		})
	}
}
