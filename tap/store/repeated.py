"""Storing a body without what an earlier one in its segment holds. zstd would find that too, but ten times slower.

A request repeats the history and the tools of the last one. A Responses stream echoes the instructions and the tools
in three of its events.
"""

from itertools import batched
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from tapdiff.tap.exchange import Exchange
from tapdiff.tap.prefixes import SHORTEST_PREFIX, RecentTexts, Repeat, repeats

type BodyField = Literal["request_body", "response_body"]

REPEATED_WEIGHT = 1 / 32  # of a repeated byte in a segment's size: it takes no room, but some time to read
_MOVED_WEIGHT = 1 / 4  # of one between two edits: its message may have a new path, and is then held in memory again
_ECHOED_WEIGHT = 1 / 8  # of one in a response, which is parsed again
_LONG_EVENT = 4 * SHORTEST_PREFIX


class Repeats(Struct, tag="repeats", omit_defaults=True):
    """Precedes an exchange with a long body."""

    slot: int  # where a reader keeps the whole body, for later ones
    earlier_slot: int = 0
    omitted: list[Repeat] = []  # what the body has in common with the one in `earlier_slot`
    body: BodyField = "request_body"


class BodyCutter:
    """Cuts the repeats out of a segment's requests, or out of its responses."""

    def __init__(self, field: BodyField) -> None:
        self._field = field
        self._recent = RecentTexts[None]()

    def cut(self, exchange: Exchange) -> tuple[list[Repeats], Exchange, float]:
        """Return the mark if one is needed, the exchange to store, and the weight of what was left out."""
        body: bytes = getattr(exchange, self._field)
        is_request = self._field == "request_body"
        if not (len(body) > SHORTEST_PREFIX if is_request else _may_echo(body)):
            return [], exchange, 0
        base = self._recent.longest_prefix(body) or self._recent.latest()
        omitted = repeats(body, base.earlier, in_order=is_request) if base else []
        size = sum(repeat.size for repeat in omitted)
        # Only the last response is sought in, so it takes the place of the one before.
        slot = self._recent.keep(body, None, base and base._replace(size=size if is_request else len(base.earlier)))
        assert slot is not None  # the body is long enough
        edges = [0, *(edge for start, _, size in omitted for edge in (start, start + size)), len(body)]
        rest = b"".join([body[start:end] for start, end in batched(edges, 2)])
        mark = Repeats(slot, base.slot if base else 0, omitted, self._field)
        weight = _request_weight(omitted, len(body)) if is_request else size * _ECHOED_WEIGHT
        return [mark], replace(exchange, **{self._field: rest}), weight


def _request_weight(omitted: list[Repeat], end: int) -> float:
    return sum(size * (_MOVED_WEIGHT if 0 < start < end - size else REPEATED_WEIGHT) for start, _, size in omitted)


def _may_echo(response: bytes) -> bool:
    """Return whether the first or the last event is long. A response that is no stream counts as one event."""
    ends = response[:_LONG_EVENT], response[-_LONG_EVENT:].rstrip()
    return len(response) > _LONG_EVENT and any(b"\n\n" not in end for end in ends)


class BodyRestorer:
    def __init__(self) -> None:
        self._bodies: dict[tuple[BodyField, int], bytes] = {}  # by slot

    def restored(self, exchange: Exchange, mark: Repeats) -> Exchange:
        """Return a copy with the whole body, so that a block of records does not hold every body."""
        rest = memoryview(getattr(exchange, mark.body))
        earlier = memoryview(self._bodies.get((mark.body, mark.earlier_slot), b""))
        parts, at = [], 0
        for start, earlier_start, size in mark.omitted:
            parts += [rest[: start - at], earlier[earlier_start : earlier_start + size]]
            rest, at = rest[start - at :], start + size
        body = self._bodies[mark.body, mark.slot] = b"".join([*parts, rest])
        return replace(exchange, **{mark.body: body})
