apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: keelson:kube-vip
  namespace: kube-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [keelson-vip-api, keelson-vip-services]
    verbs: [get, update]
  # People delete a Lease to force an election, and RBAC cannot limit create to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
