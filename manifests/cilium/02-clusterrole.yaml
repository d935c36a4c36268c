apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cilium
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, pods, services]
    verbs: [get, list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  # A setting may turn on any of Cilium's kinds.
  - apiGroups: [cilium.io]
    resources: ["*"]
    verbs: [get, list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, watch]
  - apiGroups: [cilium.io]
    resources: [ciliumidentities, ciliumnodes, ciliumnodes/status]
    verbs: [create, update]
  - apiGroups: [cilium.io]
    resources: [ciliumendpoints]
    verbs: [create, patch, delete]
  - apiGroups: [cilium.io]
    resources: [ciliumendpoints/status, ciliuml2announcementpolicies/status, ciliumbgpnodeconfigs/status]
    verbs: [patch]
