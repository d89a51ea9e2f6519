-- Versions that were force-deleted with open pinned runs in the last 30 days, newest first.
SELECT time, cluster, temporal_namespace, deployment, build_id, owner, runs, workflow_ids, query
FROM pinwatch_events
WHERE Timestamp > now() - INTERVAL 30 DAY AND event = 'PinnedExecutionsStranded'
ORDER BY time DESC
LIMIT 1 BY audit_id
