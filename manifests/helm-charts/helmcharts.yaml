apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: helmcharts.helm.cattle.io
spec:
  group: helm.cattle.io
  scope: Namespaced
  names: {kind: HelmChart, plural: helmcharts, singular: helmchart}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Chart, type: string, jsonPath: .spec.chart}
        - {name: Version, type: string, jsonPath: .spec.version}
        - {name: Namespace, type: string, jsonPath: .spec.targetNamespace}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            # k3s writes a status, so an object that was exported there has one.
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              properties:
                chart: {type: string}
                repo: {type: string}
                version: {type: string}
                chartContent: {type: string}
                targetNamespace: {type: string}
                repoCA: {type: string}
                timeout: {type: string}
                takeOwnership: {type: boolean}
                plainHTTP: {type: boolean}
                insecureSkipTLSVerify: {type: boolean}
                authPassCredentials: {type: boolean}
                authSecret: {type: object, properties: {name: {type: string}}}
                repoCAConfigMap: {type: object, properties: {name: {type: string}}}
                dockerRegistrySecret: {type: object, properties: {name: {type: string}}}
                set: {type: object, additionalProperties: {x-kubernetes-preserve-unknown-fields: true}}
                valuesContent: {type: string}
                values: {type: object, x-kubernetes-preserve-unknown-fields: true}
                valuesSecrets:
                  type: array
                  items:
                    type: object
                    properties:
                      name: {type: string}
                      keys: {type: array, items: {type: string}}
                      ignoreUpdates: {type: boolean}
                # Keelson has one way to do these, which the manual describes.
                failurePolicy: {type: string}
                serverSide: {x-kubernetes-preserve-unknown-fields: true}
                forceConflicts: {type: boolean}
                createNamespace: {type: boolean}
                driver: {type: string, enum: [secret]}
                # These describe k3s's Job, and there is none.
                jobImage: {type: string}
                helmVersion: {type: string}
                bootstrap: {type: boolean}
                backOffLimit: {type: integer}
                podSecurityContext: {type: object, x-kubernetes-preserve-unknown-fields: true}
                securityContext: {type: object, x-kubernetes-preserve-unknown-fields: true}
