"""Server-sent events, framed as the WHATWG standard says, but keeping what a client would throw away."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from msgspec import Struct

from tap.model import Flaw
from tap.protocols import wire

DONE = "[DONE]"

_BOM = b"\xef\xbb\xbf"
_FIRST_LINE = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:data|event|id|retry)?:")
_FLAW_LIMIT = 100


class Event(Struct, gc=False):
    name: str | None  # the `event:` line
    data: bytes
    ms: float | None  # when its last byte arrived
    payload: Any = None  # the parsed data
    type: str = ""  # set by the protocol's reader


def is_stream(body: bytes, content_type: str) -> bool:
    """Goes by the body first, since servers mislabel both streams and errors."""
    if _FIRST_LINE.match(body):
        return True
    return "text/event-stream" in content_type and b"\ndata:" in body


def read_events(body: bytes, sizes: Sequence[int] = (), times_us: Sequence[int] = ()) -> tuple[list[Event], list[Flaw]]:
    events: list[Event] = []
    flaws: list[Flaw] = []
    ends = list(accumulate(sizes[: len(times_us)]))
    name: bytes | None = None
    data: list[bytes] = []

    def flag(kind: Any, raw: bytes) -> None:
        if len(flaws) < _FLAW_LIMIT or kind == "unterminated":
            flaws.append(Flaw(kind, len(events), wire.excerpt(raw)))

    def dispatch(end: int) -> None:
        raw = b"\n".join(data)
        payload = wire.parse(raw)
        if payload is wire.NOT_JSON:
            payload = DONE if raw.startswith(b"[DONE]") else None
            if payload is None and raw.strip():
                flag("not-json", raw)
        if not raw.isascii() and raw.decode(errors="ignore").encode() != raw:
            flag("not-utf8", raw)
        ms = times_us[min(bisect_left(ends, end), len(ends) - 1)] / 1000 if ends else None
        events.append(Event(None if name is None else name.decode(errors="replace"), raw, ms, payload))

    offset = len(_BOM) if body.startswith(_BOM) else 0
    for line in body[offset:].splitlines(keepends=True):
        offset += len(line)
        field, _, value = line.rstrip(b"\r\n").partition(b":")
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.removeprefix(b" ")
        elif line[0] in b"\r\n":
            if data:
                dispatch(offset)
            name, data = None, []
        elif field.strip() and field not in (b"id", b"retry") and line[-1] in b"\r\n":
            flag("stray-line", line.rstrip())
    if data:
        flag("unterminated", data[-1])
        dispatch(offset)
    return events, flaws
