"""A segment's calls in neutral form, as a file that holds each item and tool list once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import force_setattr, replace

from tapdiff.tap.exchange import Exchange
from tapdiff.tap.model import Call, Item, Request, Response, Stream, Tool
from tapdiff.tap.store.folder import replacing
from tapdiff.tap.store.log import COMPRESSION
from tapdiff.tap.zstd import zstd


class _Shared(Struct, array_like=True, gc=False):
    """Stands for a request's items and tools, by their places in the file."""

    items: list[int]
    tools: int


class _StoredCall(Struct, array_like=True, gc=False):
    call: Call
    request: _Shared | None
    echo: _Shared | None


class _Content(Struct):
    """Each `Raw` is decoded only if a call that is asked for needs it."""

    ids: list[str]
    calls: list[Raw]
    items: list[Raw]
    tool_lists: list[Raw]
    in_flight: list[Exchange]  # the calls that did not finish in this segment


_encode = msgspec.msgpack.Encoder().encode
_decode_call = msgspec.msgpack.Decoder(_StoredCall).decode
_decode_item = msgspec.msgpack.Decoder(Item).decode
_decode_tools = msgspec.msgpack.Decoder(tuple[Tool, ...]).decode


class CallsWriter:
    def __init__(self) -> None:
        self._content = _Content([], [], [], [], [])
        self._items: dict[Item, int] = defaultdict(count().__next__)
        self._tool_lists: dict[tuple[Tool, ...], int] = defaultdict(count().__next__)

    def add(self, call: Call) -> None:
        request, echo = call.request, call.response.echo
        response = replace(call.response, echo=_bare(echo)) if echo else call.response
        bare = replace(call, request=request and _bare(request), response=response)
        stored = _StoredCall(bare, request and self._shared(request), echo and self._shared(echo))
        self._content.ids.append(call.id)
        self._content.calls.append(Raw(_encode(stored)))

    def write(self, path: Path, in_flight: list[Exchange]) -> None:
        items, tool_lists = ([Raw(_encode(value)) for value in pool] for pool in (self._items, self._tool_lists))
        content = replace(self._content, items=items, tool_lists=tool_lists, in_flight=in_flight)
        with replacing(path) as file:
            file.write(
                zstd.compress(_encode(content), options=COMPRESSION | {zstd.CompressionParameter.checksum_flag: 1})
            )

    def _shared(self, request: Request) -> _Shared:
        return _Shared(list(map(self._items.__getitem__, request.items)), self._tool_lists[request.tools])


def _bare(request: Request) -> Request:
    return replace(request, items=(), tools=())


class CallsFile:
    def __init__(self, path: Path) -> None:
        self._content = msgspec.msgpack.decode(zstd.decompress(path.read_bytes()), type=_Content)
        self.ids = self._content.ids
        self.in_flight = self._content.in_flight

    @classmethod
    def if_readable(cls, path: Path) -> "CallsFile | None":
        try:
            return cls(path)
        except (OSError, zstd.ZstdError, msgspec.DecodeError):
            return None

    def calls(self, interner: "Interner", positions: Iterable[int] | None = None) -> list[Call]:
        """Return the calls at some places in the file, or all."""
        content = self._content
        items = _Decoded(content.items, _decode_item, interner)
        tool_lists = _Decoded(content.tool_lists, _decode_tools, interner)

        def fill(request: Request | None, shared: _Shared | None) -> None:
            if request and shared:
                force_setattr(request, "items", tuple(map(items.__getitem__, shared.items)))
                force_setattr(request, "tools", tool_lists[shared.tools])

        calls = []
        for raw in content.calls if positions is None else map(content.calls.__getitem__, positions):
            stored = _decode_call(raw)
            fill(stored.call.request, stored.request)
            fill(stored.call.response.echo, stored.echo)
            calls.append(interner.share(stored.call))
        return calls


class _Decoded[Value](dict[int, Value]):
    """Values by their place in the file, each decoded when it is first asked for."""

    def __init__(self, stored: Sequence[Raw], decode: Callable[[Raw], Value], interner: "Interner") -> None:
        self._stored, self._decode, self._one = stored, decode, interner.one

    def __missing__(self, place: int) -> Value:
        value = self._decode(self._stored[place])
        self[place] = value = self._one(value, value)
        return value


class Interner:
    """Makes equal values one object, so that what many calls and segments repeat is held once."""

    def __init__(self) -> None:
        self.one = dict[Any, Any]().setdefault

    def _each[Value](self, values: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(map(self.one, values, values))

    def share(self, call: Call) -> Call:
        """Share all but the items and tools, which their readers have shared."""
        one, response = self.one, call.response
        call.url, call.segment = one(call.url, call.url), one(call.segment, call.segment)
        call.request_headers = self._each(call.request_headers)
        call.response_headers = self._each(call.response_headers)
        force_setattr(response, "keys", one(response.keys, response.keys))
        for request in (call.request, response.echo):
            if request:
                force_setattr(request, "settings", self._each(request.settings))
        if call.stream:
            self._share_stream(call.stream, response)
        return call

    def _share_stream(self, stream: Stream, response: Response) -> None:
        """Share the ids and texts that a stream repeats from its response."""
        one = self.one
        repeated: dict[str | None, str | None] = {
            part.text: part.text for item in response.items for part in item.parts
        }
        own = repeated.setdefault
        for step in stream.steps:
            step.type, step.keys = one(step.type, step.type), one(step.keys, step.keys)
            step.status, step.item_type = one(step.status, step.status), one(step.item_type, step.item_type)
            step.item_id, step.response_id = own(step.item_id, step.item_id), own(step.response_id, step.response_id)
        for text in stream.texts:
            for version in text.versions[:1]:
                force_setattr(version, "text", own(version.text, version.text))
