r"""Searching the strings of a body as their reader sees them, whatever escapes they were sent with.

A search runs in two steps. RE2 passes over the raw bytes once, for a hint. Only a string that holds one is unescaped
and read closely, and what was found in it is remembered, since an agent sends the same strings again every turn.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import re2

from tapdiff.tap.redact.spans import ByteRange

if TYPE_CHECKING:
    type Hint = re2._Regexp[bytes]

STRING_CONTENT = rb'[^"\\\n]*+(?:\\.[^"\\\n]*+)*+'
COLOUR_HINT = r"(?:\x1b|\\u001[bB]|\\x1[bB]|\\033)\["  # a colour code can split any other hint

_MOST_LEVELS = 6  # of JSON inside JSON: a tool's result that quotes a logged request has four
_BACKSLASH = b"\xff"  # stands for an escaped one for a moment, as UTF-8 has no such byte
_LONGEST_ESCAPE = 12  # bytes, of a surrogate pair
_MOST_REMEMBERED = 1 << 15  # strings; a few megabytes
_RE2_MEMORY = 256 << 20  # a limit, which only tens of thousands of keys in one call come near

_STRUCTURED = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\{|\[\s*[{\["]|:|data:|event:|id:)')
_STRING = re.compile(rb'"(' + STRING_CONTENT + rb')"?')  # a body that was cut may end inside one
# The rest of a string and, if it is a name, its value: also a list, a number, and {"name": "TOKEN", "value": "..."}.
_REST_OF_MEMBER = re.compile(
    rb'%(text)b(?:"(?:(?:\s*,|\s*:\s*\{)\s*"[vV]alue")?\s*:\s*(?:"%(text)b|\d+|\[(?:\s*"%(text)b",?)+))?'
    % {b"text": STRING_CONTENT}
)
# In a stream: a comment, or a gateway's words where JSON belongs.
_PROSE_LINE = re.compile(rb"^(?:data:|:)?+ *+(?!event:|id:|retry:|[{}\[\]\"])([^\r\n]++)", re.MULTILINE)
_ESCAPE = re.compile(
    rb"\\(?:u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|x1[bB]|033|[\"'\\/nrtbf])"
    rb"|\x1b\[[0-9;]*[mK]"
)


class Found(NamedTuple):
    start: int
    end: int
    has_echoes: bool = False  # it was found by its context, so it would be missed where it stands alone
    quote: bytes = b""  # to put around the mark, where that replaces a number in nested JSON
    is_base64: bool = False  # it is no secret itself, but a text that may hold some
    replacement: bytes | None = None  # where that is not a mark

    def moved(self, by: int) -> "Found":
        return self._replace(start=self.start + by, end=self.end + by)


@dataclass(frozen=True, eq=False)
class Search:
    find: Callable[[bytes], Iterable[Found]]  # in an unescaped text
    hint: "Hint | None" = None  # matches in the raw bytes of each string that `find` can find something in
    levels: int = _MOST_LEVELS  # rounds of unescaping


_remembered: dict[tuple[Search, int, int], list[Found]] = {}


def compile_hint(expression: bytes) -> "Hint":
    return re2.compile(expression, hint_options())


def hint_options() -> re2.Options:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # type: ignore[attr-defined]  # bodies need not be UTF-8
    options.max_mem = _RE2_MEMORY
    options.log_errors = False  # its messages quote the expression, which may hold secrets
    return options


def search_body(body: bytes, search: Search) -> list[Found]:
    """Return what the search finds, as ranges of the raw body that split no escape."""
    if not _STRUCTURED.match(body):
        return search_string(body, search) if not search.hint or search.hint.search(body) else []
    found = search_json(body, search)
    if search.hint or body.lstrip().startswith((b"{", b"[")):
        return found
    return found + _search_regions(body, (line.span(1) for line in _PROSE_LINE.finditer(body)), search)


def search_json(part: bytes, search: Search) -> list[Found]:
    """Return what the search finds in JSON, or in a part of it that begins outside a string."""
    if search.hint:
        return _search_regions(part, _hinted_members(part, search.hint), search)
    return _search_regions(part, (string.span(1) for string in _STRING.finditer(part)), search)


def _search_regions(body: bytes, regions: Iterable[ByteRange], search: Search) -> list[Found]:
    return [found.moved(start) for start, end in regions for found in search_string(body[start:end], search)]


def unescaped(raw: bytes) -> str:
    return _levels(raw, _MOST_LEVELS)[-1].decode(errors="replace")


def whole_escapes(raw: bytes, start: int, end: int) -> ByteRange:
    """Return the range, widened so that it splits no escape."""
    before = max(start - _LONGEST_ESCAPE, 0)
    while before and raw[before - 1] == ord("\\"):
        before -= 1
    for escape in _ESCAPE.finditer(raw, before, end + _LONGEST_ESCAPE):
        if escape.start() < end and escape.end() > start:
            start, end = min(start, escape.start()), max(end, escape.end())
    return start, end


def _hinted_members(body: bytes, hint: "Hint") -> Iterator[ByteRange]:
    at = 0
    while hit := hint.search(body, at):
        start = _string_start(body, at, hit.start())
        rest = _REST_OF_MEMBER.match(body, start)
        assert rest  # it matches the empty string
        at = max(rest.end(), hit.start() + 1)
        yield start, at


def _string_start(body: bytes, floor: int, inside: int) -> int:
    """Return the position after the last line end, or quote that is not escaped, before `inside`."""
    before = body[floor:inside].replace(b'\\"', b"__")
    return floor + max(before.rfind(b'"'), before.rfind(b"\n")) + 1


def search_string(raw: bytes, search: Search) -> list[Found]:
    """Return what the search finds in one string, as ranges of its raw bytes."""
    key = search, len(raw), hash(raw)  # not the string itself, which can be large
    if (found := _remembered.get(key)) is not None:
        return found
    *escaped, text = _levels(raw, search.levels)
    found = list(search.find(text))
    for level in reversed(escaped if found else []):
        found = _in_escaped(level, found)
    if len(_remembered) >= _MOST_REMEMBERED:
        _remembered.clear()
    _remembered[key] = found
    return found


def _levels(raw: bytes, most: int) -> list[bytes]:
    """Return the string, and the result of each round of unescaping it. Colour codes count as escapes of nothing."""
    levels = [raw]
    while len(levels) <= most and (b"\\" in levels[-1] or b"\x1b" in levels[-1]):
        text = _unescaped_once(levels[-1])
        if len(text) == len(levels[-1]):
            break
        levels.append(text)
    return levels


def _unescaped_once(raw: bytes) -> bytes:
    """Most texts have only a few kinds of escape, which `replace` undoes ten times faster than an expression."""
    text = raw.replace(rb"\\", _BACKSLASH).replace(rb"\n", b"\n").replace(rb"\"", b'"').replace(rb"\t", b"\t")
    if _BACKSLASH in raw:
        text = raw
    elif b"\\" not in text and b"\x1b" not in text:
        return text.replace(_BACKSLASH, b"\\")
    else:
        text = text.replace(_BACKSLASH, rb"\\")
    return _ESCAPE.sub(lambda escape: _meaning(escape[0]), text)


@lru_cache(maxsize=1 << 12)
def _meaning(escape: bytes) -> bytes:
    if escape.startswith(b"\x1b"):
        return b""
    if escape[1] in b"x0":
        return b"\x1b"
    return b"'" if escape == rb"\'" else str(json.loads(b'"%b"' % escape)).encode(errors="replace")


def _in_escaped(escaped: bytes, found: list[Found]) -> list[Found]:
    """Translate ranges of an unescaped text into ranges of the text that it came from."""
    ends, shifts = [0], [0]  # where each escape's meaning ends, and how much longer the escaped text is by then
    for escape in _ESCAPE.finditer(escaped):
        shifts.append(shifts[-1] + len(escape[0]) - len(_meaning(escape[0])))
        ends.append(escape.end() - shifts[-1])

    def position(at: int) -> int:
        return at + shifts[bisect_right(ends, at) - 1]

    def end_position(at: int) -> int:
        """A colour code right after the range stays outside it."""
        last = bisect_right(ends, at - 1)  # the escape that the last byte may belong to
        covers_last_byte = last < len(ends) and ends[last] == at and escaped[position(at - 1)] == ord("\\")
        return at + shifts[last if covers_last_byte else last - 1]

    return [
        one._replace(
            start=position(one.start),
            end=end_position(one.end),
            quote=one.quote.replace(b"\\", b"\\\\").replace(b'"', b'\\"'),
        )
        for one in found
    ]
