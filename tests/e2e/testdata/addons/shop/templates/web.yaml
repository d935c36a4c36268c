apiVersion: v1
kind: ConfigMap
metadata: {name: web}
data:
  nginx.conf: |
    daemon off;
    user nobody nogroup;
    pid /tmp/nginx.pid;
    events {}
    http {
      access_log off;
      server {
        listen 80;
        root /pages;
        location = /client { return 200 "client $remote_addr\n"; }
      }
    }
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: nginx
          image: localhost/debian:1
          command: [nginx, -e, stderr, -c, /config/nginx.conf]
          volumeMounts: [{name: config, mountPath: /config}, {name: pages, mountPath: /pages}]
        - name: query
          image: localhost/debian:1
          command:
            - sh
            - -c
            - |
              while sleep 2; do
                psql -h database -U postgres -Atc "select '{{ .Values.greeting }} from ' || version()" >/pages/new && mv /pages/new /pages/index.html
              done
          volumeMounts: [{name: pages, mountPath: /pages}]
      volumes: [{name: config, configMap: {name: web}}, {name: pages, emptyDir: {}}]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  type: LoadBalancer
  selector: {app: web}
  ports: [{name: http, port: 8080, targetPort: 80}]
