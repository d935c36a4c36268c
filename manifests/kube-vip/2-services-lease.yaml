# The holder announces the addresses of vip.pool.
# The name is not kube-vip's default, so that a user's own kube-vip holds separate elections.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: keelson-vip-services
  namespace: kube-system
spec: {}
