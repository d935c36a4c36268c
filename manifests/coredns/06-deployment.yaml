# The stack sets the image, the path of the executable, and an annotation that changes with the Corefile and the version.
# It sets replicas only if the user gives that value.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: coredns
  namespace: kube-system
  labels:
    k8s-app: kube-dns
spec:
  selector:
    matchLabels:
      k8s-app: kube-dns
  template:
    metadata:
      labels:
        k8s-app: kube-dns
    spec:
      serviceAccountName: coredns
      priorityClassName: system-cluster-critical
      dnsPolicy: Default
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - key: CriticalAddonsOnly
          operator: Exists
        - key: node-role.kubernetes.io/control-plane
          effect: NoSchedule
        - key: node.cloudprovider.kubernetes.io/uninitialized
          operator: Exists
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    k8s-app: kube-dns
                # A new pod need not avoid the pods that it replaces.
                matchLabelKeys: [pod-template-hash]
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
        sysctls:
          - {name: net.ipv4.ip_unprivileged_port_start, value: "53"}
      containers:
        - name: coredns
          imagePullPolicy: Never
          command: [/usr/local/bin/coredns]
          args: [-conf, /etc/coredns/Corefile]
          env:
            - {name: COREDNS_CUSTOM, value: /etc/coredns/custom}
          ports:
            - {name: dns, protocol: UDP, containerPort: 53}
            - {name: dns-tcp, protocol: TCP, containerPort: 53}
            - {name: metrics, protocol: TCP, containerPort: 9153}
          resources:
            requests: {cpu: 100m, memory: 70Mi}
          livenessProbe:
            httpGet: {path: /health, port: 8080}
            initialDelaySeconds: 60
            timeoutSeconds: 5
            failureThreshold: 5
          readinessProbe:
            httpGet: {path: /ready, port: 8181}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 10
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: executable, mountPath: /usr/local/bin/coredns, readOnly: true}
            - {name: config, mountPath: /etc/coredns, readOnly: true}
            - {name: custom, mountPath: /etc/coredns/custom, readOnly: true}
      volumes:
        - name: executable
          hostPath: {type: File}
        - name: config
          configMap: {name: coredns}
        - name: custom
          projected:
            sources:
              # CoreDNS would log a warning at each reload for an import that matches no file.
              - configMap:
                  name: coredns
                  items: [{key: none.override, path: none.override}, {key: none.server, path: none.server}]
              - configMap: {name: coredns-custom, optional: true}
