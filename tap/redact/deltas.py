"""Secrets that a model spells out a token at a time."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import accumulate, pairwise

from tapdiff.tap.redact.spans import MARK_BYTES, STRING_CONTENT, ByteRange, Span, merged, whole_escapes

_LINE = re.compile(rb"[^\r\n]+")
_RESPONSES_DELTA = re.compile(rb'"(delta)": ?"(' + STRING_CONTENT + rb')"')
_CHAT_CHUNK = re.compile(rb'"delta": ?\{')
_CHAT_DELTA = re.compile(rb'"(content|arguments|refusal|reasoning(?:_content)?)": ?"(' + STRING_CONTENT + rb')"')
_POSITION = re.compile(rb'"\w*index": ?\d+|"type": ?"response\.[\w.]+"')


def find_streamed_texts(stream: bytes, message_sizes: list[int] | None) -> list[list[ByteRange]]:
    """Where the deltas lie, grouped by the text that they add up to. A socket's events are its messages."""
    if b'"delta"' not in stream:
        return []
    lines = (line.span() for line in _LINE.finditer(stream))
    texts = defaultdict(list)
    for start, end in pairwise([0, *accumulate(message_sizes)]) if message_sizes else lines:
        position = _POSITION.findall(stream, start, end)
        delta = _CHAT_DELTA if _CHAT_CHUNK.search(stream, start, end) else _RESPONSES_DELTA
        for found in delta.finditer(stream, start, end):
            texts[found[1], *position].append(found.span(2))
    return list(texts.values())


def spans_across(stream: bytes, deltas: list[ByteRange], find: Callable[[bytes], Iterable[ByteRange]]) -> list[Span]:
    """The mark goes where a secret begins, so the deltas still join to what the final text says."""
    offsets = [0, *accumulate(end - start for start, end in deltas)]
    spans = []
    for first, last, _ in merged([Span(*found_at) for found_at in find(b"".join(stream[a:b] for a, b in deltas))]):
        for number in range(bisect_right(offsets, first) - 1, bisect_left(offsets, last)):
            (start, end), at = deltas[number], offsets[number]
            low, high = max(first - at, 0), min(last - at, end - start)
            if low < high:
                spans.append(whole_escapes(stream, start + low, start + high, MARK_BYTES if first >= at else b""))
    return spans


def outside(texts: list[list[ByteRange]], spans: list[Span]) -> list[Span]:
    """The spans that begin in no delta."""
    edges = sorted(edge for deltas in texts for found_at in deltas for edge in found_at)
    return [span for span in spans if bisect_right(edges, span.start) % 2 == 0]
