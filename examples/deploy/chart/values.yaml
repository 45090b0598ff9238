# The image that you built from examples/deploy/Dockerfile, with its tag.
image: ""

# A Secret of yours. Each entry becomes an environment variable: GATEWAY_STORE (a PostgreSQL URL),
# GATEWAY_API_KEY, GATEWAY_METRICS_KEY, and the keys of your upstreams.
secret: gateway

# Each process uses up to 11 connections to PostgreSQL.
replicas: 2
workers: 1

# Seconds that runs get to end when a pod stops. The pod's grace period follows from it.
drain: 25

# gateway.toml. A change rolls the pods.
config: |
  [models.simulated]
  simulator = true

# A process may hold about four times max_bytes_in_flight, which is 256 MiB by default.
resources:
  requests:
    cpu: 500m
    memory: 512Mi
  limits:
    memory: 1536Mi

# For the Prometheus Operator. It scrapes each pod with GATEWAY_METRICS_KEY.
podMonitor: false
