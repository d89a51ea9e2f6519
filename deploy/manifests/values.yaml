# `make generate` renders pinwatch.yaml from the chart with these values.
image:
  repository: example.com/pinwatch
