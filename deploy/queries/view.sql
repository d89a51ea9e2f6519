-- Run once, in the database of the collector's otel_logs table. The other queries read this view.
--
-- A record that came over OTLP has its message in Body and its keys in LogAttributes. A line that
-- was scraped from stdout is whole in Body. Delivery is at least once, and a record may come both
-- ways, so queries keep one row for each audit_id.
CREATE OR REPLACE VIEW pinwatch_events AS
WITH
    ScopeName = 'github.com/pinwatch/pinwatch' AS over_otlp,
    if(over_otlp, CAST(LogAttributes, 'Map(String, String)'), JSONExtract(Body, 'Map(String, String)')) AS fields
SELECT
    -- Filter on Timestamp, which the table is sorted by. time is when the thing happened.
    Timestamp,
    ifNull(parseDateTime64BestEffortOrNull(fields['time'], 9), Timestamp) AS time,
    if(over_otlp, Body, fields['msg']) AS msg,
    fields['event'] AS event,
    fields['audit_id'] AS audit_id,
    fields['incident_id'] AS incident_id,
    fields['kind'] AS kind,
    fields['cluster'] AS cluster,
    fields['temporal_address'] AS temporal_address,
    fields['temporal_namespace'] AS temporal_namespace,
    fields['deployment'] AS deployment,
    fields['build_id'] AS build_id,
    fields['owner'] AS owner,
    toUInt64OrZero(fields['count']) AS runs,
    JSONExtract(fields['workflow_ids'], 'Array(String)') AS workflow_ids,
    JSONExtract(fields['run_ids'], 'Array(String)') AS run_ids,
    fields['query'] AS query,
    fields['error'] AS error
FROM otel_logs
WHERE (over_otlp OR ResourceAttributes['k8s.container.name'] = 'pinwatch') AND event != ''
