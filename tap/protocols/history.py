"""Reads a request without parsing the history that an earlier request held.

The repeated entries are cut out of the JSON text. The adapter reads what is left, and the earlier request's items
are put back in. Where anything is unusual, the request is read whole.
"""

import re
from bisect import bisect_left, bisect_right
from functools import cache, cached_property
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from tapdiff.tap.model import Item, Request, Tool
from tapdiff.tap.prefixes import SHORTEST_PREFIX, Prefix, RecentTexts, Repeat, repeats
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import Adapter

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_entries = msgspec.json.Decoder(list[msgspec.Raw]).decode
_size = attrgetter("size")


class _Earlier:
    """A request that was read, with its text from the start of the history's first entry."""

    def __init__(self, key: str, text: bytes, request: Request, known_ends: list[int]) -> None:
        self._key, self._text, self._known_ends = key, text, known_ends
        self._request = request

    @cached_property
    def ends(self) -> list[int]:
        """Where each entry ends in the text. They are sought only once another request repeats some."""
        ends = self._known_ends.copy()
        at = ends[-1] if ends else 0
        opening = b"{%s:[%s" % (wire.QUOTED_PLACEHOLDER, b"0" if ends else b"")
        try:
            fields = _decode_fields(opening + self._text[at:])
        except (ValueError, RecursionError):
            return ends
        if self._key in fields:  # it comes twice, and the later one counts
            return []
        for entry in _decode_entries(fields[wire.PLACEHOLDER])[1 if ends else 0 :]:
            at = self._text.index(memoryview(entry)[:1], at) + len(entry)
            ends.append(at)
        return ends

    def entries_in(self, repeat: Repeat) -> range:
        """Return the entries that a repeat of the text holds whole. An equal history still has its last one read."""
        end = repeat.earlier_start + repeat.size
        first = bisect_left(self.ends, repeat.earlier_start) + 1 if repeat.start or repeat.earlier_start else 0
        return range(first, bisect_right(self.ends, end) - bool(self.ends and end > self.ends[-1]))

    def completing(self, rest: Request, entries: range) -> Request:
        """Return a request from which some entries were left out, with the items and tools of those entries."""
        items = _spliced(rest.items, self._request.items, entries)
        return replace(rest, items=items, tools=_spliced(rest.tools, self._request.tools, entries))


class RequestReader:
    """Reads one protocol's model calls."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter, self._key = adapter, adapter.paths.history
        self._opening = re.compile(rf'"{self._key}"\s*:\s*\['.encode())
        self._recent = RecentTexts[_Earlier]()

    def read(self, data: bytes, url: str) -> tuple[wire.Object, Request] | None:
        """Return the body, less any history that was repeated, and the whole request. None for a short history."""
        opening = self._opening.search(data) if len(data) > SHORTEST_PREFIX else None
        if opening is None:
            return None
        text = data[opening.end() :]
        base = self._recent.longest_prefix(text) or self._recent.latest()
        if base:
            earlier = base.value
            for repeat in _long_repeats(text, base):
                entries, shift = earlier.entries_in(repeat), opening.end() + repeat.start - repeat.earlier_start
                if entries and (body := self._parse_rest(data, shift, earlier, entries)):
                    request = earlier.completing(self._adapter.read_request(body, url), entries)
                    ends = [] if entries.start else earlier.ends[: entries.stop]
                    self._recent.keep(text, _Earlier(self._key, text, request, ends), base._replace(size=repeat.size))
                    return body, request
        body = wire.mapping(wire.parse(data))
        if type(body.get(self._key)) is not list:
            return None
        request = self._adapter.read_request(body, url)
        self._recent.keep(text, _Earlier(self._key, text, request, []), base)
        return body, request

    def _parse_rest(self, data: bytes, shift: int, earlier: _Earlier, omitted: range) -> wire.Object | None:
        """Return the body without some entries, which stand `shift` bytes later in it than in the earlier text."""
        before = data[: shift + earlier.ends[omitted.start - 1]] + b"," if omitted.start else data[:shift]
        body = wire.mapping(
            wire.parse(before + wire.QUOTED_PLACEHOLDER + data[shift + earlier.ends[omitted.stop - 1] :])
        )
        entries = wire.sequence(body.get(self._key))
        # Otherwise nothing is new, the entries have moved, or another list has the history's name.
        if len(entries) < omitted.start + 2 or entries.pop(omitted.start) != wire.PLACEHOLDER:
            return None
        entries.insert(0, wire.Omitted(omitted))
        return body


request_reader = cache(RequestReader)


def _long_repeats(text: bytes, base: Prefix[_Earlier]) -> list[Repeat]:
    """Return the parts of a text that are worth leaving out, the longest first."""
    found = {Repeat(0, 0, base.size)}
    if base.size < len(base.earlier) // 2:  # an early message was edited, perhaps to tell the time
        found.add(max(repeats(text, base.earlier), key=_size, default=Repeat(0, 0, 0)))
    return sorted((repeat for repeat in found if repeat.size > SHORTEST_PREFIX), key=_size, reverse=True)


def _spliced[Value: (Item, Tool)](
    own: tuple[Value, ...], earlier: tuple[Value, ...], entries: range
) -> tuple[Value, ...]:
    """Return a request's items or tools, with an earlier one's for the entries that were left out."""
    at = bisect_left(own, entries.start, key=_entry_number)
    start, end = (bisect_left(earlier, number, key=_entry_number) for number in (entries.start, entries.stop))
    return own[:at] + earlier[start:end] + own[at:]


def _entry_number(value: Item | Tool) -> int:
    """Return its place in the history. What is outside the history comes first."""
    if value.outside_history if isinstance(value, Item) else not value.in_history:
        return -1
    return int(value.path.partition("[")[2].partition("]")[0])
