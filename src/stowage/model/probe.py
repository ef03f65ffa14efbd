"""A pod of which copies are counted."""

from stowage.model.dra import DeviceClaim
from stowage.model.pod import Pod
from stowage.model.value import Value


class Variant(Value, frozen=True):
    """A pod, and the devices that each copy of it claims. It is only for nodes that offer none of `instead_of`."""

    pod: Pod
    claims: tuple[DeviceClaim, ...] = ()
    instead_of: tuple[str, ...] = ()


# A pod that asks for an extended resource gets it from a device plugin on some nodes, and by a claim on others.
Variants = tuple[Variant, ...]
