"""The user's own patterns, from `--redact` and the configuration."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.protocols import wire
from tapdiff.tap.redact.spans import ByteRange, merged
from tapdiff.tap.redact.strings import STRING_CONTENT, Found, Search, search_string, whole_escapes
from tapdiff.tap.redact.values import ANY_MARK

_SCALAR = re.compile(rb'"(%b)"|-?\d[\d.eE+-]*' % STRING_CONTENT)


def compile_patterns(expressions: Iterable[str]) -> list[re.Pattern[str]]:
    patterns = []
    for number, expression in enumerate(expressions, 1):
        try:
            patterns.append(re.compile(expression))
        except re.error as error:  # the expression may be the secret itself, so it is not shown
            raise TapdiffError(f"--redact pattern {number} is not a regular expression: {error}") from None
    return patterns


@lru_cache(maxsize=4)
def pattern_search(patterns: tuple[re.Pattern[str], ...]) -> Search:
    def find(text: bytes) -> Iterator[Found]:
        matches = merged(match for pattern in patterns for match in _byte_ranges(pattern, text))
        if text.lstrip().startswith((b"{", b"[")) and isinstance(wire.parse(text), dict | list):
            yield from _within_scalars(text, matches)
            for scalar in _SCALAR.finditer(text) if b"\\" in text else ():
                start = scalar.start(1)
                nested = search_string(scalar[1], search) if scalar[1] else []
                yield from (one.moved(start) for one in nested)
        else:
            yield from (Found(*match) for match in matches)

    search = Search(find, levels=1)
    return search


def _within_scalars(document: bytes, matches: list[ByteRange]) -> Iterator[Found]:
    """Yield the parts of matches that can go while JSON, such as a tool's arguments, stays valid."""
    ends = [end for _, end in matches]
    for scalar in _SCALAR.finditer(document) if matches else ():
        first, last = scalar.span(scalar.lastindex or 0)
        for start, end in matches[bisect_right(ends, first) : bisect_left(ends, last) + 1]:
            if max(start, first) >= min(end, last):
                continue
            if scalar.lastindex:
                yield Found(*whole_escapes(document, max(start, first), min(end, last)))
            else:
                yield Found(first, last, quote=b'"')


def _byte_ranges(pattern: re.Pattern[str], raw: bytes) -> Iterator[ByteRange]:
    text = raw.decode(errors="surrogateescape")
    at = offset = 0
    for start, end in _matches(pattern, text):
        first = offset + _size(text[at:start])
        at, offset = end, first + _size(text[start:end])
        yield first, offset


def _matches(pattern: re.Pattern[str], text: str) -> Iterator[tuple[int, int]]:
    """Yield the matches between marks, so that redacting twice changes nothing."""
    edges = [0, *(edge for mark in ANY_MARK.finditer(text) for edge in mark.span()), len(text)]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        yield from (match.span() for match in pattern.finditer(text, start, end) if match[0])


def _size(text: str) -> int:
    return len(text.encode(errors="surrogateescape"))
