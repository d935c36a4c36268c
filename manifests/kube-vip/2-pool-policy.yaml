# Makes kube-vip ignore a Service that asks for an address outside the pool. Otherwise kube-vip would announce that address
# before the allocator has seen the Service. The stack replaces POOL with the pool's CIDRs, and has no policy without a pool.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: keelson-vip-pool
spec:
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [services]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: for-kube-vip
      expression: >-
        object.spec.type == 'LoadBalancer' &&
        object.spec.?loadBalancerClass.orValue("kube-vip.io/kube-vip-class") == "kube-vip.io/kube-vip-class"
    - name: not-ignored
      expression: >-
        object.metadata.?annotations[?"kube-vip.io/ignore"].orValue('') != 'true'
    - name: outside-the-pool
      expression: >-
        object.metadata.?annotations[?"kube-vip.io/loadbalancerIPs"].orValue(object.spec.?loadBalancerIP.orValue('')) != '' &&
        object.metadata.?annotations[?"kube-vip.io/loadbalancerIPs"].orValue(object.spec.?loadBalancerIP.orValue('')).split(',').exists(a,
        !isIP(a.trim()) || ![POOL].exists(r, r.containsIP(a.trim())))
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >-
          Object{metadata: Object.metadata{annotations: {"kube-vip.io/ignore": 'true', "keelson.dev/pool-addresses": ''}}}
