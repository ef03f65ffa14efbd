"""What every node has and has left, as NumPy columns that are updated in place."""

import copy
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, Self, TypeVar, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

from stowage.engine.devices.published import is_plain
from stowage.engine.kernel import arrays
from stowage.model.dra import DeviceKind
from stowage.model.node import CPU, MEMORY, PODS, Device, Node
from stowage.model.pod import Pod

Array = TypeVar("Array", bound=NDArray[Any])

# One column, always 0, stands for every resource that no node has offered. Pods can name any number of those.
_ABSENT = "(absent)"


class CardLoad(NamedTuple):
    """What one pod holds of the card at a position on its node."""

    position: int
    memory: int
    cores: int
    users: int


def padded(array: Array, *shape: int) -> Array:
    """A copy with zeros added at the end of its leading axes."""
    grown = np.zeros_like(array, shape=(*shape, *array.shape[len(shape) :]))
    grown[tuple(map(slice, array.shape))] = array
    return cast("Array", grown)


class Ledger:
    """A row for each node, and some spare rows. A row's stamp changes whenever the row does, which caches rely on."""

    def __init__(self) -> None:
        self.rows: dict[str, int] = {}
        self.node_at: list[Node | None] = []
        self.columns = {CPU: arrays.CPU, MEMORY: arrays.MEMORY, PODS: arrays.PODS, _ABSENT: 3}
        # Cards that differ only in their identity are of one kind, which is judged once for all of them.
        self.kinds: dict[Device, int] = {}
        # The kinds of the published devices that are no node's cards, such as adapters. The kernel never sees them.
        self.other_kinds: set[DeviceKind] = set()
        # It grows with the kinds of device and of resource, and so outdates every translation of a demand.
        self.known_kinds = 0
        # It changes with whatever a claim's fit depends on besides the node's own row.
        self.claim_stamp = 0
        self.nodes: arrays.Records = np.zeros(0, arrays.NODE)
        self.cards: arrays.Records = np.zeros((0, 1), arrays.CARD)
        self.allocatable: arrays.Integers = np.zeros((0, len(self.columns)), np.int64)
        self.free: arrays.Integers = self.allocatable.copy()
        self._unused_rows: list[int] = []
        self._names: list[str] = []
        self._last_stamp = 0
        self._derived: dict[Hashable, Any] = {}
        self._derived_at = 0
        self._take_views()

    def __len__(self) -> int:
        return len(self.node_at)

    def __getitem__(self, row: int) -> Node:
        node = self.node_at[row]
        assert node is not None
        return node

    def cards_of(self, row: int) -> arrays.Records:
        return self.cards[row, : len(self[row].devices)]

    def has_card(self) -> arrays.Mask:
        """Which cells of `cards` hold a card. The rest only pad the rows to one length."""
        return np.asarray(np.arange(self.cards.shape[1]) < self.nodes["cards"][:, None])

    def is_sliced(self, row: int) -> bool:
        return bool(self._sliced[row])

    def derived(self, key: Hashable, compute: Callable[[], Array]) -> Array:
        """An array that is kept until any row changes. Callers must not write to it."""
        if self._derived_at != self._last_stamp:
            self._derived, self._derived_at = {}, self._last_stamp
        if key not in self._derived:
            self._derived[key] = compute()
        return cast("Array", self._derived[key])

    def column(self, resource: str) -> int:
        return self.columns.get(resource, self.columns[_ABSENT])

    def write(self, node: Node) -> int:
        """Write a node, with no pods, to its existing row or to a new one."""
        row = self.rows.get(node.name)
        if row is None:
            row = self._open_row(node.name)
        columns = [self.columns.setdefault(resource, len(self.columns)) for resource in node.allocatable]
        if len(node.devices) > self.cards.shape[1] or len(self.columns) > self.free.shape[1]:
            self._resize(len(self), max(len(node.devices), self.cards.shape[1]))
        self._clear(row)
        for column, amount in zip(columns, node.allocatable.values(), strict=True):
            self._allocatable[row, column] = self._free[row, column] = amount
        for position, device in enumerate(node.devices):
            kind = self.kinds.setdefault(_kind_of(device), len(self.kinds))
            self.cards[row, position] = (kind, device.memory_mib, device.cores, device.shares, 0, 0, 0)
        self.known_kinds = len(self.kinds) + len(self.other_kinds) + len(self.columns)
        stamp, rank = self._last_stamp, bisect_left(self._names, node.name)
        cards, cpu = len(node.devices), node.allocatable.get(CPU, 0)
        removable = node.group is not None and not node.keep_because
        sliced = any(device.is_divided for device in node.devices)
        needs_allocator = sliced or _needs_allocator(node)
        self.nodes[row] = stamp, rank, cards, cpu, node.awaits_cards, removable, 0, sliced, needs_allocator
        self.node_at[row] = node
        return row

    def erase(self, name: str) -> int:
        row = self.rows.pop(name)
        rank = bisect_left(self._names, name)
        del self._names[rank]
        self._ranks -= self._ranks > rank
        self._clear(row)
        self._unused_rows.append(row)
        return row

    def charge(self, row: int, pod: Pod, loads: tuple[CardLoad, ...], sign: int) -> None:
        """Take what a pod uses from a node or, with a sign of -1, give it back."""
        offered = self[row].allocatable
        for resource, amount in pod.shape.demand.resources:
            if resource in offered:
                self._free[row, self.columns[resource]] -= sign * amount
        self._free[row, arrays.PODS] -= sign
        for position, memory, cores, users in loads:
            self._used_memory[row, position] += sign * memory
            self._used_cores[row, position] += sign * cores
            self._users[row, position] += sign * users
        if not pod.daemon:
            self._occupants[row] += sign
        self.stamp(row)

    def set_card_load(self, row: int, load: CardLoad) -> None:
        at = row, load.position
        self._used_memory[at], self._used_cores[at], self._users[at] = load[1:]
        self.stamp(row)

    def note_other_devices(self, kinds: Iterable[DeviceKind]) -> None:
        if new := set(kinds) - self.other_kinds:
            self.other_kinds |= new
            self.known_kinds += len(new)
            self.outdate_claim_fits()

    def outdate_claim_fits(self) -> None:
        self.claim_stamp += 1

    def fork(self) -> Self:
        twin = copy.copy(self)
        vars(twin).update({name: it.copy() for name, it in vars(self).items() if hasattr(it, "copy")})
        twin._take_views()
        return twin

    def stamp(self, row: int) -> None:
        self._last_stamp += 1
        self._stamps[row] = self._last_stamp

    def _clear(self, row: int) -> None:
        self.node_at[row] = None
        for table in self._as_integers:
            table[row] = 0
        self.stamp(row)

    def _open_row(self, name: str) -> int:
        if not self._unused_rows:
            size = len(self) + len(self) // 8 + 8
            self._unused_rows = list(range(size - 1, len(self) - 1, -1))
            self._resize(size, self.cards.shape[1])
        rank = bisect_left(self._names, name)
        self._names.insert(rank, name)
        self._ranks += self._ranks >= rank
        self.rows[name] = self._unused_rows.pop()
        return self.rows[name]

    def _resize(self, rows: int, cards: int) -> None:
        self.node_at += [None] * (rows - len(self))
        self.nodes = padded(self.nodes, rows)
        self.cards = padded(self.cards, rows, cards)
        self.allocatable = padded(self.allocatable, rows, len(self.columns))
        self.free = padded(self.free, rows, len(self.columns))
        self._take_views()

    def _take_views(self) -> None:
        self.tables = arrays.Tables(self.nodes, self.free, self.cards)
        # A row of records is cleared far quicker as plain integers.
        self._as_integers = self.allocatable, self.free, self.cards.view(np.int64), self.nodes[:, None].view(np.int64)
        self._ranks: arrays.Integers = self.nodes["rank"]
        # One cell is read and written several times quicker through a memoryview than through NumPy.
        self._allocatable, self._free = self.allocatable.data, self.free.data
        self._stamps, self._occupants, self._sliced = (self.nodes[it].data for it in ("stamp", "occupants", "sliced"))
        self._used_memory, self._used_cores = self.cards["used_memory"].data, self.cards["used_cores"].data
        self._users = self.cards["users"].data


def _kind_of(device: Device) -> Device:
    return msgspec.structs.replace(device, id="", numa=0, links=(), index=0, serial="", alias="")


def _needs_allocator(node: Node) -> bool:
    strict = node.topology and (node.topology.alignment or node.topology.threading or node.topology.partitions_only)
    return bool(strict) or any(card.grain_mib > 1 or not all(map(is_plain, card.published)) for card in node.devices)
