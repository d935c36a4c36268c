# The holder announces vip.address.
# The name is not kube-vip's default, so that a user's own kube-vip holds separate elections.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: keelson-vip-api
  namespace: kube-system
spec: {}
