"""Finds what a request repeats of an earlier one. An agent sends its history and its tools again on every turn."""

from collections.abc import Callable
from typing import NamedTuple

SHORTEST_PREFIX = 2048  # bytes; finding a shorter one costs more than it saves

_MOST_KEPT = 128  # conversations that go on at once
_MOST_KEPT_BYTES = 1 << 25
_PROBE_BYTES = 64
_REPLACED_SHARE = 0.9  # a text that repeats this much of an earlier one takes its place
_MOST_REPEATS = 16  # in one text, since the search for each may pass over all of the earlier one


class Repeat(NamedTuple):
    """Bytes of a text that an earlier one has too."""

    start: int
    earlier_start: int
    size: int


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
            if (
                size < len(earlier)
                and text[probe] == earlier[probe]
                and text.startswith(memoryview(earlier)[: size + 1])
            ):
                size = common_prefix_size(text, earlier)
                best = Prefix(size, slot, earlier, value)
        return best

    def latest(self) -> Prefix[Value] | None:
        """Return the text that was kept last, as a prefix of no length."""
        return next((Prefix(0, slot, *kept) for slot, kept in reversed(self._kept.items())), None)

    def keep(self, text: bytes, value: Value, prefix: Prefix[Value] | None) -> int | None:
        """Keep a text, given what it repeats, and return its slot: the lowest number that no other text has."""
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


def repeats(text: bytes, earlier: bytes, *, in_order: bool = True) -> list[Repeat]:
    """Return the common start and end of two texts, and between them the long runs that both have.

    With `in_order`, those come in the same order in both. Without, one run of `earlier` can be found several times.
    """
    found = [Repeat(0, 0, at := common_prefix_size(text, earlier))]
    tail = _size_before(text, len(text), earlier, len(earlier), min(len(text), len(earlier)) - at)
    end = len(text) - tail
    earlier_at, earlier_end = (at, len(earlier) - tail) if in_order else (0, len(earlier))
    gap, longest_step = _PROBE_BYTES, len(text) if in_order else max(len(text) // _MOST_REPEATS, SHORTEST_PREFIX)
    while min(end - at - gap, earlier_end - earlier_at) > SHORTEST_PREFIX and len(found) < _MOST_REPEATS:
        probe = at + gap
        gap += min(3 * gap, longest_step)  # an edit has ended somewhere, and the probe need only land in the next run
        if (place := earlier.find(text[probe : probe + _PROBE_BYTES], earlier_at, earlier_end)) < 0:
            continue
        before = _size_before(text, probe, earlier, place, min(probe - at, place - earlier_at))
        after = _size_after(text, probe, earlier, place, min(end - probe, earlier_end - place))
        if before + after >= SHORTEST_PREFIX:
            found.append(Repeat(probe - before, place - before, before + after))
            at, earlier_at, gap = probe + after, place + after if in_order else 0, _PROBE_BYTES
    return [repeat for repeat in (*found, Repeat(end, len(earlier) - tail, tail)) if repeat.size]


def common_prefix_size(one: bytes, other: bytes) -> int:
    return _size_after(one, 0, other, 0, min(len(one), len(other)))


def _size_after(one: bytes, start: int, other: bytes, other_start: int, most: int) -> int:
    view = memoryview(other)[other_start:]  # `startswith` then compares in place, at memory speed
    return _longest(most, lambda low, high: one.startswith(view[low:high], start + low))


def _size_before(one: bytes, end: int, other: bytes, other_end: int, most: int) -> int:
    view = memoryview(other)
    return _longest(most, lambda low, high: one.endswith(view[other_end - high : other_end - low], 0, end - low))


def _longest(most: int, agrees_between: Callable[[int, int], bool]) -> int:
    """Return the length up to which two texts agree, by bisection. No byte that agrees is compared twice."""
    low, high = 0, most
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if agrees_between(low, middle) else (low, middle - 1)
    return low
