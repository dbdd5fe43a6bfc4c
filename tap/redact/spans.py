"""Replacing stretches of a body while every other byte stays as it was."""

import re
from itertools import accumulate, pairwise
from typing import NamedTuple

# Letters only, so that it is valid as it stands in JSON, a URL and a header.
MARK = "REDACTED"
MARK_BYTES = MARK.encode()

STRING_CONTENT = rb'[^"\\\n]*+(?:\\.[^"\\\n]*+)*+'
_ESCAPE = re.compile(rb"\\(?:u[0-9a-fA-F]{4}|.)")

type ByteRange = tuple[int, int]


class Span(NamedTuple):
    start: int
    end: int
    replacement: bytes = MARK_BYTES


def cut(data: bytes, spans: list[Span]) -> bytes:
    if not spans:
        return data
    parts, at = [], 0
    for start, end, replacement in merged(spans):
        parts += [data[at:start], replacement]
        at = end
    return b"".join([*parts, data[at:]])


def resize(sizes: list[int], spans: list[Span]) -> list[int]:
    """The pieces' sizes after `cut`. A replacement belongs to the piece in which its span began."""
    if not spans:
        return sizes
    pending = merged(spans)[::-1]
    ends, shift, covered = [0], 0, 0
    for end in accumulate(sizes):
        while pending and pending[-1].start < end:
            start, covered, replacement = pending.pop()
            shift += len(replacement) - (covered - start)
        ends.append(max(end, covered) + shift)
    return [end - start for start, end in pairwise(ends)]


def merged(spans: list[Span]) -> list[Span]:
    kept: list[Span] = []
    for span in sorted(spans):
        if kept and span.start < kept[-1].end:
            kept[-1] = kept[-1]._replace(end=max(span.end, kept[-1].end))
        else:
            kept.append(span)
    return kept


def whole_escapes(data: bytes, start: int, end: int, replacement: bytes = MARK_BYTES) -> Span:
    """The span widened so that it splits no JSON escape."""
    before = max(start - 5, 0)
    while before and data[before - 1] == ord("\\"):
        before -= 1
    for escape in _ESCAPE.finditer(data, before, end + 5):
        if escape.start() < end and escape.end() > start:
            start, end = min(start, escape.start()), max(end, escape.end())
    return Span(start, end, replacement)
