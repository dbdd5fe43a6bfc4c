"""Replacing stretches of a body while every other byte stays as it was."""

from itertools import accumulate, pairwise
from typing import NamedTuple

# Letters only, so that it is valid as it stands in JSON, a URL and a header.
MARK = "REDACTED"
MARK_BYTES = MARK.encode()


class Span(NamedTuple):
    start: int
    end: int
    replacement: bytes = MARK_BYTES


def cut(data: bytes, spans: list[Span]) -> bytes:
    if not spans:
        return data
    parts, at = [], 0
    for start, end, replacement in _merged(spans):
        parts += [data[at:start], replacement]
        at = end
    return b"".join([*parts, data[at:]])


def resize(sizes: list[int], spans: list[Span]) -> list[int]:
    """The pieces' sizes after `cut`. A replacement belongs to the piece in which its span began."""
    if not spans:
        return sizes
    pending = _merged(spans)[::-1]
    ends, shift, covered = [0], 0, 0
    for end in accumulate(sizes):
        while pending and pending[-1].start < end:
            start, covered, replacement = pending.pop()
            shift += len(replacement) - (covered - start)
        ends.append(max(end, covered) + shift)
    return [end - start for start, end in pairwise(ends)]


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for span in sorted(spans):
        if merged and span.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(span.end, merged[-1].end))
        else:
            merged.append(span)
    return merged
