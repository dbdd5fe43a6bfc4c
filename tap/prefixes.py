"""Finds the earlier request that a request continues. An agent sends its whole history again on every turn."""

from collections.abc import Callable
from typing import NamedTuple

SHORTEST_PREFIX = 2048  # bytes; finding a shorter one costs more than it saves

_MOST_KEPT = 128  # conversations that go on at once
_MOST_KEPT_BYTES = 1 << 25
_PROBE_BYTES = 64
_REPLACED_SHARE = 0.9  # a text that repeats this much of an earlier one takes its place


class Prefix[Value](NamedTuple):
    """The start that a text shares with an earlier one."""

    size: int
    slot: int
    earlier: bytes
    value: Value  # what was kept with `earlier`


class RecentTexts[Value]:
    """The latest text of each of several conversations, each with a value, in a bounded amount of memory."""

    def __init__(self) -> None:
        self._kept: dict[int, tuple[bytes, Value]] = {}  # by slot, the oldest first

    def longest_prefix(self, text: bytes) -> Prefix[Value] | None:
        if len(text) <= SHORTEST_PREFIX:
            return None
        best, size = None, SHORTEST_PREFIX
        for slot, (earlier, value) in reversed(self._kept.copy().items()):  # a copy, as threads may share this
            # A longer prefix includes these bytes, and most other conversations differ in them.
            probe = slice(size - _PROBE_BYTES, size + 1)
            if text[probe] == earlier[probe] and (shared := common_prefix_size(text, earlier)) > size:
                best, size = Prefix(shared, slot, earlier, value), shared
        return best

    def latest(self) -> Prefix[Value] | None:
        """Return the text that was kept last, as a prefix of no length."""
        return next((Prefix(0, slot, *kept) for slot, kept in reversed(self._kept.items())), None)

    def keep(self, text: bytes, value: Value, prefix: Prefix[Value] | None) -> int | None:
        """Keep a text, given its `longest_prefix`, and return its slot: the lowest number that no other text has."""
        if len(text) <= SHORTEST_PREFIX:
            return None
        kept = self._kept.copy()
        if prefix and prefix.size >= len(prefix.earlier) * _REPLACED_SHARE:
            kept.pop(prefix.slot, None)
        size = len(text) + sum([len(earlier) for earlier, _ in kept.values()])
        while kept and (size > _MOST_KEPT_BYTES or len(kept) >= _MOST_KEPT):
            size -= len(kept.pop(next(iter(kept)))[0])
        slot = min(set(range(len(kept) + 1)).difference(kept))
        self._kept = kept | {slot: (text, value)}
        return slot


def common_prefix_size(one: bytes, other: bytes) -> int:
    view = memoryview(other)  # `startswith` then compares in place, at memory speed
    return _longest(min(len(one), len(other)), lambda low, high: one.startswith(view[low:high], low))


def common_suffix_size(one: bytes, other: bytes, most: int) -> int:
    view, size = memoryview(other), len(other)
    return _longest(most, lambda low, high: one.endswith(view[size - high : size - low], 0, len(one) - low))


def _longest(most: int, agrees_between: Callable[[int, int], bool]) -> int:
    """Return the length up to which two texts agree, by bisection. No byte that agrees is compared twice."""
    low, high = 0, most
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if agrees_between(low, middle) else (low, middle - 1)
    return low
