apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodesettings.keelson.dev
spec:
  group: keelson.dev
  scope: Cluster
  names: {kind: NodeSetting, plural: nodesettings, singular: nodesetting}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Updated, type: integer, jsonPath: .status.updated}
        - {name: Nodes, type: integer, jsonPath: .status.nodes}
        - {name: Message, type: string, jsonPath: .status.message}
      schema:
        openAPIV3Schema:
          description: Settings for many nodes. Whoever may write one can run programs as root on those nodes.
          type: object
          required: [spec]
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              # So that a forgotten or misplaced selector does not mean every node.
              required: [nodeSelector]
              properties:
                nodeSelector:
                  description: The nodes, by their labels. {} selects all.
                  type: object
                  properties:
                    matchLabels: {type: object, additionalProperties: {type: string}}
                    matchExpressions:
                      type: array
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: {type: string}
                          operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                          values: {type: array, items: {type: string}}
                batch:
                  description: How many nodes take a change at once, after it has worked on one. The default is a tenth of the cluster.
                  type: integer
                  minimum: 1
                kubelet:
                  description: As in a node's config.
                  type: object
                  properties:
                    config: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    extraArgs: {type: array, items: {type: string}}
                    extraEnv: {type: object, additionalProperties: {type: string}}
                kubeProxy:
                  description: As in a node's config.
                  type: object
                  properties:
                    extraArgs: {type: array, items: {type: string}}
                    extraEnv: {type: object, additionalProperties: {type: string}}
                containerd:
                  description: A drop-in for containerd, in TOML.
                  type: string
                registries:
                  description: As in registries.yaml, but with credentials only by reference.
                  type: object
                  properties:
                    mirrors:
                      type: object
                      additionalProperties:
                        type: object
                        properties:
                          endpoint: {type: array, items: {type: string}}
                          rewrite: {type: object, additionalProperties: {type: string}}
                    configs:
                      type: object
                      additionalProperties:
                        type: object
                        properties:
                          authSecret:
                            description: A Secret in kube-system, of the type kubernetes.io/dockerconfigjson or kubernetes.io/basic-auth.
                            type: string
                          ca:
                            description: Certificates to trust, in PEM.
                            type: string
                          tls:
                            type: object
                            properties:
                              ca_file: {type: string}
                              cert_file: {type: string}
                              key_file: {type: string}
                              insecure_skip_verify: {type: boolean}
