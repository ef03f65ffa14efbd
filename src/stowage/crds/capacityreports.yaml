apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: capacityreports.stowage.dev
spec:
  group: stowage.dev
  scope: Cluster
  names: {kind: CapacityReport, plural: capacityreports, singular: capacityreport, shortNames: [capacity]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Source, type: string, jsonPath: .spec.source}
        - {name: Queue, type: string, jsonPath: .spec.queue}
        - {name: State, type: string, jsonPath: .status.source.state}
        - {name: First shape, type: string, jsonPath: ".status.fits[0].shape"}
        - {name: Available, type: integer, jsonPath: ".status.fits[0].available"}
        - {name: After scale-up, type: integer, jsonPath: ".status.fits[0].availableAfterScaleUp"}
        - {name: Limited by, type: string, jsonPath: ".status.fits[0].limitedBy"}
        - {name: Observed, type: date, jsonPath: .status.observedAt}
        - {name: Placeable, type: integer, jsonPath: ".status.fits[0].placeable", priority: 1}
        - {name: Admissible, type: integer, jsonPath: ".status.fits[0].admissible", priority: 1}
        - {name: Message, type: string, jsonPath: .status.source.message, priority: 1}
      schema:
        openAPIV3Schema:
          description: What can run in this cluster now. Stowage's capacity component keeps the status current.
          type: object
          properties:
            spec:
              type: object
              default: {}
              properties:
                source:
                  description: Whose quota applies. One of kube, kueue, kai and volcano, or a plug-in's name.
                  type: string
                  default: kube
                queue:
                  description: The source's queue. For Kueue, the namespace/name of a LocalQueue.
                  type: string
                shapes:
                  description: The pods to count. The status has an entry in fits for each, in order.
                  type: array
                  maxItems: 32
                  items:
                    type: object
                    oneOf: [{required: [resources]}, {required: [template]}]
                    properties:
                      name:
                        description: What the status and the metrics call it. By default, its resources.
                        type: string
                        maxLength: 253
                      resources:
                        description: What a pod with one container and no constraints requests.
                        type: object
                        additionalProperties: {x-kubernetes-int-or-string: true}
                      template:
                        description: A pod template, which counts with all its constraints.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      namespace:
                        description: Where the pods would be. By default, the queue's namespace, or default.
                        type: string
                      kind:
                        description: The kind of workload that would make them, by which KAI chooses a priority.
                        type: string
                      together:
                        description: How many of them Kueue would admit as one set.
                        type: integer
                        minimum: 1
                        maximum: 150000
            status:
              description: The fields of `stowage capacity -o json`, whose schema `stowage capacity --schema` prints.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                observedAt: {type: string, format: date-time}
                observedGeneration: {type: integer}
                conditions:
                  description: Ready, if the source is Ok. Available, if a pod of each shape could start.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer}
                      lastTransitionTime: {type: string, format: date-time}
