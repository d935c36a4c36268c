# The stack sets the image, the path of the kubeconfig, and an annotation that changes with the ConfigMap.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cilium-operator
  namespace: kube-system
  labels:
    io.cilium/app: operator
    name: cilium-operator
spec:
  # A new pod could not start beside the old one, which holds the host port.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      io.cilium/app: operator
      name: cilium-operator
  template:
    metadata:
      labels:
        io.cilium/app: operator
        name: cilium-operator
    spec:
      serviceAccountName: cilium-operator
      priorityClassName: system-cluster-critical
      hostNetwork: true
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - key: CriticalAddonsOnly
          operator: Exists
        - key: node-role.kubernetes.io/control-plane
          effect: NoSchedule
        - key: node.cloudprovider.kubernetes.io/uninitialized
          operator: Exists
        - key: node.kubernetes.io/not-ready
          operator: Exists
          effect: NoSchedule
        - key: node.kubernetes.io/network-unavailable
          operator: Exists
          effect: NoSchedule
        - key: node.cilium.io/agent-not-ready
          operator: Exists
          effect: NoSchedule
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
        seLinuxOptions:
          type: spc_t
      containers:
        - name: cilium-operator
          imagePullPolicy: IfNotPresent
          command: [cilium-operator-generic]
          args: [--config-dir=/tmp/cilium/config-map]
          env:
            - name: K8S_NODE_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}
            - name: CILIUM_K8S_NAMESPACE
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
            - name: GOPS_CONFIG_DIR
              value: /home/gops
          resources:
            requests: {cpu: 50m, memory: 100Mi}
          startupProbe:
            httpGet:
              host: 127.0.0.1
              port: 9234
              path: /healthz
              httpHeaders:
                - {name: brief, value: "true"}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          readinessProbe:
            httpGet:
              host: 127.0.0.1
              port: 9234
              path: /healthz
              httpHeaders:
                - {name: brief, value: "true"}
            timeoutSeconds: 5
          livenessProbe:
            httpGet:
              host: 127.0.0.1
              port: 9234
              path: /healthz
              httpHeaders:
                - {name: brief, value: "true"}
                # Restarting the pod would not bring an API server back.
                - {name: require-k8s-connectivity, value: "false"}
            periodSeconds: 30
            timeoutSeconds: 5
            failureThreshold: 10
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: health, protocol: TCP, containerPort: 9234, hostPort: 9234}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /tmp/cilium/config-map, readOnly: true}
            - {name: kubeconfig, mountPath: /etc/keelson/kubeconfig, readOnly: true}
            - {name: home, mountPath: /home/gops}
      volumes:
        - name: config
          configMap: {name: cilium-config}
        # Services do not work before Cilium runs, so this kubeconfig leads to the node's own balancer.
        - name: kubeconfig
          hostPath: {type: File}
        - name: home
          emptyDir: {}
