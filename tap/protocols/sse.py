"""Server-sent events, framed as the WHATWG standard says, but keeping what a client would throw away."""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import accumulate, islice, pairwise, repeat
from operator import eq
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from tapdiff.tap.exchange import Exchange, header
from tapdiff.tap.model import FramingError, FramingKind
from tapdiff.tap.protocols import wire

type Decode = Callable[[bytes], Any]  # parses sound JSON, and raises ValueError for anything else

DONE = "[DONE]"

_BOM = b"\xef\xbb\xbf"
_FIRST_LINE = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:data|event|id|retry)?:")
_PLAIN_NAME = re.compile(rb"event: ([!-~]+)")
_MOST_FRAMING_ERRORS = 100  # a body that is no stream at all would have one on every line
_ARRAY_SEPARATOR = re.compile(r"\s*[\[,]\s*")
_scan_json = json.JSONDecoder().raw_decode
_decode = msgspec.json.Decoder().decode


class Event(Struct, gc=False):
    name: str | None  # the `event:` line
    data: bytes
    ms: float | None  # when its last byte arrived
    payload: Any = None  # the parsed data
    type: str = ""  # set by the protocol's reader


class Framed(NamedTuple):
    events: list[Event]
    errors: list[FramingError]
    is_array: bool = False


def is_stream(body: bytes, content_type: str) -> bool:
    """Goes by the body first, since servers mislabel both streams and errors."""
    if _FIRST_LINE.match(body):
        return True
    return "text/event-stream" in content_type and b"\ndata:" in body


def frame_sse(exchange: Exchange, decode: Decode = _decode) -> Framed | None:
    """Return the response's events, or None if it is not made of server-sent events."""
    body, content_type = exchange.response_body, (header(exchange.response_headers, "content-type") or "").lower()
    pieces = exchange.piece_sizes, exchange.piece_times_us
    return read_events(body, *pieces, decode) if is_stream(body, content_type) else None


def read_events(
    body: bytes, sizes: Sequence[int] = (), times_us: Sequence[int] = (), decode: Decode = _decode
) -> Framed:
    clock = _Clock(sizes, times_us)
    return _read_plain(body, clock, decode) or _read_line_by_line(body, clock)


def read_messages(body: bytes, sizes: Sequence[int] = (), times_us: Sequence[int] = ()) -> Framed:
    """A WebSocket's messages, which are the body's pieces."""
    framer = _Framer(_Clock(sizes, times_us))
    for start, end in pairwise(accumulate(sizes or [len(body)], initial=0)):
        framer.dispatch(None, body[start:end], end)
    return Framed(framer.events, framer.framing_errors)


def read_array(body: bytes, sizes: Sequence[int] = (), times_us: Sequence[int] = ()) -> Framed:
    """The members of a JSON array that is sent piece by piece, and may break off."""
    framer = _Framer(_Clock(sizes, times_us))
    text, end = body.decode("latin-1"), 0  # one character to a byte keeps the offsets
    while separator := _ARRAY_SEPARATOR.match(text, end):
        try:
            end = _scan_json(text, separator.end())[1]
        except (ValueError, RecursionError):
            break
        framer.dispatch(None, body[separator.end() : end], end)
    if (rest := body[end:].strip(b"[, \r\n\t")) not in (b"", b"]"):
        if not rest.endswith(b"}]") and not rest.endswith(b"\n]"):
            framer.flag("unterminated", rest)
        framer.dispatch(None, rest, len(body))
    return Framed(framer.events, framer.framing_errors, is_array=True)


class _Clock:
    def __init__(self, sizes: Sequence[int], times_us: Sequence[int]) -> None:
        self.ends = list(accumulate(sizes[: len(times_us)]))
        self._times_us = times_us

    def ms_at(self, end: int) -> float | None:
        """When the byte before an offset arrived."""
        return self._times_us[min(bisect_left(self.ends, end), len(self.ends) - 1)] / 1000 if self.ends else None


class _Framer:
    def __init__(self, clock: _Clock) -> None:
        self.events: list[Event] = []
        self.framing_errors: list[FramingError] = []
        self._clock = clock

    def flag(self, kind: FramingKind, raw: bytes) -> None:
        if len(self.framing_errors) < _MOST_FRAMING_ERRORS or kind == "unterminated":
            self.framing_errors.append(FramingError(kind, len(self.events), wire.excerpt(raw)))

    def dispatch(self, name: bytes | None, raw: bytes, end: int) -> None:
        payload = wire.parse(raw)
        if payload is wire.NOT_JSON:
            payload = DONE if raw.startswith(b"[DONE]") else None
            if payload is None and raw.strip():
                self.flag("not-json", raw)
        if not raw.isascii() and raw.decode(errors="ignore").encode() != raw:
            self.flag("not-utf8", raw)
        label = None if name is None else name.decode(errors="replace")
        self.events.append(Event(label, raw, self._clock.ms_at(end), payload))


def _read_plain(body: bytes, clock: _Clock, decode: Decode) -> Framed | None:
    """Nearly every stream is sound JSON frames and nothing else, and is read several times faster in bulk."""
    is_named = body.startswith(b"event: ")
    if b"\r" in body or not (is_named or body.startswith(b"data: ")):
        return None
    lines, step = body.split(b"\n"), 3 if is_named else 2  # the lines of a frame, with the blank one
    if lines.pop() or len(lines) % step or any(lines[step - 1 :: step]):
        return None
    data_lines = lines[step - 2 :: step]
    heads = lines[::step] if is_named else [b""] * len(data_lines)
    names = {head: (found := _PLAIN_NAME.fullmatch(head)) and found[1].decode() for head in set(heads)}
    data = list(map(bytes.removeprefix, data_lines, repeat(b"data: ")))
    if any(map(eq, data, data_lines)) or (is_named and None in names.values()):
        return None
    closed = data[-1] == b"[DONE]"
    try:
        payloads = [*map(decode, data[:-1]), DONE if closed else decode(data[-1])]
    except (ValueError, RecursionError):
        return None
    ends = islice(accumulate(len(line) + 1 for line in lines), step - 1, None, step)
    times = map(clock.ms_at, ends) if clock.ends else repeat(None)
    return Framed(list(map(Event, map(names.get, heads), data, times, payloads)), [])


def _read_line_by_line(body: bytes, clock: _Clock) -> Framed:
    framer = _Framer(clock)
    name: bytes | None = None
    data: list[bytes] = []
    # The Python SDK takes a frame for an event if it has a name or a retry time, or once any frame had an id.
    frame_line = id_line = b""
    offset = len(_BOM) if body.startswith(_BOM) else 0
    for line in body[offset:].splitlines(keepends=True):
        offset += len(line)
        field, _, value = line.rstrip(b"\r\n").partition(b":")
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.removeprefix(b" ")
            frame_line = line if name else frame_line
        elif field == b"retry":
            frame_line = line if value.strip().isdigit() else frame_line
        elif field == b"id":
            id_line = line if value.removeprefix(b" ") else b""
        elif line[0] in b"\r\n":
            if data:
                framer.dispatch(name, b"\n".join(data), offset)
            elif frame_line or id_line:
                framer.flag("no-data", (frame_line or id_line).rstrip())
            name, data, frame_line = None, [], b""
        elif field.strip() and line[-1] in b"\r\n":
            framer.flag("unknown-line", line.rstrip())
    if data:
        framer.flag("unterminated", data[-1])
        framer.dispatch(name, b"\n".join(data), offset)
    return Framed(framer.events, framer.framing_errors)
