# An example for the OpenTelemetry Collector's contrib distribution. Either pipeline is enough.
receivers:
  # Point pinwatch's OTEL_EXPORTER_OTLP_ENDPOINT at port 4318.
  otlp:
    protocols:
      http:
        endpoint: ${env:POD_IP}:4318
      grpc:
        endpoint: ${env:POD_IP}:4317
  # For a collector on each node, with /var/log/pods mounted. The container operator takes the
  # runtime's prefix off each line, and sets k8s.container.name from the path.
  filelog:
    include: [/var/log/pods/*/pinwatch/*.log]
    include_file_path: true
    start_at: beginning
    operators:
      - type: container

exporters:
  clickhouse:
    endpoint: tcp://clickhouse:9000
    username: ${env:CLICKHOUSE_USER}
    password: ${env:CLICKHOUSE_PASSWORD}
    database: otel
    logs_table_name: otel_logs
    ttl: 2160h
    # With no queue and no batch processor, a record is acknowledged only once it is stored, and
    # pinwatch sends it again until then.
    sending_queue:
      enabled: false

service:
  pipelines:
    logs/otlp:
      receivers: [otlp]
      exporters: [clickhouse]
    logs/stdout:
      receivers: [filelog]
      exporters: [clickhouse]
