-- Incidents whose last record is not a resolution. An incident that has not changed for longer
-- than the table keeps rows is missing here; `pinwatch incidents` still lists it.
SELECT time AS changed, incident_id, event, kind, cluster, temporal_namespace, deployment, build_id, runs
FROM (
    SELECT *
    FROM pinwatch_events
    WHERE incident_id != '' AND event IN (
        'PinnedExecutionsAtRisk', 'PinnedExecutionsStranded', 'StrandedExecutionsDetected', 'StrandedExecutionsResolved',
        'TeardownStuck', 'TeardownStuckResolved', 'InstallLost', 'InstallLostResolved', 'TargetBlind', 'TargetBlindResolved',
        'WorkerDeploymentUnwatched', 'WorkerDeploymentUnwatchedResolved', 'RolloutLimitNear', 'RolloutLimitResolved'
    )
    ORDER BY time DESC
    LIMIT 1 BY cluster, incident_id
)
WHERE NOT endsWith(event, 'Resolved')
ORDER BY changed
