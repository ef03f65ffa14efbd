apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodemetrics.slo.koordinator.sh
spec:
  group: slo.koordinator.sh
  scope: Cluster
  names: {kind: NodeMetric, plural: nodemetrics, singular: nodemetric}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: CPU, type: string, jsonPath: .status.nodeMetric.nodeUsage.resources.cpu}
        - {name: Memory, type: string, jsonPath: .status.nodeMetric.nodeUsage.resources.memory}
        - {name: Updated, type: date, jsonPath: .status.updateTime}
      schema:
        openAPIV3Schema:
          description: What the node of the same name, and each pod on it, really uses.
          type: object
          properties:
            spec:
              description: How the figures are collected.
              type: object
              x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                updateTime: {type: string, format: date-time}
