# kube-proxy is not a pod. This idle pod stands for it on the host's network, so that a Service can select it by the usual label.
# The stack sets the image and the path of the executable.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kube-proxy-metrics
  namespace: kube-system
spec:
  selector:
    matchLabels:
      k8s-app: kube-proxy
  template:
    metadata:
      labels:
        k8s-app: kube-proxy
    spec:
      hostNetwork: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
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
