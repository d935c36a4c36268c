# Without vip.pool the stack takes all rules out.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: keelson:kube-vip
rules:
  # kube-vip annotates a Service with the holder before it reports the address in the Service's status.
  - apiGroups: [""]
    resources: [services]
    verbs: [get, watch, update]
  - apiGroups: [""]
    resources: [services/status]
    verbs: [update]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [watch]
