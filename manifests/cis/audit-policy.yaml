apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
omitManagedFields: true
rules:
  # Probes and heartbeats would be nearly all of the log.
  - level: None
    nonResourceURLs: [/livez*, /readyz*, /healthz*]
  - level: None
    verbs: [get, update]
    namespaces: [kube-system, kube-node-lease]
    resources: [{group: coordination.k8s.io, resources: [leases]}]
  # Who was given which rights.
  - level: Request
    verbs: [create, update, patch, delete, deletecollection]
    resources: [{group: rbac.authorization.k8s.io}]
  # No other body is recorded, since nearly any object can hold a secret.
  - level: Metadata
