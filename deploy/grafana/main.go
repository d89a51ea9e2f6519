// Command grafana prints the dashboard. `make generate` writes it to dashboard.json.
package main

import (
	"encoding/json"
	"io"
	"log"
	"os"

	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
)

func main() {
	if err := write(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func write(w io.Writer) error {
	board, err := layout().Build()
	if err != nil {
		return err
	}
	// Links to a panel, and alerts made from one, need it to have an ID.
	for i, item := range board.Panels {
		if id := uint32(i + 1); item.Panel != nil {
			item.Panel.Id = &id
		} else {
			item.RowPanel.Id = id
		}
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(board)
}

func option(text, value string) dashboard.VariableOption {
	return dashboard.VariableOption{
		Text:  dashboard.StringOrArrayOfString{String: &text},
		Value: dashboard.StringOrArrayOfString{String: &value},
	}
}

// labelVariable's "All" also matches series that lack the label.
func labelVariable(label, title, series string) *dashboard.QueryVariableBuilder {
	return dashboard.NewQueryVariableBuilder(label).Label(title).Datasource(datasource).
		Query(dashboard.StringOrMap{String: new("label_values(" + series + ", " + label + ")")}).
		Refresh(dashboard.VariableRefreshOnTimeRangeChanged).Sort(dashboard.VariableSortAlphabeticalAsc).
		Multi(true).IncludeAll(true).AllValue(".*").Current(option("All", "$__all"))
}

//nolint:staticcheck // The successor schema needs a recent Grafana; every version imports this one.
func layout() *dashboard.DashboardBuilder {
	const perTarget = "{{temporal_namespace}} at {{temporal_address}}"
	return dashboard.NewDashboardBuilder("pinwatch").Uid("pinwatch").Tags([]string{"temporal", "pinwatch"}).
		Description("Temporal workflows stranded on a worker version, and the health of their watcher.").
		Time("now-6h", "now").Refresh("30s").Tooltip(dashboard.DashboardCursorSyncCrosshair).
		WithVariable(dashboard.NewDatasourceVariableBuilder("datasource").Label("Data source").Type("prometheus")).
		WithVariable(labelVariable("cluster", "Cluster", "pinwatch_build_info")).
		WithVariable(labelVariable("namespace", "Installed in", `pinwatch_build_info{cluster=~"$cluster"}`)).
		WithVariable(labelVariable("temporal_namespace", "Temporal namespace", "pinwatch_scan_last_success_timestamp_seconds{"+installation+"}")).
		WithVariable(dashboard.NewCustomVariableBuilder("max_scan_age").Label("Stale after").
			Description("How old a scan may be. Choose more than the interval of detector.schedule.").
			Values(dashboard.StringOrMap{String: new("5m : 300,30m : 1800,2h : 7200,2d : 172800")}).Current(option("5m", "300"))).
		WithPanel(alarm("Stranded", "Open runs that cannot make progress.",
			"sum("+perVersion("pinwatch_stranded_executions")+")", "red")).
		WithPanel(alarm("Blocked", "Sampled runs with a task that waits for a worker now.",
			"sum("+perVersion("pinwatch_blocked_executions")+")", "red")).
		WithPanel(alarm("At risk", "Open pinned runs on versions that are being deleted.",
			"sum("+perVersion("pinwatch_at_risk_executions")+")", "yellow")).
		WithPanel(alarm("Oldest wait", "How long the oldest blocked task has waited.",
			"max("+perVersion("pinwatch_oldest_wait_seconds")+")", "red").Unit("s")).
		WithPanel(tile("Targets scanned", "Targets with a fresh, complete scan, out of all that are known.",
			query(scannedShare).LegendFormat("{{scanned}} of {{known}}")).
			TextMode(common.BigValueTextModeName).Thresholds(steps(step(0, "red"), step(1, "green")))).
		WithPanel(tile("Unwatched", "Worker deployments that pinwatch cannot watch. Their incidents have the cause.",
			query(unwatched+" > 0 or on () ("+unwatched+" unless on () "+leaderless+")")).
			Decimals(0).Thresholds(steps(step(0, "green"), step(0.001, "red")))).
		WithRow(dashboard.NewRowBuilder("Incidents")).
		WithPanel(incidentTable()).
		WithPanel(graph("Stranded runs by target", "A gap is a time when the count was unknown.", "short",
			"max by ("+byTarget+") (pinwatch_target_stranded_executions{"+target+"})", perTarget)).
		WithPanel(graph("Stranded runs by version", "One line for each incident with stranded runs.", "short",
			perVersion("pinwatch_stranded_executions"), "{{kind}} {{deployment}}:{{build_id}}")).
		WithPanel(graph("Runs failing replay", "By the version that cannot replay them. Servers before 1.30 are not checked.", "short",
			"max by ("+byVersion+") (pinwatch_stranded_executions{"+target+`, kind="ReplayFailing"})`, "{{deployment}}:{{build_id}}")).
		WithRow(dashboard.NewRowBuilder("Versions")).
		WithPanel(graph("Pinned runs on old versions", "Versions that get no new work. `pinwatch versions --deployment-name D` says what holds each open.", "short",
			"max by (status, "+byVersion+") (pinwatch_pinned_executions{"+target+`, status!~"current|ramping"})`, "{{deployment}}:{{build_id}} {{status}}")).
		WithPanel(graph("Time draining", "How long each version that still has open pinned runs has had no new work.", "s",
			age("pinwatch_draining_since_timestamp_seconds"), "{{deployment}}:{{build_id}}")).
		WithPanel(graph("Oldest pinned run", "The age of each version's oldest open pinned run.", "s",
			age("pinwatch_oldest_pinned_start_timestamp_seconds"), "{{deployment}}:{{build_id}}")).
		WithPanel(graph("Share of the version limit", "The ten deployments with the most versions, against inventory.versionLimit.", "percentunit",
			limitShare, "{{deployment}} in {{temporal_namespace}}").Span(12)).
		WithPanel(graph("Time since the last complete inventory", "How old this row's figures are. A target that has had none has no line.", "s",
			"time() - max by ("+byTarget+") (pinwatch_inventory_last_success_timestamp_seconds{"+target+"} > 0)", perTarget).Span(12)).
		WithRow(dashboard.NewRowBuilder("Teardowns")).
		WithPanel(graph("Open teardowns", "Teardowns that have begun and not ended.", "short",
			"sum(max by (cluster, namespace) (pinwatch_teardowns_open{"+installation+"}))", "open")).
		WithPanel(graph("Ended teardowns", "Teardowns that ended, by result.", "short",
			counted("increase", "pinwatch_teardowns_total", installation, "result"), "{{result}}")).
		WithPanel(graph("Failed pinned checks", "Times that a teardown could not count a version's open pinned runs.", "short",
			counted("increase", "pinwatch_pinned_check_failures_total", installation, "cluster"), "failed {{cluster}}")).
		WithRow(dashboard.NewRowBuilder("Lifeboats")).
		WithPanel(graph("Lifeboats by state", "Deleted versions that have a lifeboat. There is no line while there are none.", "short",
			"count by (state) ("+lifeboats(".+")+")", "{{state}}")).
		WithPanel(graph("Failed and overdue lifeboats", "One line for each. `pinwatch lifeboat list` gives the cause.", "short",
			lifeboats("failed|overdue"), "{{state}} {{deployment}}:{{build_id}}")).
		WithPanel(graph("Objects kept for lifeboats", "Secrets, ConfigMaps and ServiceAccounts in each replica's memory. A replica that has fewer may be unable to build a lifeboat.", "short",
			"pinwatch_lifeboat_cached_objects{"+installation+"}", "{{cluster}} {{namespace}} {{instance}}")).
		WithRow(dashboard.NewRowBuilder("Scans")).
		WithPanel(graph("Scan duration", "How long each target's last scan took.", "s",
			"max by ("+byTarget+") (pinwatch_scan_duration_seconds{"+target+"})", perTarget)).
		WithPanel(graph("Scan errors", "Scans that were incomplete.", "short",
			counted("increase", "pinwatch_scans_total", target+`, result="error"`, byTarget), perTarget)).
		WithPanel(graph("Time since the last complete scan", "A target that was never scanned has no line.", "s",
			"time() - max by ("+byTarget+") (pinwatch_scan_last_success_timestamp_seconds{"+target+"} > 0)", perTarget)).
		WithRow(dashboard.NewRowBuilder("Temporal")).
		WithPanel(graph("Temporal calls", "Calls by method.", "reqps",
			counted("rate", "pinwatch_temporal_calls_total", target, "method"), "{{method}}")).
		WithPanel(graph("Throttled and failed calls", "If calls are throttled, lower temporal.visibilityRPS.", "reqps",
			counted("rate", "pinwatch_temporal_calls_total", target+`, result!="ok"`, byTarget+", result"), "{{result}}: "+perTarget)).
		WithPanel(graph("Client certificate time left", "Only targets that use mutual TLS have a line.", "s",
			"clamp_min(min by ("+byTarget+") (pinwatch_client_certificate_expiry_timestamp_seconds{"+target+"}) - time(), 0)", perTarget)).
		WithRow(dashboard.NewRowBuilder("Delivery")).
		WithPanel(graph("Notifications", "Sends by sink and result. A failed send is retried.", "short",
			counted("increase", "pinwatch_notifications_total", installation, "sink, result"), "{{sink}} {{result}}")).
		WithPanel(graph("Undelivered", "What waits in each sink's queue.", "short",
			perInstallation("pinwatch_notifications_pending", "sink"), "{{sink}}")).
		WithPanel(graph("Leaders", "Each installation should have exactly one.", "short",
			"sum by (cluster, namespace) (pinwatch_leader{"+installation+"})", "{{cluster}} {{namespace}}").Span(4)).
		WithPanel(graph("Unreadable records", "Ledger records that are corrupt, or of a newer format.", "short",
			"max by (cluster, namespace) (pinwatch_ledger_unreadable_records{"+installation+"})", "{{cluster}} {{namespace}}").Span(4))
}
