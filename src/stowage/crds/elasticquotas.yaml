apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: elasticquotas.scheduling.sigs.k8s.io
  annotations:
    # The API server asks this of every group that ends in k8s.io.
    api-approved.kubernetes.io: unapproved, request not yet submitted
spec:
  group: scheduling.sigs.k8s.io
  scope: Namespaced
  names: {kind: ElasticQuota, plural: elasticquotas, singular: elasticquota, shortNames: [eq]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Min, type: string, jsonPath: .spec.min}
        - {name: Max, type: string, jsonPath: .spec.max}
        - {name: Used, type: string, jsonPath: .status.used}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A team's guaranteed part of the cluster, and the most that it may borrow up to.
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                min: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
                max: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                used: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
