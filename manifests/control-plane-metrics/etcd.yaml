# etcd is not a pod. This idle pod stands for it on the host's network, so that a Service can select it by the usual label.
# The stack sets the image and the path of the executable.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: etcd-metrics
  namespace: kube-system
spec:
  selector:
    matchLabels:
      component: etcd
  template:
    metadata:
      labels:
        component: etcd
    spec:
      hostNetwork: true
      automountServiceAccountToken: false
      nodeSelector:
        node-role.kubernetes.io/control-plane: ""
      tolerations:
        - operator: Exists
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: pause
          imagePullPolicy: Never
          command: [/pause]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: executable, mountPath: /pause, readOnly: true}
      volumes:
        - name: executable
          hostPath: {type: File}
