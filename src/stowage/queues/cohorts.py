"""Kueue's borrowing and lending, for one resource of one flavor, over a tree of cohorts whose leaves are queues."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Generic, NamedTuple, TypeVar

Member = TypeVar("Member", bound=Hashable)


class Account(NamedTuple):
    """A limit of None is no limit. Only a queue has used anything itself."""

    nominal: int = 0
    borrowing_limit: int | None = None
    lending_limit: int | None = None
    used: int = 0


def ancestry(member: Member, parents: Mapping[Member, Member]) -> list[Member] | None:
    """The member and all above it, or None if that never ends."""
    line = {member: None}
    while member in parents:
        if (member := parents[member]) in line:
            return None
        line[member] = None
    return list(line)


class Tree(Generic[Member]):
    """All that share a root with the first member of a `line` from `ancestry`."""

    def __init__(self, line: list[Member], parents: Mapping[Member, Member]) -> None:
        self._line, self._parents = line, parents
        children = defaultdict(list)
        for child, parent in parents.items():
            children[parent].append(child)
        self.members = [line[-1]]
        for member in self.members:
            self.members += children[member]

    def headroom(self, accounts: Mapping[Member, Account]) -> int:
        """What the first member could still take. Figures on the way are negative after a quota has been cut."""
        own = {member: accounts.get(member, Account()) for member in self.members}
        quota = {member: account.nominal for member, account in own.items()}
        used = {member: account.used for member, account in own.items()}
        kept = {}
        for member in reversed(self.members[1:]):
            lending_limit = own[member].lending_limit
            kept[member] = 0 if lending_limit is None else max(quota[member] - lending_limit, 0)
            quota[self._parents[member]] += quota[member] - kept[member]
            used[self._parents[member]] += max(used[member] - kept[member], 0)
        *below, root = self._line
        room = quota[root] - used[root]
        for member in reversed(below):
            if (borrowing_limit := own[member].borrowing_limit) is not None:
                room = min(room, quota[member] + borrowing_limit - max(kept[member], used[member]))
            room += max(kept[member] - used[member], 0)
        return max(room, 0)
