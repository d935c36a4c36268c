apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: keelson-load-balancer
spec:
  policyName: keelson-load-balancer
  validationActions: [Deny]
  paramRef:
    selector: {}
    parameterNotFoundAction: Allow
