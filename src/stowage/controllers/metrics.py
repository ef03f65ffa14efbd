"""What `/metrics` shows."""

from prometheus_client import Counter, Gauge, Histogram

LEADER = Gauge("stowage_leader", "1 if this replica is the one that acts")
PENDING_PODS = Gauge("stowage_pending_pods", "Pods of ours that fit nowhere at present")
BINDS = Counter("stowage_binds_total", "Attempts to bind a pod", ["result"])
BIND_SECONDS = Histogram("stowage_bind_seconds", "From choosing a pod's node to binding it, with any wait for the lock")
EVICTIONS = Counter("stowage_evictions_total", "Pods evicted", ["reason"])
NODES_ADDED = Counter("stowage_nodes_added_total", "Nodes asked of the cloud", ["group"])
NODES_REMOVED = Counter("stowage_nodes_removed_total", "Machines deleted", ["group"])
PLANNING = Gauge("stowage_planning", "1 while a scaling plan is being made")
PLAN_SECONDS = Histogram("stowage_plan_seconds", "Time to plan scaling")
