"""Orders work into levels and groups. Fusion and scheduling are both this problem."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

Item = TypeVar("Item", bound=Hashable)
Edges = Mapping[Item, Sequence[tuple[Item, bool]]]
"""For each item, those that must precede it, and whether each may share its level."""


def earliest_levels(edges: Edges[Item], floors: Mapping[Item, int]) -> dict[Item, int]:
    """Return the lowest level for each item, at least its floor. `edges` is in dependency order."""
    levels: dict[Item, int] = {}
    for item, sources in edges.items():
        after = [levels[source] + (not joinable) for source, joinable in sources]
        levels[item] = max(floors.get(item, 0), *after, 0)
    return levels


def delay_to_join(
    edges: Edges[Item], levels: dict[Item, int], ceilings: Mapping[Item, int]
) -> None:
    """Move each item up to a successor that it can join, unless another needs it sooner."""
    limits = {item: (ceiling, True) for item, ceiling in ceilings.items()}
    for item in reversed(list(edges)):
        limit, apart = limits.get(item, (0, True))
        if not apart:
            levels[item] = limit
        for source, joinable in edges[item]:
            new = levels[item] - (not joinable), not joinable
            limits[source] = min(limits.get(source, new), new)


def join(edges: Edges[Item], levels: Mapping[Item, int]) -> list[list[Item]]:
    """Return the connected groups within each level, by level, each in dependency order."""
    leaders = {item: item for item in edges}

    def leader(item: Item) -> Item:
        while leaders[item] is not item:
            leaders[item] = leaders[leaders[item]]
            item = leaders[item]
        return item

    for item, sources in edges.items():
        for source, _ in sources:
            if levels[source] == levels[item]:
                leaders[leader(source)] = leader(item)
    groups = defaultdict(list)
    for item in edges:
        groups[leader(item)].append(item)
    return sorted(groups.values(), key=lambda group: levels[group[0]])
