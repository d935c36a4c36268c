apiVersion: apiserver.config.k8s.io/v1
kind: AuthenticationConfiguration
# Only for probes, which have no credentials.
anonymous:
  enabled: true
  conditions: [{path: /livez}, {path: /readyz}, {path: /healthz}]
