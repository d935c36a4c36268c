# kube-proxy takes a new port of a published Service at once, before any node has checked that port.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: keelson-load-balancer
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: v1, kind: Node}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [services], operations: [UPDATE]}
  matchConditions:
    - name: served
      expression: >-
        object.spec.type == 'LoadBalancer' && !has(object.spec.loadBalancerClass) &&
        oldObject.status.?conditions.orValue([]).exists(c, c.type == 'keelson.dev/OnNodes' && c.status == 'True')
    - name: on-this-node
      expression: >-
        oldObject.status.loadBalancer.?ingress.orValue([]).exists(i, has(i.ip) && params.status.?addresses.orValue([]).exists(a, a.address == i.ip))
  variables:
    - name: clashes
      expression: >-
        object.spec.ports.filter(p, !oldObject.spec.ports.exists(o, o.port == p.port && o.protocol == p.protocol))
        .map(p, string(p.port) + '/' + p.protocol)
        .filter(p, p in params.metadata.?annotations[?'keelson.dev/used-ports'].orValue('').split(','))
  validations:
    - expression: size(variables.clashes) == 0
      messageExpression: >-
        'the port ' + variables.clashes[0] + ' is in use on ' + params.metadata.name + ', where this Service answers; choose another port'
