"""Reads a request without parsing the history that an earlier request held.

The repeated entries are cut out of the JSON text. The adapter reads what is left, and the earlier request's items
are put back in. Where anything is unusual, the request is read whole.
"""

import re
import secrets
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cache, cached_property

import msgspec
from msgspec.structs import replace

from tapdiff.tap.model import Item, Request, Tool
from tapdiff.tap.prefixes import SHORTEST_PREFIX, RecentTexts
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import Adapter

_PLACEHOLDER = secrets.token_hex(8)  # a string that no request holds
_QUOTED_PLACEHOLDER = f'"{_PLACEHOLDER}"'.encode()

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_entries = msgspec.json.Decoder(list[msgspec.Raw]).decode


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
        opening = b"{%s:[%s" % (_QUOTED_PLACEHOLDER, b"0" if ends else b"")
        try:
            fields = _decode_fields(opening + self._text[at:])
        except (ValueError, RecursionError):
            return ends
        if self._key in fields:  # it comes twice, and the later one counts
            return []
        for entry in _decode_entries(fields[_PLACEHOLDER])[1 if ends else 0 :]:
            at = self._text.index(memoryview(entry)[:1], at) + len(entry)
            ends.append(at)
        return ends

    def entries_within(self, size: int) -> int:
        """Return how many entries the text's first bytes hold. An equal history still has its last one read."""
        count = bisect_right(self.ends, size)
        return count - 1 if self.ends and size > self.ends[-1] else count

    def completing(self, rest: Request, count: int) -> Request:
        """Return a request whose first entries were left out, with the items and tools of those entries."""
        items, tools = self._request.items, self._request.tools
        start, own_start = _system_fields(items), _system_fields(rest.items)
        end = bisect_left(items, count, start, key=_entry_number)
        rest = replace(rest, items=rest.items[:own_start] + items[start:end] + rest.items[own_start:])
        if tools and tools[-1].in_history:
            repeated = [tool for tool in tools if tool.in_history and _entry_number(tool) < count]
            listed = sum(not tool.in_history for tool in rest.tools)
            rest = replace(rest, tools=(*rest.tools[:listed], *repeated, *rest.tools[listed:]))
        return rest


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
        prefix = self._recent.longest_prefix(text)
        ends = prefix.value.ends[: prefix.value.entries_within(prefix.size)] if prefix else []
        if prefix and ends and (body := self._parse_rest(data[: opening.end()], len(ends), text[ends[-1] :])):
            request = prefix.value.completing(self._adapter.read_request(body, url), len(ends))
        else:
            body, ends = wire.mapping(wire.parse(data)), []
            if type(body.get(self._key)) is not list:
                return None
            request = self._adapter.read_request(body, url)
        self._recent.keep(text, _Earlier(self._key, text, request, ends), prefix)
        return body, request

    def _parse_rest(self, before: bytes, count: int, after: bytes) -> wire.Object | None:
        body = wire.mapping(wire.parse(before + _QUOTED_PLACEHOLDER + after))
        entries = wire.sequence(body.get(self._key))
        if len(entries) < 2 or entries[0] != _PLACEHOLDER:  # nothing is new, or another list has the history's name
            return None
        entries[0] = wire.Omitted(count)
        return body


request_reader = cache(RequestReader)


def _system_fields(items: Sequence[Item]) -> int:
    """Return how many items come before those of the history."""
    return int(bool(items) and items[0].outside_history)


def _entry_number(value: Item | Tool) -> int:
    return int(value.path.partition("[")[2].partition("]")[0])
