-- Clusters that logged in the last 7 days but not in the last 15 minutes, which is three missed
-- heartbeats. If nothing at all has logged, one row says so.
SELECT cluster, toString(max(time)) AS last_seen
FROM pinwatch_events
WHERE Timestamp > now() - INTERVAL 7 DAY
GROUP BY cluster
HAVING max(time) < now() - INTERVAL 15 MINUTE
UNION ALL
SELECT '' AS cluster, 'never' AS last_seen
WHERE (SELECT count() FROM pinwatch_events WHERE Timestamp > now() - INTERVAL 7 DAY) = 0
