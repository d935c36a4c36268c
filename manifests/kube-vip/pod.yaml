# The static pod that each server runs. It needs no scheduler and no pod network.
# The stack sets the image, the path of the kubeconfig, and the variables that have no value here.
apiVersion: v1
kind: Pod
metadata:
  name: kube-vip
  namespace: kube-system
  labels:
    component: kube-vip
    tier: control-plane
spec:
  hostNetwork: true
  priorityClassName: system-node-critical
  # No admission plugin fills in the priority of a static pod.
  priority: 2000001000
  # Long enough to resign. A pod that hangs for longer only keeps the addresses from moving.
  terminationGracePeriodSeconds: 5
  securityContext:
    seccompProfile:
      type: RuntimeDefault
  containers:
    - name: kube-vip
      imagePullPolicy: IfNotPresent
      # By default kube-vip serves metrics to anyone, on every address of the host.
      args: [manager, --prometheusHTTPServer=]
      # Without vip.address the stack takes out address, cp_enable, port and vip_leasename.
      # Without vip.pool it takes out svc_enable and svc_leasename.
      env:
        - {name: address}
        - {name: cp_enable, value: "true"}
        - {name: cp_namespace, value: kube-system}
        - {name: k8s_config_file}
        - {name: port, value: "6443"}
        - {name: svc_enable, value: "true"}
        - {name: svc_leasename, value: keelson-vip-services}
        # This turns on NDP too.
        - {name: vip_arp, value: "true"}
        - {name: vip_interface}
        - {name: vip_leaderelection, value: "true"}
        # A holder whose API server hangs waits one retry period, tries to renew until the deadline, and then tries as
        # long again to resign. The lease lasts a second longer than all that, so two servers never hold an address at once.
        - {name: vip_leaseduration, value: "8"}
        - {name: vip_leasename, value: keelson-vip-api}
        - {name: vip_nodename}
        - {name: vip_renewdeadline, value: "3"}
        - {name: vip_retryperiod, value: "1"}
        - {name: vip_subnet, value: "32,128"}
      resources:
        requests: {cpu: 50m}
      securityContext:
        # Only root can read the kubeconfig and keep the capabilities.
        runAsUser: 0
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
          add: [NET_ADMIN, NET_RAW]
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts:
        - {name: kubeconfig, readOnly: true}
  volumes:
    - name: kubeconfig
      hostPath: {type: File}
