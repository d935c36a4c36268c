apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: helmchartconfigs.helm.cattle.io
spec:
  group: helm.cattle.io
  scope: Namespaced
  names: {kind: HelmChartConfig, plural: helmchartconfigs, singular: helmchartconfig}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            # k3s writes a status, so an object that was exported there has one.
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              properties:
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
