"""What makes one feasible node better than another, besides packing, which the kernel scores."""

from stowage.engine.scores.load import Headroom
from stowage.engine.scores.node_affinity import PreferredNodes
from stowage.engine.scores.pod_affinity import PreferredPeers
from stowage.engine.scores.resources import Leanings
from stowage.engine.scores.scarcity import Scarcity
from stowage.engine.scores.score import Score
from stowage.engine.scores.taints import SoftTaints
from stowage.engine.scores.topology_spread import PreferredSpread

PREFERENCES: tuple[Score, ...] = (
    PreferredNodes(),
    PreferredPeers(),
    PreferredSpread(),
    SoftTaints(),
    Headroom(),
    Leanings(),
    Scarcity(),
)
