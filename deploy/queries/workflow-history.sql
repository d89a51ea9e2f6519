-- Every record that names a workflow, and the resolution of its incidents.
-- clickhouse client --param_workflow_id=cust-1 --queries-file workflow-history.sql
SELECT
    time, event, kind, incident_id, cluster, temporal_namespace, deployment, build_id,
    run_ids[indexOf(workflow_ids, {workflow_id:String})] AS run_id
FROM pinwatch_events
WHERE has(workflow_ids, {workflow_id:String})
    OR event = 'StrandedExecutionsResolved' AND incident_id IN (
        SELECT incident_id FROM pinwatch_events WHERE has(workflow_ids, {workflow_id:String})
    )
ORDER BY time
LIMIT 1 BY audit_id
