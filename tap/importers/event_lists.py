"""A stream that was saved as parsed events, framed again."""

import json
from collections.abc import Iterable

from tapdiff.tap.importers.entry import as_bytes
from tapdiff.tap.protocols import wire


def json_bytes(value: object) -> bytes:
    """Half a character stays an escape, as it was on the wire."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


def frame_events(events: Iterable[tuple[str | None, object]]) -> bytes:
    """From each event's name and data. Parsers swallow Chat's `[DONE]`, so a stream that finished gets it back."""
    frames, finished = [], False
    for name, data in events:
        lines = as_bytes(data).split(b"\n") if isinstance(data, str) else [json_bytes(data)]
        frames += [as_bytes(f"event: {name}\n")] if name else []
        frames += [*(b"data: " + line + b"\n" for line in lines), b"\n"]
        choices = wire.sequence(wire.mapping(data).get("choices"))
        finished = data != "[DONE]" and (finished or any(wire.mapping(one).get("finish_reason") for one in choices))
    return b"".join(frames) + (b"data: [DONE]\n\n" if finished else b"")
