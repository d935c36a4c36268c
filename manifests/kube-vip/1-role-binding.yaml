apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: keelson:kube-vip
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: keelson:kube-vip
subjects:
  - kind: User
    name: keelson:kube-vip
