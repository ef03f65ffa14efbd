apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderesourcetopologies.topology.node.k8s.io
  annotations:
    # The API server demands this of every group under k8s.io.
    api-approved.kubernetes.io: unapproved, a compatible subset of the group's own definition
spec:
  group: topology.node.k8s.io
  scope: Cluster
  names: {kind: NodeResourceTopology, plural: noderesourcetopologies, singular: noderesourcetopology}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: The NUMA nodes of the node of the same name. Its annotations list the CPUs and who holds them.
          type: object
          x-kubernetes-preserve-unknown-fields: true
          properties:
            topologyPolicies: {type: array, items: {type: string}}
            zones:
              type: array
              items:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                required: [name, type]
                properties:
                  name: {type: string}
                  type: {type: string}
                  resources:
                    type: array
                    items:
                      type: object
                      required: [name]
                      properties:
                        name: {type: string}
                        capacity: {x-kubernetes-int-or-string: true}
                        allocatable: {x-kubernetes-int-or-string: true}
                        available: {x-kubernetes-int-or-string: true}
