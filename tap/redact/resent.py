"""Searching only the new part of a request. An agent sends its whole history, and its tools, again on every turn."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from tapdiff.tap.prefixes import RecentTexts, Repeat, repeats
from tapdiff.tap.redact.strings import Found, Search, search_body, search_json

_SMALLEST_BODY = 4 << 10  # a smaller one is searched faster than it is compared
_LARGEST_BODY = 16 << 20  # which bounds the memory
# Messages and tools have these members. Nothing that a search finds spans the start of one.
_MEMBERS = (b'"role":', b'"type":', b'"name":')

type Finder = Callable[[bytes], Iterable[Found]]  # in JSON, or in a part of it that lies between two members


class _Overlap(NamedTuple):
    """What a body shares with an earlier one."""

    parts: list[Repeat]  # each begins and ends between two members, or where both bodies do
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
        found, at = [], 0
        for start, earlier_start, size in (*self.overlap.parts, Repeat(len(self.data), 0, 0)):
            if at < start:
                found += [one.moved(at) for one in finder(self.data[at:start])]
            known = (one for one in self.overlap.earlier_found[key] if 0 <= one.start - earlier_start < size)
            found += [one.moved(start - earlier_start) for one in known]
            at = start + size
        return found


class RecentRequests:
    def __init__(self) -> None:
        self._recent = RecentTexts[dict[object, list[Found]]]()

    def add(self, data: bytes) -> Body:
        """Return the body, set to reuse what was found in the recent one that begins most like it."""
        if not (_SMALLEST_BODY <= len(data) <= _LARGEST_BODY and data.startswith(b"{")):
            return Body(data)
        body = Body(data)
        if prefix := self._recent.longest_prefix(data) or self._recent.latest():
            parts = [_whole_members(data, prefix.earlier, repeat) for repeat in repeats(data, prefix.earlier)]
            body.overlap = _Overlap([part for part in parts if part.size > 0], prefix.value)
            prefix = prefix._replace(size=sum(part.size for part in body.overlap.parts))  # the tools may come last
        self._recent.keep(data, body.found, prefix)
        return body


def _whole_members(data: bytes, earlier: bytes, repeat: Repeat) -> Repeat:
    """Return the repeat, less the part of a member at each end. What is left may have no size, or a negative one."""
    low, high, shift = repeat.start, repeat.start + repeat.size, repeat.start - repeat.earlier_start
    start = 0 if low == shift == 0 else high
    end = high if high == len(data) == len(earlier) + shift else low
    for member in _MEMBERS:
        if _starts_member(data, at := data.find(member, low + 1, start)):
            start = at
    for reach in (_SMALLEST_BODY, repeat.size):  # a member that this protocol lacks would be sought all the way back
        for member in _MEMBERS if end == low else ():
            if _starts_member(data, at := data.rfind(member, max(end + 1, high - reach), high)):
                end = at
    return Repeat(start, start - shift, end - start)


def _starts_member(data: bytes, at: int) -> bool:
    return at > 0 and data[at - 1] != ord("\\")
