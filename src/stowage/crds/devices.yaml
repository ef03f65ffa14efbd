apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: devices.scheduling.koordinator.sh
spec:
  group: scheduling.koordinator.sh
  scope: Cluster
  names: {kind: Device, plural: devices, singular: device}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: The accelerators and RDMA adapters of the node of the same name.
          type: object
          properties:
            spec:
              type: object
              properties:
                devices:
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      type: {type: string, description: "gpu, rdma or fpga. Every vendor's accelerator is a gpu."}
                      id: {type: string}
                      minor: {type: integer}
                      health: {type: boolean, default: false}
                      labels: {type: object, additionalProperties: {type: string}}
                      resources: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
                      topology:
                        type: object
                        properties:
                          socketID: {type: integer}
                          nodeID: {type: integer, description: The NUMA node.}
                          pcieID: {type: string}
                          busID: {type: string}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
