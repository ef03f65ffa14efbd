"""What makes a node refuse a pod, one rule to a file. A node reports the first that it fails."""

from stowage.engine.rules.cards import Cards
from stowage.engine.rules.elastic_quota import ElasticQuota
from stowage.engine.rules.host_ports import HostPorts
from stowage.engine.rules.load import Load
from stowage.engine.rules.node_affinity import NodeAffinity
from stowage.engine.rules.pod_affinity import PodAffinity
from stowage.engine.rules.quota import CardQuota
from stowage.engine.rules.readiness import Readiness
from stowage.engine.rules.reservation import NeedsReservation
from stowage.engine.rules.resources import Resources
from stowage.engine.rules.rule import Describer, Rule
from stowage.engine.rules.taints import Taints
from stowage.engine.rules.topology_spread import TopologySpread
from stowage.engine.rules.volumes import Volumes

# These read only a pod's constraints and the nodes, so their answer is kept until a node changes.
LABEL_RULES: tuple[Rule, ...] = (Readiness(), Taints(), NodeAffinity())
# The kernel checks these, and only where a node's stamp has changed.
ROOM_RULES: tuple[Describer, ...] = (Cards(), Resources())
# A pod that these refuse is told so before it is told of any lack of room.
GATES: tuple[Rule, ...] = (NeedsReservation(), ElasticQuota())
# These depend on other pods, so they are asked every time.
NEIGHBOUR_RULES: tuple[Rule, ...] = (
    *GATES,
    CardQuota(),
    HostPorts(),
    Volumes(),
    TopologySpread(),
    PodAffinity(),
    Load(),
)

DESCRIBERS = {reason: rule for rule in (*LABEL_RULES, *ROOM_RULES, *NEIGHBOUR_RULES) for reason in rule.reasons}
