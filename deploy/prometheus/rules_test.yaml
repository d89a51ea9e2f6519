# Run with: promtool test rules rules_test.yaml
rule_files: [rules.yaml]
evaluation_interval: 1m

tests:
  - name: a deleted version fires once, through a change of leader, until it is resolved
    interval: 1m
    input_series:
      - series: 'pinwatch_stranded_executions{kind="VersionDeleted",pod="a",namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/a",build_id="v1"}'
        values: _ _ 6 6 stale
      - series: 'pinwatch_stranded_executions{kind="VersionDeleted",pod="b",namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/a",build_id="v1"}'
        values: _x5 6 6 stale
      - series: 'pinwatch_stranded_executions{kind="VersionUnserved",pod="a",namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/a",build_id="v1"}'
        values: 1x20
    alert_rule_test:
      - {eval_time: 1m, alertname: PinwatchVersionDeleted, exp_alerts: []}
      - eval_time: 4m
        alertname: PinwatchVersionDeleted
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ops, temporal_address: "t:7233", temporal_namespace: pay, deployment: prod/a, build_id: v1}
            exp_annotations:
              summary: "6 runs in pay are stranded on the deleted version prod/a:v1"
      - eval_time: 5m
        alertname: PinwatchVersionDeleted
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ops, temporal_address: "t:7233", temporal_namespace: pay, deployment: prod/a, build_id: v1}
            exp_annotations:
              summary: "6 runs in pay are stranded on the deleted version prod/a:v1"
      - {eval_time: 10m, alertname: PinwatchVersionDeleted, exp_alerts: []}

  - name: an unserved version fires, and another kind does not
    interval: 1m
    input_series:
      - series: 'pinwatch_stranded_executions{kind="VersionUnserved",pod="a",namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/a",build_id="v1"}'
        values: _x5 2x5
      - series: 'pinwatch_stranded_executions{kind="VersionDeleted",pod="a",namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/a",build_id="v1"}'
        values: 6x10
    alert_rule_test:
      - {eval_time: 4m, alertname: PinwatchVersionUnserved, exp_alerts: []}
      - eval_time: 6m
        alertname: PinwatchVersionUnserved
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ops, temporal_address: "t:7233", temporal_namespace: pay, deployment: prod/a, build_id: v1}
            exp_annotations:
              summary: "2 runs in pay are pinned to prod/a:v1, which has no workers"

  - name: dead routing fires, and another kind does not
    interval: 1m
    input_series:
      - series: 'pinwatch_stranded_executions{kind="DeadRouting",pod="a",namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/a",build_id="v1"}'
        values: _x5 3x5
      - series: 'pinwatch_stranded_executions{kind="VersionDeleted",pod="a",namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/a",build_id="v1"}'
        values: 6x10
    alert_rule_test:
      - {eval_time: 4m, alertname: PinwatchDeadRouting, exp_alerts: []}
      - eval_time: 6m
        alertname: PinwatchDeadRouting
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ops, temporal_address: "t:7233", temporal_namespace: pay, deployment: prod/a, build_id: v1}
            exp_annotations:
              summary: "New work for prod/a in pay goes to workers that are not there"

  - name: runs that fail replay fire until a build can replay them, and other kinds do not
    interval: 1m
    input_series:
      - series: 'pinwatch_stranded_executions{kind="ReplayFailing",namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/a",build_id="v2"}'
        values: 3 3 3 stale
      - series: 'pinwatch_stranded_executions{kind="VersionDeleted",namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/a",build_id="v1"}'
        values: 6x10
    alert_rule_test:
      - eval_time: 1m
        alertname: PinwatchReplayFailing
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ops, temporal_address: "t:7233", temporal_namespace: pay, deployment: prod/a, build_id: v2}
            exp_annotations:
              summary: "3 runs in pay keep failing replay on prod/a:v2"
      - {eval_time: 8m, alertname: PinwatchReplayFailing, exp_alerts: []}

  - name: runs at risk fire until they have drained
    interval: 1m
    input_series:
      - series: 'pinwatch_at_risk_executions{namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/a",build_id="v1"}'
        values: 3 3 3 0x10
    alert_rule_test:
      - eval_time: 1m
        alertname: PinwatchAtRisk
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, temporal_address: "t:7233", temporal_namespace: pay, deployment: prod/a, build_id: v1}
            exp_annotations:
              summary: "prod/a:v1 in pay is being deleted with 3 open pinned runs"
      - {eval_time: 8m, alertname: PinwatchAtRisk, exp_alerts: []}

  - name: a stuck teardown fires, acknowledged or not
    interval: 1m
    input_series:
      - series: 'pinwatch_incident_open{kind="TeardownStuck",acknowledged="true",namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/a"}'
        values: _x5 1x5
      - series: 'pinwatch_incident_open{kind="AtRisk",acknowledged="false",namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/a",build_id="v1"}'
        values: 1x10
    alert_rule_test:
      - {eval_time: 4m, alertname: PinwatchTeardownStuck, exp_alerts: []}
      - eval_time: 6m
        alertname: PinwatchTeardownStuck
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, temporal_address: "t:7233", temporal_namespace: pay, deployment: prod/a}
            exp_annotations:
              summary: "The teardown of prod/a in pay is stuck"

  - name: a lost install fires, and a stuck teardown is not one
    interval: 1m
    input_series:
      - series: 'pinwatch_incident_open{kind="InstallLost",acknowledged="false",namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/a"}'
        values: _x5 1x5
      - series: 'pinwatch_incident_open{kind="TeardownStuck",acknowledged="false",namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/a"}'
        values: 1x10
    alert_rule_test:
      - {eval_time: 4m, alertname: PinwatchInstallLost, exp_alerts: []}
      - eval_time: 6m
        alertname: PinwatchInstallLost
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ops, temporal_address: "t:7233", temporal_namespace: pay, deployment: prod/a}
            exp_annotations:
              summary: "An install of prod/a in pay was lost, so it has no workers"

  - name: a target that was never scanned fires only once the daemon calls it blind
    interval: 1m
    input_series:
      - series: 'pinwatch_scan_last_success_timestamp_seconds{namespace="ops",temporal_address="t:7233",temporal_namespace="pay"}'
        values: 0x140
      - series: 'pinwatch_incident_open{kind="TargetBlind",acknowledged="false",namespace="ops",temporal_address="t:7233",temporal_namespace="pay"}'
        values: _x135 1x5
    alert_rule_test:
      - {eval_time: 130m, alertname: PinwatchTargetBlind, exp_alerts: []}
      - eval_time: 136m
        alertname: PinwatchTargetBlind
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, temporal_address: "t:7233", temporal_namespace: pay}
            exp_annotations:
              summary: "pay at t:7233 is not being scanned, so stranded runs there would go unseen"

  - name: scans that stop fire without an incident
    interval: 1m
    input_series:
      - series: 'pinwatch_scan_last_success_timestamp_seconds{namespace="ops",temporal_address="t:7233",temporal_namespace="pay"}'
        values: 60+60x129 7800x130
    alert_rule_test:
      - {eval_time: 240m, alertname: PinwatchTargetBlind, exp_alerts: []}
      - eval_time: 255m
        alertname: PinwatchTargetBlind
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, temporal_address: "t:7233", temporal_namespace: pay}
            exp_annotations:
              summary: "pay at t:7233 is not being scanned, so stranded runs there would go unseen"

  - name: unwatched worker deployments fire through a change of leader, and zero is quiet
    interval: 1m
    input_series:
      - series: 'pinwatch_unwatched_worker_deployments{namespace="ops",pod="a"}'
        values: 0 0 0 3 3 stale
      - series: 'pinwatch_unwatched_worker_deployments{namespace="ops",pod="b"}'
        values: _x6 3 0x10
      - series: 'pinwatch_unwatched_worker_deployments{namespace="other",pod="c"}'
        values: 0x20
    alert_rule_test:
      - {eval_time: 2m, alertname: PinwatchUnwatched, exp_alerts: []}
      - eval_time: 5m
        alertname: PinwatchUnwatched
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops}
            exp_annotations:
              summary: "pinwatch cannot watch 3 worker deployments, so runs that their deletion strands could go unseen"
      - {eval_time: 10m, alertname: PinwatchUnwatched, exp_alerts: []}

  - name: an installation with only standbys fires while another is well
    interval: 1m
    input_series:
      - series: 'pinwatch_leader{namespace="ops",pod="a"}'
        values: 1x10 stale
      - series: 'pinwatch_leader{namespace="ops",pod="b"}'
        values: 0x30
      - series: 'pinwatch_leader{namespace="other",pod="c"}'
        values: 1x30
    alert_rule_test:
      - {eval_time: 10m, alertname: PinwatchAbsent, exp_alerts: []}
      - {eval_time: 14m, alertname: PinwatchAbsent, exp_alerts: []}
      - eval_time: 20m
        alertname: PinwatchAbsent
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ops}
            exp_annotations:
              summary: "No pinwatch replica leads: nothing is scanned, and in enforce mode deletions wait"

  - name: an installation that vanishes fires
    interval: 1m
    input_series:
      - series: 'pinwatch_leader{namespace="ops"}'
        values: 1x10 stale
    alert_rule_test:
      - eval_time: 20m
        alertname: PinwatchAbsent
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ops}
            exp_annotations:
              summary: "No pinwatch replica leads: nothing is scanned, and in enforce mode deletions wait"

  - name: pinwatch never having been scraped fires
    interval: 1m
    input_series:
      - series: 'up{job="other"}'
        values: 1x10
    alert_rule_test:
      - eval_time: 10m
        alertname: PinwatchAbsent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No pinwatch replica leads: nothing is scanned, and in enforce mode deletions wait"

  - name: a queue that does not empty fires
    interval: 1m
    input_series:
      - series: 'pinwatch_notifications_pending{sink="slack",namespace="ops"}'
        values: 1x5 0 2x30
    alert_rule_test:
      - {eval_time: 18m, alertname: PinwatchDeliveryFailing, exp_alerts: []}
      - eval_time: 25m
        alertname: PinwatchDeliveryFailing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, sink: slack}
            exp_annotations:
              summary: "pinwatch has been unable to deliver to slack for 15 minutes"

  - name: nothing but errors fires, and one error or errors among successes do not
    interval: 1m
    input_series:
      - series: 'pinwatch_notifications_total{sink="log",result="error",namespace="ops"}'
        values: 0+1x30
      - series: 'pinwatch_notifications_total{sink="log",result="ok",namespace="ops"}'
        values: 5x30
      - series: 'pinwatch_notifications_total{sink="otlp",result="error",namespace="ops"}'
        values: 0+1x30
      - series: 'pinwatch_notifications_total{sink="otlp",result="ok",namespace="ops"}'
        values: 0+1x30
      - series: 'pinwatch_notifications_total{sink="slack",result="error",namespace="ops"}'
        values: 0 1x30
    alert_rule_test:
      - {eval_time: 10m, alertname: PinwatchDeliveryFailing, exp_alerts: []}
      - eval_time: 17m
        alertname: PinwatchDeliveryFailing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, sink: log}
            exp_annotations:
              summary: "pinwatch has been unable to deliver to log for 15 minutes"

  - name: dropped records fire for an hour, also those from before the first scrape
    interval: 1m
    input_series:
      - series: 'pinwatch_notifications_dropped_total{sink="otlp",namespace="ops"}'
        values: 0x10 3x90
      - series: 'pinwatch_notifications_dropped_total{sink="events",namespace="ops"}'
        values: _x10 5x90
      - series: 'pinwatch_notifications_dropped_total{sink="log",namespace="ops"}'
        values: 0x100
    alert_rule_test:
      - {eval_time: 5m, alertname: PinwatchRecordsDropped, exp_alerts: []}
      - eval_time: 65m
        alertname: PinwatchRecordsDropped
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, sink: otlp}
            exp_annotations:
              summary: "pinwatch has dropped audit records for otlp"
          - exp_labels: {severity: warning, namespace: ops, sink: events}
            exp_annotations:
              summary: "pinwatch has dropped audit records for events"
      - {eval_time: 80m, alertname: PinwatchRecordsDropped, exp_alerts: []}

  - name: a certificate with six days left fires until it is renewed
    interval: 1m
    input_series:
      - series: 'pinwatch_client_certificate_expiry_timestamp_seconds{namespace="ops",temporal_address="t:7233",temporal_namespace="pay"}'
        values: 518400x20 7776000x20
    alert_rule_test:
      - eval_time: 18m
        alertname: PinwatchClientCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, temporal_address: "t:7233", temporal_namespace: pay}
            exp_annotations:
              summary: "The client certificate for pay at t:7233 expires within 7 days, or has expired"
      - {eval_time: 40m, alertname: PinwatchClientCertificateExpiring, exp_alerts: []}

  - name: a failed lifeboat fires once, through a change of leader, until it runs
    interval: 1m
    input_series:
      - series: 'pinwatch_lifeboats{state="starting",pod="a",namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/a",build_id="v1"}'
        values: 1 1 stale
      - series: 'pinwatch_lifeboats{state="failed",pod="a",namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/a",build_id="v1"}'
        values: _ _ 1 1 stale
      - series: 'pinwatch_lifeboats{state="failed",pod="b",namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/a",build_id="v1"}'
        values: _x5 1 1 stale
      - series: 'pinwatch_lifeboats{state="running",pod="b",namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/a",build_id="v1"}'
        values: _x7 1x10
      - series: 'pinwatch_lifeboats{state="overdue",pod="a",namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/a",build_id="v0"}'
        values: 1x20
    alert_rule_test:
      - {eval_time: 1m, alertname: PinwatchLifeboatFailed, exp_alerts: []}
      - eval_time: 4m
        alertname: PinwatchLifeboatFailed
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ops, temporal_address: "t:7233", temporal_namespace: pay, deployment: prod/a, build_id: v1}
            exp_annotations:
              summary: "The lifeboat of prod/a:v1 in pay has failed, so its pinned runs will not finish by themselves"
      - eval_time: 5m
        alertname: PinwatchLifeboatFailed
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ops, temporal_address: "t:7233", temporal_namespace: pay, deployment: prod/a, build_id: v1}
            exp_annotations:
              summary: "The lifeboat of prod/a:v1 in pay has failed, so its pinned runs will not finish by themselves"
      - {eval_time: 10m, alertname: PinwatchLifeboatFailed, exp_alerts: []}

  - name: an overdue lifeboat fires until it retires, and one in another state does not
    interval: 1m
    input_series:
      - series: 'pinwatch_lifeboats{state="running",pod="a",namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/a",build_id="v1"}'
        values: 1x4 stale
      - series: 'pinwatch_lifeboats{state="overdue",pod="a",namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/a",build_id="v1"}'
        values: _x5 1x4 stale
      - series: 'pinwatch_lifeboats{state="retiring",pod="a",namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/a",build_id="v1"}'
        values: _x10 1x10
      - series: 'pinwatch_lifeboats{state="failed",pod="a",namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/a",build_id="v0"}'
        values: 1x20
    alert_rule_test:
      - {eval_time: 4m, alertname: PinwatchLifeboatOverdue, exp_alerts: []}
      - eval_time: 6m
        alertname: PinwatchLifeboatOverdue
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, temporal_address: "t:7233", temporal_namespace: pay, deployment: prod/a, build_id: v1}
            exp_annotations:
              summary: "The lifeboat of prod/a:v1 in pay is older than lifeboat.overdueAfter, and still has open runs"
      - {eval_time: 12m, alertname: PinwatchLifeboatOverdue, exp_alerts: []}

  - name: a version that drains for too long fires, through a change of leader, until its runs end
    interval: 1m
    input_series:
      - series: 'pinwatch_draining_limit_seconds{pod="a",namespace="ops"}'
        values: 600x15 stale
      - series: 'pinwatch_draining_limit_seconds{pod="b",namespace="ops"}'
        values: _x20 600x40
      - series: 'pinwatch_draining_since_timestamp_seconds{pod="a",namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/a",build_id="v1"}'
        values: 60x15 stale
      - series: 'pinwatch_draining_since_timestamp_seconds{pod="b",namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/a",build_id="v1"}'
        values: _x25 60x5 stale
    alert_rule_test:
      - {eval_time: 10m, alertname: PinwatchDrainingOverdue, exp_alerts: []}
      - eval_time: 22m
        alertname: PinwatchDrainingOverdue
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, temporal_address: "t:7233", temporal_namespace: pay, deployment: prod/a, build_id: v1}
            exp_annotations:
              summary: "prod/a:v1 in pay has been draining for 21m 0s, and still has open pinned runs"
      - {eval_time: 50m, alertname: PinwatchDrainingOverdue, exp_alerts: []}

  - name: a deployment fires at nine tenths of its own installation's version limit
    interval: 1m
    input_series:
      - series: 'pinwatch_deployment_version_limit{pod="a",namespace="ops"}'
        values: 100x20
      - series: 'pinwatch_deployment_version_limit{pod="b",namespace="large"}'
        values: 500x20
      - series: 'pinwatch_deployment_versions{pod="a",namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/a"}'
        values: 89x4 90x4 40x10
      - series: 'pinwatch_deployment_versions{pod="b",namespace="large",temporal_address="u:7233",temporal_namespace="pay",deployment="prod/b"}'
        values: 120x20
    alert_rule_test:
      - {eval_time: 4m, alertname: PinwatchVersionLimitNear, exp_alerts: []}
      - eval_time: 6m
        alertname: PinwatchVersionLimitNear
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, temporal_address: "t:7233", temporal_namespace: pay, deployment: prod/a}
            exp_annotations:
              summary: "prod/a in pay has 90 versions, near the server's limit, where a rollout can fail in silence"
      - {eval_time: 11m, alertname: PinwatchVersionLimitNear, exp_alerts: []}

  - name: the other limits fire while the daemon says that they are near
    interval: 1m
    input_series:
      - series: 'pinwatch_rollout_limit_used_ratio{limit="controller",namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/a"}'
        values: _x3 0.92x3
      - series: 'pinwatch_rollout_limit_used_ratio{limit="versions",namespace="ops",temporal_address="t:7233",temporal_namespace="pay",deployment="prod/b"}'
        values: 0.95x30
    alert_rule_test:
      - {eval_time: 2m, alertname: PinwatchRolloutLimitNear, exp_alerts: []}
      - eval_time: 5m
        alertname: PinwatchRolloutLimitNear
        exp_alerts:
          - exp_labels: {severity: warning, limit: controller, namespace: ops, temporal_address: "t:7233", temporal_namespace: pay, deployment: prod/a}
            exp_annotations:
              summary: "prod/a has used 92% of the limit 'controller', where a rollout stops in silence"
      - {eval_time: 25m, alertname: PinwatchRolloutLimitNear, exp_alerts: []}

  - name: an inventory that stops completing fires after a day, and one that goes on does not
    interval: 1m
    input_series:
      - series: 'pinwatch_inventory_last_success_timestamp_seconds{pod="a",namespace="ops",temporal_address="t:7233",temporal_namespace="pay"}'
        values: -86100x70 # A day old five minutes from the start.
      - series: 'pinwatch_inventory_last_success_timestamp_seconds{pod="a",namespace="ops",temporal_address="t:7233",temporal_namespace="bill"}'
        values: 0+60x70
    alert_rule_test:
      - {eval_time: 1h, alertname: PinwatchInventoryStale, exp_alerts: []}
      - eval_time: 1h8m
        alertname: PinwatchInventoryStale
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ops, temporal_address: "t:7233", temporal_namespace: pay}
            exp_annotations:
              summary: "pinwatch has no recent inventory of the versions in pay at t:7233"
