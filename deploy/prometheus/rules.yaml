# cluster and namespace are labels that Prometheus adds, and may be absent; they
# tell installations apart. Only the leader exports incidents, so the rules look
# back two minutes: a change of leader must not resolve an alert.
groups:
  - name: pinwatch
    rules:
      - alert: PinwatchVersionDeleted
        expr: |
          max by (cluster, namespace, temporal_address, temporal_namespace, deployment, build_id) (
            max_over_time(pinwatch_stranded_executions{kind="VersionDeleted"}[2m])
          ) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} runs in {{ $labels.temporal_namespace }} are stranded on the deleted version {{ $labels.deployment }}:{{ $labels.build_id }}"

      - alert: PinwatchVersionUnserved
        expr: |
          max by (cluster, namespace, temporal_address, temporal_namespace, deployment, build_id) (
            max_over_time(pinwatch_stranded_executions{kind="VersionUnserved"}[2m])
          ) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} runs in {{ $labels.temporal_namespace }} are pinned to {{ $labels.deployment }}:{{ $labels.build_id }}, which has no workers"

      - alert: PinwatchDeadRouting
        expr: |
          max by (cluster, namespace, temporal_address, temporal_namespace, deployment, build_id) (
            max_over_time(pinwatch_stranded_executions{kind="DeadRouting"}[2m])
          ) > 0
        labels:
          severity: critical
        annotations:
          summary: "New work for {{ $labels.deployment }} in {{ $labels.temporal_namespace }} goes to workers that are not there"

      - alert: PinwatchReplayFailing
        expr: |
          max by (cluster, namespace, temporal_address, temporal_namespace, deployment, build_id) (
            max_over_time(pinwatch_stranded_executions{kind="ReplayFailing"}[2m])
          ) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} runs in {{ $labels.temporal_namespace }} keep failing replay on {{ $labels.deployment }}:{{ $labels.build_id }}"

      - alert: PinwatchAtRisk
        expr: |
          max by (cluster, namespace, temporal_address, temporal_namespace, deployment, build_id) (
            max_over_time(pinwatch_at_risk_executions[2m])
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.deployment }}:{{ $labels.build_id }} in {{ $labels.temporal_namespace }} is being deleted with {{ $value }} open pinned runs"

      - alert: PinwatchTeardownStuck
        expr: |
          max by (cluster, namespace, temporal_address, temporal_namespace, deployment) (
            max_over_time(pinwatch_incident_open{kind="TeardownStuck"}[2m])
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: "The teardown of {{ $labels.deployment }} in {{ $labels.temporal_namespace }} is stuck"

      - alert: PinwatchInstallLost
        expr: |
          max by (cluster, namespace, temporal_address, temporal_namespace, deployment) (
            max_over_time(pinwatch_incident_open{kind="InstallLost"}[2m])
          ) > 0
        labels:
          severity: critical
        annotations:
          summary: "An install of {{ $labels.deployment }} in {{ $labels.temporal_namespace }} was lost, so it has no workers"

      - alert: PinwatchLifeboatFailed
        expr: |
          max by (cluster, namespace, temporal_address, temporal_namespace, deployment, build_id) (
            max_over_time(pinwatch_lifeboats{state="failed"}[2m])
          ) > 0
        labels:
          severity: critical
        annotations:
          summary: "The lifeboat of {{ $labels.deployment }}:{{ $labels.build_id }} in {{ $labels.temporal_namespace }} has failed, so its pinned runs will not finish by themselves"

      - alert: PinwatchLifeboatOverdue
        expr: |
          max by (cluster, namespace, temporal_address, temporal_namespace, deployment, build_id) (
            max_over_time(pinwatch_lifeboats{state="overdue"}[2m])
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: "The lifeboat of {{ $labels.deployment }}:{{ $labels.build_id }} in {{ $labels.temporal_namespace }} is older than lifeboat.overdueAfter, and still has open runs"

      # A new leader takes its first inventory behind its scans, so these two look back further.
      - alert: PinwatchDrainingOverdue
        expr: |
          time() - max by (cluster, namespace, temporal_address, temporal_namespace, deployment, build_id) (
            last_over_time(pinwatch_draining_since_timestamp_seconds[15m])
          )
          > on (cluster, namespace) group_left ()
          max by (cluster, namespace) (last_over_time(pinwatch_draining_limit_seconds[15m]))
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.deployment }}:{{ $labels.build_id }} in {{ $labels.temporal_namespace }} has been draining for {{ $value | humanizeDuration }}, and still has open pinned runs"

      - alert: PinwatchVersionLimitNear
        expr: |
          max by (cluster, namespace, temporal_address, temporal_namespace, deployment) (
            last_over_time(pinwatch_deployment_versions[15m])
          )
          >= on (cluster, namespace) group_left ()
          0.9 * max by (cluster, namespace) (last_over_time(pinwatch_deployment_version_limit[15m]))
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.deployment }} in {{ $labels.temporal_namespace }} has {{ $value }} versions, near the server's limit, where a rollout can fail in silence"

      # PinwatchVersionLimitNear has the server's limit on versions.
      - alert: PinwatchRolloutLimitNear
        expr: |
          max by (cluster, namespace, temporal_address, temporal_namespace, deployment, build_id, limit) (
            last_over_time(pinwatch_rollout_limit_used_ratio{limit!="versions"}[15m])
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ or $labels.deployment $labels.temporal_namespace }} has used {{ $value | humanizePercentage }} of the limit '{{ $labels.limit }}', where a rollout stops in silence"

      # The three above go by the last complete inventory. Raise the day if inventory.schedule is slower than that.
      - alert: PinwatchInventoryStale
        expr: |
          time() - max by (cluster, namespace, temporal_address, temporal_namespace) (
            pinwatch_inventory_last_success_timestamp_seconds
          ) > 86400
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "pinwatch has no recent inventory of the versions in {{ $labels.temporal_namespace }} at {{ $labels.temporal_address }}"

      # The second half does not rely on the daemon noticing. Raise its two hours
      # if detector.schedule is slower than hourly.
      - alert: PinwatchTargetBlind
        expr: |
          max by (cluster, namespace, temporal_address, temporal_namespace) (
            max_over_time(pinwatch_incident_open{kind="TargetBlind"}[2m])
          ) > 0
          or
          time() - max by (cluster, namespace, temporal_address, temporal_namespace) (
            pinwatch_scan_last_success_timestamp_seconds > 0
          ) > 2 * 3600
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.temporal_namespace }} at {{ $labels.temporal_address }} is not being scanned, so stranded runs there would go unseen"

      # The daemon has already waited out the moments of an install or an uninstall.
      - alert: PinwatchUnwatched
        expr: |
          max by (cluster, namespace) (max_over_time(pinwatch_unwatched_worker_deployments[2m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "pinwatch cannot watch {{ $value }} worker deployments, so runs that their deletion strands could go unseen"

      # An installation that was seen in the last day has no leader, or none was seen.
      - alert: PinwatchAbsent
        expr: |
          (
            group by (cluster, namespace) (last_over_time(pinwatch_leader[1d]))
            unless on (cluster, namespace) pinwatch_leader == 1
          )
          or absent_over_time(pinwatch_leader[1d])
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "No pinwatch replica leads: nothing is scanned, and in enforce mode deletions wait"

      # A sink that hangs counts no errors, and one that is written to directly has no queue.
      - alert: PinwatchDeliveryFailing
        expr: |
          max by (cluster, namespace, sink) (pinwatch_notifications_pending) > 0
          or
          (
            sum by (cluster, namespace, sink) (increase(pinwatch_notifications_total{result="error"}[10m])) > 0
            unless
            sum by (cluster, namespace, sink) (increase(pinwatch_notifications_total{result="ok"}[10m])) > 0
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "pinwatch has been unable to deliver to {{ $labels.sink }} for 15 minutes"

      # A daemon can drop records before its first scrape, and increase() does not see that step.
      - alert: PinwatchRecordsDropped
        expr: |
          sum by (cluster, namespace, sink) (
            increase(pinwatch_notifications_dropped_total[1h]) > 0
            or
            (pinwatch_notifications_dropped_total > 0 unless pinwatch_notifications_dropped_total offset 1h)
          )
        labels:
          severity: warning
        annotations:
          summary: "pinwatch has dropped audit records for {{ $labels.sink }}"

      - alert: PinwatchClientCertificateExpiring
        expr: |
          min by (cluster, namespace, temporal_address, temporal_namespace) (
            pinwatch_client_certificate_expiry_timestamp_seconds
          ) - time() < 7 * 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The client certificate for {{ $labels.temporal_namespace }} at {{ $labels.temporal_address }} expires within 7 days, or has expired"
