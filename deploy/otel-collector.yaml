# Everything goes on to your back end, and the agents' traces and logs are copied to spanreplay.
# For otelcol-contrib 0.146 or later. README.md explains the variables.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_ON:-127.0.0.1}:4317
        max_recv_msg_size_mib: 64 # the usual 4 is passed by one batch of model calls
      http:
        endpoint: ${env:LISTEN_ON:-127.0.0.1}:4318
        max_request_body_size: 67108864

processors:
  # By service, and never by span or by sampling: a replay needs the whole run. What matches is dropped.
  # An empty pattern would match every service, so without AGENT_SERVICES nothing is copied.
  filter/agents:
    error_mode: ignore
    trace_conditions:
      - not IsMatch(resource.attributes["service.name"], "${env:AGENT_SERVICES}") or "${env:AGENT_SERVICES}" == ""
    log_conditions:
      - not IsMatch(resource.attributes["service.name"], "${env:AGENT_SERVICES}") or "${env:AGENT_SERVICES}" == ""

exporters:
  # Stands for the exporter that you have now.
  otlp_http/existing:
    endpoint: ${env:EXISTING_ENDPOINT}

  otlp_http/spanreplay:
    endpoint: ${env:SPANREPLAY_ENDPOINT}
    headers:
      authorization: Bearer ${env:SPANREPLAY_TOKEN}
    retry_on_failure:
      max_elapsed_time: 0s # never give up
    sending_queue:
      storage: file_storage
      queue_size: 100000 # requests

extensions:
  file_storage:
    directory: ${env:QUEUE_FOLDER:-/var/lib/otelcol-contrib/spanreplay}
    create_directory: true
    directory_permissions: "0700"
    fsync: true

service:
  extensions: [file_storage]
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [otlp_http/existing]
    logs:
      receivers: [otlp]
      exporters: [otlp_http/existing]
    metrics:
      receivers: [otlp]
      exporters: [otlp_http/existing]
    traces/spanreplay:
      receivers: [otlp]
      processors: [filter/agents]
      exporters: [otlp_http/spanreplay]
    logs/spanreplay:
      receivers: [otlp]
      processors: [filter/agents]
      exporters: [otlp_http/spanreplay]
