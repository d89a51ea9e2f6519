package tests

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pinwatch/pinwatch/tests/internal/harness"
)

func TestNoMoveIsAdvisedForARolloutsGateWorkflow(t *testing.T) {
	t.Parallel()
	f, slack := harness.New(t), harness.NewSlack(t)
	ns, twd := f.Temporal, f.Deploy(harness.TWDSpec{}, "v1")
	v2 := twd.Version("v2")
	ns.StartWorker(harness.WorkerSpec{Version: v2}).Stop()
	ns.WaitNoPollers(v2)
	gate := ns.StartRun(harness.RunSpec{Version: v2, Override: true, IDs: []string{"test-" + v2.String() + "-" + v2.Queue()}})
	d := f.StartDaemon(slack.Config(), "detector: {grace: 1s}")
	const waits, moves = "A rollout waits for the workers of build v2", "rescue (move|auto-upgrade)"

	line := d.WaitEvent("StrandedExecutionsDetected", "build_id", "v2")

	assert.Contains(t, line.Str("detail"), waits)
	for name, printed := range map[string]string{
		"Slack":     slack.WaitMessage("v2").Content(),
		"incidents": f.Pinwatch("incidents", line.Str("incident_id")).Stdout,
		"scan":      ns.Pinwatch("scan", "--grace", "1s").Stdout,
		"no sample": ns.Pinwatch("scan", "--grace", "1s", "--sample", "0").Stdout,
		"check":     ns.Pinwatch(append([]string{"check"}, v2.Flags()...)...).Stdout,
		"explain":   ns.Pinwatch("explain", "--workflow-id", gate.WorkflowID).Stdout,
	} {
		assert.Contains(t, printed, waits, name)
		assert.NotRegexp(t, moves, printed, name)
	}
	versions := ns.Pinwatch("versions", "--deployment-name", v2.Deployment).Stdout
	assert.Contains(t, versions, gate.WorkflowID)
	assert.NotRegexp(t, moves, versions)

	other := ns.StartRun(harness.RunSpec{Version: v2, Override: true})
	assert.Regexp(t, "(?s)"+waits+".*move the other runs.*--to-build-id v1", ns.Pinwatch("scan", "--grace", "1s").Stdout)
	assert.Regexp(t, moves, ns.Pinwatch("explain", "--workflow-id", other.WorkflowID).Stdout)
	assert.NotRegexp(t, moves, ns.Pinwatch("explain", "--workflow-id", gate.WorkflowID).Stdout)
}
