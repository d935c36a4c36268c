# The stack sets the images, the host paths that are missing here, and an annotation that changes with the ConfigMap.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cilium
  namespace: kube-system
  labels:
    k8s-app: cilium
spec:
  selector:
    matchLabels:
      k8s-app: cilium
  template:
    metadata:
      labels:
        k8s-app: cilium
    spec:
      serviceAccountName: cilium
      priorityClassName: system-node-critical
      hostNetwork: true
      terminationGracePeriodSeconds: 1
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      initContainers:
        - name: install-cni
          imagePullPolicy: IfNotPresent
          command: [/install-plugin.sh]
          securityContext:
            capabilities:
              drop: [ALL]
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            - {name: cni-programs, mountPath: /host/opt/cni/bin}
      containers:
        - name: cilium-agent
          imagePullPolicy: IfNotPresent
          command: [cilium-agent]
          args: [--config-dir=/tmp/cilium/config-map]
          env:
            - name: K8S_NODE_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}
            - name: CILIUM_K8S_NAMESPACE
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
          resources:
            requests: {cpu: 50m, memory: 100Mi}
          startupProbe:
            httpGet:
              host: 127.0.0.1
              port: 9879
              path: /healthz
              httpHeaders:
                - {name: brief, value: "true"}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          readinessProbe:
            httpGet:
              host: 127.0.0.1
              port: 9879
              path: /healthz
              httpHeaders:
                - {name: brief, value: "true"}
            timeoutSeconds: 5
          livenessProbe:
            httpGet:
              host: 127.0.0.1
              port: 9879
              path: /healthz
              httpHeaders:
                - {name: brief, value: "true"}
                # Restarting the pod would not bring an API server back.
                - {name: require-k8s-connectivity, value: "false"}
            periodSeconds: 30
            timeoutSeconds: 5
            failureThreshold: 10
          terminationMessagePolicy: FallbackToLogsOnError
          # The agent mounts the BPF and cgroup file systems itself.
          securityContext:
            privileged: true
          volumeMounts:
            - {name: config, mountPath: /tmp/cilium/config-map, readOnly: true}
            - {name: kubeconfig, mountPath: /etc/keelson/kubeconfig, readOnly: true}
            - {name: bpf, mountPath: /sys/fs/bpf, mountPropagation: Bidirectional}
            - {name: run, mountPath: /var/run/cilium, mountPropagation: None}
            - {name: netns, mountPath: /var/run/cilium/netns, mountPropagation: HostToContainer}
            - {name: cni-config, mountPath: /host/etc/cni/net.d, mountPropagation: None}
            - {name: modules, mountPath: /lib/modules, mountPropagation: None, readOnly: true}
            - {name: xtables, mountPath: /run/xtables.lock, mountPropagation: None}
            - {name: sysctl-net, mountPath: /host/proc/sys/net, mountPropagation: None}
            - {name: sysctl-kernel, mountPath: /host/proc/sys/kernel, mountPropagation: None}
      volumes:
        - name: cni-programs
          hostPath: {type: DirectoryOrCreate}
        - name: config
          configMap: {name: cilium-config}
        # Services do not work before Cilium runs, so this kubeconfig leads to the node's own balancer.
        - name: kubeconfig
          hostPath: {type: File}
        - name: bpf
          hostPath: {path: /sys/fs/bpf, type: DirectoryOrCreate}
        - name: run
          hostPath: {path: /var/run/cilium, type: DirectoryOrCreate}
        - name: netns
          hostPath: {path: /var/run/netns, type: DirectoryOrCreate}
        - name: cni-config
          hostPath: {type: DirectoryOrCreate}
        - name: modules
          hostPath: {path: /lib/modules, type: ""}
        - name: xtables
          hostPath: {path: /run/xtables.lock, type: FileOrCreate}
        - name: sysctl-net
          hostPath: {path: /proc/sys/net, type: Directory}
        - name: sysctl-kernel
          hostPath: {path: /proc/sys/kernel, type: Directory}
