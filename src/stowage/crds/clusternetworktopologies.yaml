apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusternetworktopologies.scheduling.koordinator.sh
spec:
  group: scheduling.koordinator.sh
  scope: Cluster
  names: {kind: ClusterNetworkTopology, plural: clusternetworktopologies, singular: clusternetworktopology}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          description: The layers of the network, and the node labels that name their domains. Only `default` is read.
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              required: [networkTopologySpec]
              properties:
                networkTopologySpec:
                  type: array
                  items:
                    type: object
                    required: [topologyLayer]
                    properties:
                      topologyLayer: {type: string}
                      parentTopologyLayer: {type: string}
                      labelKey: {type: array, items: {type: string}}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                detailStatus: {type: array, items: {type: object, x-kubernetes-preserve-unknown-fields: true}}
