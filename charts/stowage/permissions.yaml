# What each part of Stowage may do. `own` confines a rule to the release's namespace, and `names` to those objects.
# A test holds this to src/stowage/controllers/permissions.py, which `stowage doctor` checks a cluster against.

# Every component but the webhook.
cluster:
  - resources: [nodes, pods, namespaces, resourcequotas, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - group: storage.k8s.io
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  - {group: policy, resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {group: apps, resources: [daemonsets], verbs: [list, watch]}
  - {group: scheduling.k8s.io, resources: [priorityclasses], verbs: [list, watch]}
  - {group: events.k8s.io, resources: [events], verbs: [create]}
  - {group: coordination.k8s.io, resources: [leases], verbs: [create], own: true}
  - {group: coordination.k8s.io, resources: [leases], verbs: [get, patch], own: true, names: [stowage]}
  - {resources: [configmaps], verbs: [create], own: true}
  - {resources: [configmaps], verbs: [get, update], own: true, names: [stowage-state]}

scheduler:
  - {resources: [pods], verbs: [get, patch, delete]}
  - {resources: [pods/binding], verbs: [create]}
  - {resources: [pods/status, nodes, persistentvolumes, persistentvolumeclaims], verbs: [patch]}

# The scheduler, when it serves the pods of HAMi's.
takeover:
  - {group: coordination.k8s.io, resources: [leases], verbs: [list, watch], names: [hami-scheduler]}

autoscaler:
  - {resources: [nodes], verbs: [get, patch]}
  - {resources: [pods/eviction], verbs: [create]}
  - {resources: [configmaps], verbs: [get, update], own: true, names: [stowage-status]}
  - {resources: [podtemplates], verbs: [get]}
  - {group: autoscaling.x-k8s.io, resources: [provisioningrequests], verbs: [list, watch]}
  - {group: autoscaling.x-k8s.io, resources: [provisioningrequests/status], verbs: [patch]}

cloud/clusterapi:
  - {group: cluster.x-k8s.io, resources: [clusters, machinedeployments], verbs: [get]}
  - {group: cluster.x-k8s.io, resources: [machinedeployments/scale], verbs: [patch]}
  - {group: cluster.x-k8s.io, resources: [machines], verbs: [list, patch]}

cloud/sandbox:
  - {resources: [configmaps], verbs: [get], names: [stowage-sandbox]}

webhook:
  - {resources: [nodes], verbs: [get]}
  - {resources: [secrets], verbs: [create], own: true}
  - {resources: [secrets], verbs: [get, patch], own: true, names: [stowage-webhook]}
  - group: admissionregistration.k8s.io
    resources: [mutatingwebhookconfigurations]
    verbs: [get, patch]
    names: [stowage]
