# A server records here which address it will give to which Service.
apiVersion: v1
kind: ConfigMap
metadata:
  name: keelson-vip-pool
  namespace: kube-system
