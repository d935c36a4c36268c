apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cilium
  namespace: kube-system
  labels:
    k8s-app: cilium
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch]
