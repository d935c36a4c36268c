apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cilium
  namespace: kube-system
  labels:
    k8s-app: cilium
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: cilium
subjects:
  - kind: ServiceAccount
    name: cilium
    namespace: kube-system
