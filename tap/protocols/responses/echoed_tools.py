"""Parsing a list of tools once, though each stream echoes it in three events."""

from contextlib import suppress
from typing import Any

import msgspec

from tapdiff.tap.prefixes import SHORTEST_PREFIX
from tapdiff.tap.protocols import wire


class _Response(msgspec.Struct):
    tools: msgspec.Raw


class _Event(msgspec.Struct):
    response: _Response


_PROBE_BYTES = 64
_decode = msgspec.json.Decoder().decode
_decode_tools = msgspec.json.Decoder(_Event).decode


class EventDecoder:
    """Decodes an event's data. Events with the same long list of tools share that list, so it must not be changed."""

    def __init__(self) -> None:
        self._last: tuple[bytes, Any] | None = None  # the list's text and its value

    def __call__(self, data: bytes) -> Any:
        if len(data) <= SHORTEST_PREFIX:
            return _decode(data)
        if event := self._with_last_tools(data):
            return event
        event = _decode(data)
        with suppress(ValueError):  # it has no tools
            if len(text := _decode_tools(data).response.tools) > SHORTEST_PREFIX:
                self._last = bytes(text), event["response"]["tools"]
        return event

    def _with_last_tools(self, data: bytes) -> wire.Object | None:
        text, tools = self._last or (b"", None)
        # A short text is found several times faster than a long one.
        if not text or (at := data.find(text[:_PROBE_BYTES])) < 0 or not data.startswith(text, at):
            return None
        with suppress(ValueError, LookupError, TypeError):
            event: wire.Object = _decode(data[:at] + wire.QUOTED_PLACEHOLDER + data[at + len(text) :])
            if event["response"]["tools"] == wire.PLACEHOLDER:
                event["response"]["tools"] = tools
                return event
        return None
