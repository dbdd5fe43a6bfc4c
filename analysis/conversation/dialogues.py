"""Digests of the dialogue in each request, with work only for the items that no earlier request held."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import filterfalse

from tapdiff.analysis.conversation.canonical import canonical
from tapdiff.tap.model import Item

_SHORTEST_REMEMBERED = 16  # items; a shorter dialogue is digested faster than it is looked up


@dataclass(slots=True)
class _Dialogue:
    items: list[Item]
    digests: list[int]  # of each prefix, from the empty one on


class Dialogues:
    """Remembers the latest dialogue of each conversation."""

    def __init__(self) -> None:
        self._ordinary: set[Item] = set()
        self._places: dict[Item, _Dialogue] = {}  # the dialogue that each item was last added to

    def notable(self, items: Sequence[Item]) -> list[Item]:
        """Return the items that bear on linking: system messages, opaque items and those of unknown kinds."""
        if len(items) < _SHORTEST_REMEMBERED:
            return list(filter(_is_notable, items))
        unknown = list(filterfalse(self._ordinary.__contains__, items))
        self._ordinary.update(filterfalse(_is_notable, unknown))
        return list(filter(_is_notable, unknown))

    def digests(self, start: int, items: list[Item]) -> list[int]:
        """Return the `prefix_digests` of the items, in a list that the next call may change."""
        if len(items) < _SHORTEST_REMEMBERED:
            return prefix_digests(start, items)
        dialogue, repeated = self._continued(start, items)
        dialogue.items = items
        dialogue.digests[repeated:] = prefix_digests(dialogue.digests[repeated], items[repeated:])
        self._places.update(dict.fromkeys(items[repeated:], dialogue))
        return dialogue.digests

    def _continued(self, start: int, items: list[Item]) -> tuple[_Dialogue, int]:
        """Return the earlier dialogue that these items begin as, and how many of them it holds."""
        for count in range(len(items), 0, -1):
            if earlier := self._places.get(items[count - 1]):
                if earlier.digests[0] == start and earlier.items[:count] == items[:count]:
                    return earlier, count
                break
        return _Dialogue([], [start]), 0


def _is_notable(item: Item) -> bool:
    return item.is_instruction or item.kind == "other" or is_opaque(item)


def is_opaque(item: Item) -> bool:
    """Return whether only the server knows an item's content."""
    return item.kind == "reference" or item.wire_type == "compaction"


def prefix_digests(start: int, items: Iterable[Item]) -> list[int]:
    """Return a digest of each prefix of the dialogue, from the empty one on."""
    found = [start]
    for item in items:
        content = canonical(item)
        found.append(hash((found[-1], content)) if content else found[-1])
    return found
