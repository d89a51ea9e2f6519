// Package doctor tests what the daemon will need: CRDs, rights, lifeboats, targets and
// sinks. It changes nothing, but for the test messages that it is asked to send.
package doctor

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/kube"
	"github.com/pinwatch/pinwatch/internal/targets"
	"github.com/pinwatch/pinwatch/internal/temporal"
	"github.com/pinwatch/pinwatch/internal/text"
)

// Status is how a check ended.
type Status string

// The statuses. pinwatch works in spite of a Warning.
const (
	OK      Status = "ok"
	Warning Status = "warning"
	Failed  Status = "failed"
)

// The areas, in the order of the report.
const (
	areaCluster  = "cluster"
	areaRights   = "rights"
	areaObjects  = "objects"
	areaLifeboat = "lifeboat"
	areaTargets  = "targets"
	areaRevived  = "revived"
	areaSinks    = "sinks"
)

// Check is one line of the report. Fix is set unless the status is OK.
type Check struct {
	Area    string `json:"area"`
	Subject string `json:"subject"`
	Status  Status `json:"status"`
	Detail  string `json:"detail"`
	Fix     string `json:"fix,omitempty"`
}

// Report is the outcome of all checks.
type Report struct {
	Healthy bool    `json:"healthy"`
	Checks  []Check `json:"checks"`
}

// Doctor examines one installation, with the caller's rights.
type Doctor struct {
	Config         config.Config
	Cluster        *kube.Cluster
	StateNamespace string
	// Notify, if set, sends a test message to each sink and returns the outcomes by sink.
	Notify func(context.Context) map[string]error
}

// Run makes every check that the failure of another does not rule out.
func (d Doctor) Run(ctx context.Context) Report {
	checks, served := d.cluster(ctx)
	var found discovered
	if served != nil {
		checks = append(append(checks, d.leader(ctx)...), d.rights(ctx)...)
		var objects []Check
		found, objects = d.objects(ctx)
		if _, installed := served[kube.ClusterConnection]; installed {
			checks = append(checks, d.clusterConnectionRights(ctx, found.usesClusterConnections)...)
		}
		checks = slices.Concat(checks, objects, d.lifeboats(ctx, found))
	}
	pool := temporal.NewPool(temporal.Options{VisibilityRPS: d.Config.Temporal.VisibilityRPS, CallTimeout: d.Config.Temporal.CallTimeout})
	registry := targets.New(d.Config, d.Cluster.Typed, pool, targets.Hooks{})
	defer registry.Close()
	checks = slices.Concat(checks, checkTargets(ctx, found, registry), d.revived(ctx, found, registry), d.sinks(ctx))
	return Report{Checks: checks, Healthy: !slices.ContainsFunc(checks, func(c Check) bool { return c.Status == Failed })}
}

// WriteText writes the report for a terminal.
func (r Report) WriteText(w io.Writer) error {
	var b strings.Builder
	counts, area := map[Status]int{}, ""
	for _, c := range r.Checks {
		if counts[c.Status]++; c.Area != area {
			area = c.Area
			fmt.Fprintf(&b, "%s%s\n", strings.ToUpper(area[:1]), area[1:])
		}
		label := string(c.Status)
		if c.Status == Failed {
			label = "FAILED"
		}
		fmt.Fprintf(&b, "  %-8s %s\n", label, text.Terminal(c.Subject+": "+c.Detail))
		if c.Fix != "" {
			fmt.Fprintf(&b, "  %-8s Fix: %s\n", "", text.Terminal(c.Fix))
		}
	}
	fmt.Fprintf(&b, "\n%d ok, %d with a warning, %d failed\n", counts[OK], counts[Warning], counts[Failed])
	_, err := io.WriteString(w, b.String())
	return err
}

// checksAtOnce keeps timeouts from adding up.
const checksAtOnce = 16
