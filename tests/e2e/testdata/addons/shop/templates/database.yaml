apiVersion: v1
kind: Service
metadata: {name: database}
spec:
  selector: {app: database}
  ports: [{port: 5432}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: database}
spec:
  serviceName: database
  selector: {matchLabels: {app: database}}
  template:
    metadata: {labels: {app: database}}
    spec:
      securityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999}
      containers:
        - name: postgres
          image: localhost/debian:1
          env: [{name: PGDATA, value: /data/pg}]
          command:
            - sh
            - -ec
            - |
              test -s $PGDATA/PG_VERSION || { initdb -A trust && echo 'host all all all trust' >>$PGDATA/pg_hba.conf; }
              exec postgres -c listen_addresses='*' -c unix_socket_directories=/tmp -c jit=off
          readinessProbe: {exec: {command: [pg_isready, -h, /tmp]}, periodSeconds: 2}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 200Mi}}
