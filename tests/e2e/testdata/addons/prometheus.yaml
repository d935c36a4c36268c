# Prometheus finds the control plane as kube-prometheus-stack's does: by the Endpoints of Services in kube-system.
apiVersion: v1
kind: ServiceAccount
metadata: {name: prometheus}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: prometheus}
rules:
  - {apiGroups: [""], resources: [nodes, nodes/metrics, services, endpoints, pods], verbs: [get, list, watch]}
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: prometheus}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: prometheus}
subjects: [{kind: ServiceAccount, name: prometheus, namespace: default}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: prometheus}
data:
  prometheus.yml: |
    global: {scrape_interval: 10s}
    scrape_configs:
      - job_name: control-plane
        kubernetes_sd_configs: [{role: endpoints}]
        authorization: {credentials_file: /var/run/secrets/kubernetes.io/serviceaccount/token}
        tls_config: {ca_file: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt}
        relabel_configs:
          - {action: keep, source_labels: [__meta_kubernetes_service_name, __meta_kubernetes_endpoint_port_name], regex: '.*-metrics;.*-metrics|kubernetes;https|kube-dns;metrics'}
          - {source_labels: [__meta_kubernetes_endpoint_port_name], regex: https.*, target_label: __scheme__, replacement: https}
          - {source_labels: [__meta_kubernetes_service_name], target_label: job}
      - job_name: kubelet
        kubernetes_sd_configs: [{role: node}]
        scheme: https
        metrics_path: /metrics/cadvisor
        authorization: {credentials_file: /var/run/secrets/kubernetes.io/serviceaccount/token}
        tls_config: {ca_file: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt}
---
apiVersion: v1
kind: Pod
metadata: {name: prometheus, labels: {app: prometheus}}
spec:
  serviceAccountName: prometheus
  containers:
    - name: prometheus
      image: localhost/prometheus:1
      args: [--config.file=/config/prometheus.yml, --storage.tsdb.path=/data]
      volumeMounts: [{name: config, mountPath: /config}, {name: data, mountPath: /data}]
  volumes: [{name: config, configMap: {name: prometheus}}, {name: data, emptyDir: {}}]
---
apiVersion: v1
kind: Service
metadata: {name: prometheus}
spec:
  type: NodePort
  selector: {app: prometheus}
  ports: [{port: 9090, nodePort: 30090}]
