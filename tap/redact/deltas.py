"""The texts that a stream sends a token at a time, in which a secret may span several deltas."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, pairwise

from tapdiff.tap.redact.spans import ByteRange, Span
from tapdiff.tap.redact.strings import STRING_CONTENT

_LINE = re.compile(rb"[^\r\n]+")
# A delta is either a string, or an object that holds one under some name, as a chunk's choice or candidate does.
_STRING_DELTA = re.compile(rb'"(delta)": ?"(%b)"' % STRING_CONTENT)
_DELTA_TEXT = re.compile(rb'"delta": ?"(%b)"' % STRING_CONTENT)
_CHUNK = re.compile(rb'"(?:delta": ?\{|candidates": ?\[|object": ?"text_completion")')
_CHUNK_DELTA = re.compile(
    rb'"(content|text|arguments|partial_json|thinking|reasoning(?:_content)?|refusal|transcript'
    rb'|summary|input|stringValue)": ?"(%b)"' % STRING_CONTENT
)
_POSITION = re.compile(rb'"\w*index": ?\d+|"type": ?"response\.[\w.]+"|"thought": ?true')
_LATER_POSITION = re.compile(rb'index": ?[1-9]')
_LOGPROB_TOKEN = re.compile(rb'"token": ?"(%b)"|"bytes": ?\[([\d,\s]*)\]' % STRING_CONTENT)


def join_roughly(stream: bytes) -> bytes:
    """Return the deltas of each name joined, as lines of JSON strings. It is quick, and mixes up interleaved texts."""
    texts = defaultdict(list, {b"delta": _DELTA_TEXT.findall(stream)})
    if not texts[b"delta"] and _CHUNK.search(stream):
        for name, delta in _CHUNK_DELTA.findall(stream):
            texts[name].append(delta)
    return b"".join(b'\n"%b"' % b"".join(text) for text in texts.values() if len(text) > 1)


def may_interleave(stream: bytes) -> bool:
    """Return whether a stream has several texts, and no last event that repeats them whole."""
    return stream.rfind(b'"response.completed"') < 0 and bool(_LATER_POSITION.search(stream))


class JoinedStream:
    """A stream whose texts can be searched whole: `data` is the stream without their deltas, and then the texts."""

    def __init__(self, stream: bytes, message_sizes: list[int] | None) -> None:
        # `data` is made of parts of the stream, and of line ends and quotes, which have no range.
        self._ranges: list[ByteRange | None] = []
        texts, parts, at = _streamed_texts(stream, message_sizes), [], 0
        for start, end in [*sorted(delta for text in texts for delta in text), (len(stream), len(stream))]:
            parts.append(stream[at:start])
            self._ranges.append((at, start))
            at = end
        closing_quotes = []
        for deltas in texts:
            parts += [b'\n"', *(stream[start:end] for start, end in deltas), b'"']
            self._ranges += [None, *deltas, None]
            closing_quotes.append(len(parts) - 1)
        self.data = b"".join(parts)
        self._offsets = [0, *accumulate(map(len, parts))]
        self.text_ends = [self._offsets[number] for number in closing_quotes]  # in `data`

    def in_stream(self, span: Span) -> Iterator[Span]:
        """Yield the stream's spans for one in `data`. The mark goes first, so the deltas still join to the text."""
        replacement = span.replacement
        for number in range(bisect_right(self._offsets, span.start) - 1, bisect_left(self._offsets, span.end)):
            if (part := self._ranges[number]) and part[0] < part[1]:
                shift = part[0] - self._offsets[number]
                yield Span(max(span.start + shift, part[0]), min(span.end + shift, part[1]), replacement)
                replacement = b""


def _streamed_texts(stream: bytes, message_sizes: list[int] | None) -> list[list[ByteRange]]:
    """Return where the deltas lie, grouped by the text that they add up to. A socket's events are its messages."""
    if message_sizes:
        events = list(pairwise([0, *accumulate(message_sizes)]))
    elif stream.startswith(b"["):  # chunks as one JSON array
        events = [(0, len(stream))]
    else:
        events = [line.span() for line in _LINE.finditer(stream)]
    texts = defaultdict(list)
    for start, end in events if len(events) > 1 or stream.startswith(b"[") else ():
        position = tuple(_POSITION.findall(stream, start, end))
        delta = _CHUNK_DELTA if _CHUNK.search(stream, start, end) else _STRING_DELTA
        for found in delta.finditer(stream, start, end):
            texts[found[1], position].append(found.span(2))
    return list(texts.values())


def logprob_spans(response: bytes) -> list[Span]:
    """Return spans that empty the tokens of log probabilities, which spell an answer out once more."""
    if b'"logprob"' not in response:
        return []
    return [Span(*found.span(found.lastindex or 0), b"") for found in _LOGPROB_TOKEN.finditer(response)]
