package metrics

import (
	"slices"
	"time"

	"github.com/pinwatch/pinwatch/config"
	"github.com/pinwatch/pinwatch/internal/inventory"
)

var (
	pinned             = gauge("pinwatch_pinned_executions", "Open runs pinned to a version that has some.", slices.Concat([]string{"status"}, versionLabels))
	oldestPinned       = gauge("pinwatch_oldest_pinned_start_timestamp_seconds", "When a version's oldest open pinned run started.", versionLabels)
	drainingSince      = gauge("pinwatch_draining_since_timestamp_seconds", "When a version that still has open pinned runs stopped getting new work.", versionLabels)
	deploymentVersions = gauge("pinwatch_deployment_versions", "Versions that a deployment has.", slices.Concat(targetLabels, []string{"deployment"}))
	versionLimit       = gauge("pinwatch_deployment_version_limit", "Versions that the server allows a deployment, as configured.", nil)
	limitUsed          = gauge("pinwatch_rollout_limit_used_ratio", "Share that is used of a limit which stops rollouts, once it is near.", slices.Concat([]string{"limit"}, versionLabels))
	drainingLimit      = gauge("pinwatch_draining_limit_seconds", "How long a version may go on draining, as configured.", nil)
	lastInventory      = gauge("pinwatch_inventory_last_success_timestamp_seconds", "When the last complete inventory ended; 0 before the first.", targetLabels)
)

// SetInventory names where the gauges of the versions come from; nil removes them.
func (m *Metrics) SetInventory(source *inventory.Scheduler, limits config.Inventory) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.inventory, m.limits = source, limits
}

func (s samples) setInventory(readings []inventory.Reading, limits config.Inventory) {
	s.set(versionLimit, float64(limits.VersionLimit))
	s.set(drainingLimit, limits.OverdueAfter.Seconds())
	for _, r := range readings {
		s.set(lastInventory, timestamp(r.Completed), r.Target.Address, r.Target.Namespace)
		for _, d := range r.Deployments {
			s.set(deploymentVersions, float64(d.Versions), d.Address, d.Namespace, d.Name)
		}
		for _, f := range r.Warnings(limits.Limits()) {
			s.set(limitUsed, f.Limit.Share(), string(f.Limit.Name), f.Address, f.Namespace, f.Deployment, f.BuildID)
		}
		for _, v := range r.Versions {
			labels := []string{string(v.Status), v.Address, v.Namespace, v.Deployment, v.BuildID}
			s.set(pinned, float64(*v.Pinned), labels...)
			if !v.OldestStartTime.IsZero() {
				s.set(oldestPinned, timestamp(v.OldestStartTime), labels[1:]...)
			}
			if !v.DrainingSince.IsZero() {
				s.set(drainingSince, timestamp(v.DrainingSince), labels[1:]...)
			}
		}
	}
}

// timestamp is 0 for the zero time.
func timestamp(t time.Time) float64 { return max(float64(t.UnixMilli())/1000, 0) }
