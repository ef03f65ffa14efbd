apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podmigrationjobs.scheduling.koordinator.sh
spec:
  group: scheduling.koordinator.sh
  scope: Cluster
  names: {kind: PodMigrationJob, plural: podmigrationjobs, singular: podmigrationjob, shortNames: [pmj]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Namespace, type: string, jsonPath: .spec.podRef.namespace}
        - {name: Pod, type: string, jsonPath: .spec.podRef.name}
        - {name: To, type: string, jsonPath: .status.nodeName}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.message}
      schema:
        openAPIV3Schema:
          description: One pod's move to other room, which is held for its replacement before it is evicted.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [podRef]
              properties:
                podRef:
                  description: The pod to move. With a uid, a later pod of the same name is left alone.
                  type: object
                  required: [namespace, name]
                  properties:
                    apiVersion: {type: string}
                    kind: {type: string}
                    namespace: {type: string}
                    name: {type: string}
                    uid: {type: string}
                mode:
                  description: EvictDirectly holds no room. The default is ReservationFirst.
                  type: string
                  enum: [ReservationFirst, EvictDirectly]
                ttl:
                  description: How long the whole move may take, such as 90s or 10m. The default is 5m.
                  type: string
                paused:
                  description: While this is true, the pod is not evicted.
                  type: boolean
                deleteOptions:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    gracePeriodSeconds: {type: integer, minimum: 0}
                reservationOptions:
                  description: Only defaults are served. A job that asks for more is refused, and not half obeyed.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              properties:
                phase: {type: string, enum: [Pending, Running, Succeeded, Failed, Aborted]}
                status:
                  description: The last step that was reached.
                  type: string
                reason: {type: string}
                message: {type: string}
                nodeName:
                  description: Where room is held, and then where the replacement runs.
                  type: string
                podRef:
                  description: The replacement.
                  type: object
                  properties:
                    namespace: {type: string}
                    name: {type: string}
                    uid: {type: string}
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
