# kube-prometheus-stack brings Services of its own, with the same selectors. These are for any other Prometheus.
---
apiVersion: v1
kind: Service
metadata:
  name: kube-controller-manager-metrics
  namespace: kube-system
  labels:
    keelson.dev/metrics: kube-controller-manager
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    component: kube-controller-manager
  ports:
    - {name: https-metrics, port: 10257}
---
apiVersion: v1
kind: Service
metadata:
  name: kube-scheduler-metrics
  namespace: kube-system
  labels:
    keelson.dev/metrics: kube-scheduler
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    component: kube-scheduler
  ports:
    - {name: https-metrics, port: 10259}
---
apiVersion: v1
kind: Service
metadata:
  name: etcd-metrics
  namespace: kube-system
  labels:
    keelson.dev/metrics: etcd
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    component: etcd
  ports:
    - {name: http-metrics, port: 2381}
---
apiVersion: v1
kind: Service
metadata:
  name: kube-proxy-metrics
  namespace: kube-system
  labels:
    keelson.dev/metrics: kube-proxy
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    k8s-app: kube-proxy
  ports:
    - {name: http-metrics, port: 10249}
