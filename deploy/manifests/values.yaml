# `make generate` renders pinwatch.yaml from the chart with these values.
image:
  repository: example.com/pinwatch
# Without Helm a hook would be an ordinary Job, and would run at once.
releaseHook:
  enabled: false
