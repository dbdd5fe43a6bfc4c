"""Replacing ranges of a body while every other byte stays as it was."""

from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import NamedTuple

type ByteRange = tuple[int, int]


class Span(NamedTuple):
    start: int
    end: int
    replacement: bytes


def cut(data: bytes, spans: list[Span]) -> bytes:
    """Return the data with the replacements. The spans must not overlap."""
    if not spans:
        return data
    parts, at = [], 0
    for start, end, replacement in sorted(spans):
        parts += [data[at:start], replacement]
        at = end
    return b"".join([*parts, data[at:]])


def resize(sizes: list[int], spans: list[Span]) -> list[int]:
    """Return the pieces' sizes after `cut`. A replacement belongs to the piece in which its span began."""
    if not spans:
        return sizes
    pending = sorted(spans, reverse=True)
    ends, shift, covered = [0], 0, 0
    for end in accumulate(sizes):
        while pending and pending[-1].start < end:
            start, covered, replacement = pending.pop()
            shift += len(replacement) - (covered - start)
        ends.append(max(end, covered) + shift)
    return [end - start for start, end in pairwise(ends)]


def merged(ranges: Iterable[ByteRange]) -> list[ByteRange]:
    """Return the ranges in order, with those that overlap joined."""
    kept: list[ByteRange] = []
    for start, end in sorted(ranges):
        if kept and start < kept[-1][1]:
            kept[-1] = kept[-1][0], max(end, kept[-1][1])
        else:
            kept.append((start, end))
    return kept
