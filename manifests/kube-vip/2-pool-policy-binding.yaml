apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: keelson-vip-pool
spec:
  policyName: keelson-vip-pool
