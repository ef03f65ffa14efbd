"""What a burst of pods must cost at least, and what first fit pays for it. Nothing here comes from Stowage."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import highspy
import numpy as np

_SHARES = 10
_CLOSE_ENOUGH = 1.0001


class Need(NamedTuple):
    cards: int
    # None for whole cards.
    card_mib: int | None
    cores: int
    cpu: int
    memory_gib: int


@dataclass
class Room:
    card_mib: int
    # The memory, cores and shares that each card has left.
    cards: list[tuple[int, int, int]]
    cpu: int
    memory_gib: int

    def take(self, need: Need) -> list[int]:
        """The first cards that fit, if enough do."""
        mib = need.card_mib or self.card_mib
        fitting = [
            index
            for index, (memory, cores, shares) in enumerate(self.cards)
            if memory >= mib and cores >= max(need.cores, 1) and shares
        ][: need.cards]
        if len(fitting) < need.cards or need.cpu > self.cpu or need.memory_gib > self.memory_gib:
            return []
        self.cpu, self.memory_gib = self.cpu - need.cpu, self.memory_gib - need.memory_gib
        for index in fitting:
            memory, cores, shares = self.cards[index]
            self.cards[index] = memory - mib, cores - need.cores, shares - 1
        return fitting


class Machine(NamedTuple):
    name: str
    cards: int
    card_mib: int
    cpu: int
    memory_gib: int
    price: float

    def empty(self) -> Room:
        return Room(self.card_mib, [(self.card_mib, 100, _SHARES)] * self.cards, self.cpu, self.memory_gib)


def first_fit_cost(machines: Sequence[Machine], demand: Mapping[Need, int]) -> float:
    """One group at a time takes all the pods that it can, largest first. Every order of the groups is tried."""

    @cache
    def cheapest(needs: frozenset[Need]) -> float:
        costs = []
        for machine in machines:
            if served := {need for need in needs if machine.empty().take(need)}:
                nodes: list[Room] = []
                for need in sorted(served, key=lambda need: (need.cards, need.card_mib or 1e9, need[2:]), reverse=True):
                    for _ in range(demand[need]):
                        if not any(node.take(need) for node in nodes):
                            nodes.append(machine.empty())
                            nodes[-1].take(need)
                costs.append(len(nodes) * machine.price + cheapest(needs - served))
        return min(costs, default=0)

    return cheapest(frozenset(demand))


def lower_bound(machines: Sequence[Machine], demand: Mapping[Need, int]) -> float:
    """The linear programme over every way to pack a node, by column generation with exact pricing.

    The result is Farley's bound, which holds however close that came: if no node can hold pods worth more than
    `r` times its price, then no purchase costs less than the worth of all the pods divided by `r`.
    """
    needs, counts, master = list(demand), np.array(list(demand.values())), _solver()
    for row, pods in enumerate(counts):
        master.addRow(pods, highspy.kHighsInf, 0, [], [])
        master.addCol(max(machine.price for machine in machines), 0, highspy.kHighsInf, 1, [row], [1])
    packers = [_Packer(machine, needs) for machine in machines]
    while True:
        master.run()
        values, columns, ratio = np.maximum(master.getSolution().row_dual, 0), master.getNumCol(), 1.0
        for machine, packer in zip(machines, packers, strict=True):
            packing, most = packer.best(values)
            ratio = max(ratio, most / machine.price)
            if packing @ values > machine.price * _CLOSE_ENOUGH:
                master.addCol(machine.price, 0, highspy.kHighsInf, len(needs), np.arange(len(needs)), packing)
        if master.getNumCol() == columns:
            return float(values @ counts / ratio)


class _Packer:
    """Lists every lot: a pod of whole cards, or a set of pods that can share one. A node is a knapsack of lots."""

    def __init__(self, machine: Machine, needs: Sequence[Need]) -> None:
        self._room = machine.cards, machine.cpu, machine.memory_gib
        one = np.eye(len(needs), dtype=np.int16)
        room = np.array([[machine.card_mib, 100, _SHARES, machine.cpu, machine.memory_gib]])
        sets = np.zeros((1, len(needs)), np.int16)
        for index, need in enumerate(needs):
            if need.card_mib:
                size = np.array([need.card_mib, need.cores, 1, need.cpu, need.memory_gib])
                fitting = [(room >= copies * size).all(axis=1) for copies in range(_SHARES + 1)]
                sets = np.vstack([sets[rows] + copies * one[index] for copies, rows in enumerate(fitting)])
                room = np.vstack([room[rows] - copies * size for copies, rows in enumerate(fitting)])
        whole = [index for index, need in enumerate(needs) if not need.card_mib]
        self._lots = np.vstack([sets, one[whole]])
        cards = [1] * len(sets) + [needs[index].cards for index in whole]
        sizes = np.column_stack([cards, self._lots @ [(need.cpu, need.memory_gib) for need in needs]])
        self._sizes, size_of = np.unique(sizes, axis=0, return_inverse=True)
        self._of_size = [np.flatnonzero(size_of == index) for index in range(len(self._sizes))]

    def best(self, values: np.ndarray) -> tuple[np.ndarray, float]:
        """The counts of the most valuable packing, and a value that no packing exceeds."""
        worth = self._lots @ values
        lots = [alike[worth[alike].argmax()] for alike in self._of_size]
        model = _solver()
        for most in self._room:
            model.addRow(0, most, 0, [], [])
        for column, (lot, size) in enumerate(zip(lots, self._sizes, strict=True)):
            model.addCol(-worth[lot], 0, self._room[0], 3, [0, 1, 2], size)
            model.changeColIntegrality(column, highspy.HighsVarType.kInteger)
        model.run()
        return np.round(model.getSolution().col_value) @ self._lots[lots], -model.getInfo().mip_dual_bound


def _solver() -> highspy.Highs:
    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("threads", 1)
    return solver
