# The stack sets clusterIP.
apiVersion: v1
kind: Service
metadata:
  name: kube-dns
  namespace: kube-system
  labels:
    k8s-app: kube-dns
spec:
  selector:
    k8s-app: kube-dns
  ports:
    - {name: dns, protocol: UDP, port: 53, targetPort: 53}
    - {name: dns-tcp, protocol: TCP, port: 53, targetPort: 53}
    - {name: metrics, protocol: TCP, port: 9153, targetPort: 9153}
