"""Searching only the new part of a request. An agent sends its whole history, and its tools, again on every turn."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from tapdiff.tap.prefixes import common_prefix_size, common_suffix_size
from tapdiff.tap.redact.strings import Found, Search, search_body, search_json

_MOST_BODIES = 8  # that are kept: one for each conversation that is going on
_SMALLEST_BODY = 4 << 10  # a smaller one is searched faster than it is compared
_LARGEST_BODY = 16 << 20  # which bounds the memory
# Messages and tools have these members. Nothing that a search finds spans the start of one.
_MEMBERS = (b'"role":', b'"type":', b'"name":')

type Finder = Callable[[bytes], Iterable[Found]]  # in JSON, or in a part of it that lies between two members


class _Overlap(NamedTuple):
    """What a body shares with an earlier one."""

    head: int  # bytes at the start
    tail: int  # bytes at the end
    earlier_size: int
    earlier_found: dict[object, list[Found]]


@dataclass(eq=False)
class Body:
    """A body, and what each search has found in it."""

    data: bytes
    overlap: _Overlap | None = None
    found: dict[object, list[Found]] = field(default_factory=dict)

    def search(self, search: Search) -> list[Found]:
        find = search_json if self.overlap else search_body
        return self._find(search, lambda part: find(part, search))

    def find(self, finder: Finder) -> list[Found]:
        return self._find(finder, finder)

    def _find(self, key: object, finder: Finder) -> list[Found]:
        if key not in self.found:
            self.found[key] = self._find_in_new_part(key, finder)
        return self.found[key]

    def _find_in_new_part(self, key: object, finder: Finder) -> list[Found]:
        if not self.overlap or key not in self.overlap.earlier_found:
            return list(finder(self.data))
        head, tail, earlier_size, earlier_found = self.overlap
        size = len(self.data)
        return [
            *(one for one in earlier_found[key] if one.start < head),
            *(one.moved(head) for one in finder(self.data[head : size - tail])),
            *(one.moved(size - earlier_size) for one in earlier_found[key] if one.start >= earlier_size - tail),
        ]


class RecentRequests:
    def __init__(self) -> None:
        self._bodies: list[Body] = []  # the latest comes last

    def add(self, data: bytes) -> Body:
        """Return the body, set to reuse what was found in the recent one that begins most like it."""
        if not (_SMALLEST_BODY <= len(data) <= _LARGEST_BODY and data.startswith(b"{")):
            return Body(data)
        body = Body(data)
        if self._bodies:
            heads = {one: common_prefix_size(data, one.data) for one in reversed(self._bodies)}
            earlier = max(heads, key=heads.__getitem__)
            body.overlap = overlap = _overlap(data, earlier, heads[earlier])
            if len(earlier.data) - overlap.head - overlap.tail < _SMALLEST_BODY:  # the new body holds all its use
                self._bodies.remove(earlier)
        self._bodies = [*self._bodies, body][-_MOST_BODIES:]
        return body


def _overlap(data: bytes, earlier: Body, common_head: int) -> _Overlap:
    size = len(data)
    common_tail = common_suffix_size(data, earlier.data, min(size, len(earlier.data)) - common_head)
    head, tail_start = 0, size
    for member in _MEMBERS:
        if _starts_member(data, at := data.rfind(member, head, common_head)):
            head = at
        if _starts_member(data, at := data.find(member, size - common_tail + 1, tail_start)):
            tail_start = at
    return _Overlap(head, size - tail_start, len(earlier.data), earlier.found)


def _starts_member(data: bytes, at: int) -> bool:
    return at > 0 and data[at - 1] != ord("\\")
