"""A segment's calls in neutral form, as a file that holds each item and tool list once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import force_setattr, replace

from tapdiff.tap.exchange import Exchange
from tapdiff.tap.model import Call, Item, Request, Response, Stream, Tool
from tapdiff.tap.store.folder import replacing, segment_path
from tapdiff.tap.store.log import COMPRESSION, SEGMENT_BYTES, WINDOW_LOG, decompressed
from tapdiff.tap.zstd import zstd

_CHECKED: dict[int, int] = {**COMPRESSION, zstd.CompressionParameter.checksum_flag: 1}
_AGAINST_LOG: dict[int, int] = {
    **_CHECKED,
    zstd.CompressionParameter.window_log: WINDOW_LOG + 3,
    zstd.CompressionParameter.ldm_min_match: 64,
    zstd.CompressionParameter.ldm_hash_rate_log: 5,
}
_SMALLEST_AGAINST_LOG = 1 << 16  # bytes of items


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
    items: bytes  # a JSON list, so that its texts are escaped as those in the log are
    tool_lists: list[Raw]
    in_flight: list[Exchange]  # the calls that did not finish in this segment
    log_size: int = 0  # if set, `items` is compressed against that much of the segment, which holds the same texts


_encode = msgspec.msgpack.Encoder().encode
_decode_call = msgspec.msgpack.Decoder(_StoredCall).decode
_decode_item = msgspec.json.Decoder(Item).decode
_decode_tools = msgspec.msgpack.Decoder(tuple[Tool, ...]).decode


def calls_path(capture: Path, stem: str) -> Path:
    return capture / "derived" / f"{stem}.calls"


class CallsWriter:
    def __init__(self) -> None:
        self._content = _Content([], [], b"", [], [])
        self._items: dict[Item, int] = defaultdict(count().__next__)
        self._tool_lists: dict[tuple[Tool, ...], int] = defaultdict(count().__next__)

    def add(self, call: Call) -> None:
        request, echo = call.request, call.response.echo
        response = replace(call.response, echo=_bare(echo)) if echo else call.response
        bare = replace(call, request=request and _bare(request), response=response)
        stored = _StoredCall(bare, self._shared(request), self._shared(echo))
        self._content.ids.append(call.id)
        self._content.calls.append(Raw(_encode(stored)))

    def write(self, capture: Path, stem: str, in_flight: list[Exchange]) -> None:
        items, tool_lists = msgspec.json.encode(list(self._items)), [Raw(_encode(one)) for one in self._tool_lists]
        content = replace(self._content, items=items, tool_lists=tool_lists, in_flight=in_flight)
        segment = segment_path(capture, stem)
        # Opening then costs a pass over the log, which is worth it only where long prompts make up most of this file.
        if max(_SMALLEST_AGAINST_LOG, sum(map(len, content.calls)) // 4) < len(items) < SEGMENT_BYTES:
            log, size = decompressed(segment) if segment.exists() else (b"", 0)
            if log:
                content.items = zstd.compress(items, options=_AGAINST_LOG, zstd_dict=_as_prefix(log))
                content.log_size = size
        with replacing(calls_path(capture, stem)) as file:
            file.write(zstd.compress(_encode(content), options=_CHECKED))

    def _shared(self, request: Request | None) -> _Shared | None:
        if request is None:
            return None
        return _Shared(list(map(self._items.__getitem__, request.items)), self._tool_lists[request.tools])


def _bare(request: Request) -> Request:
    return replace(request, items=(), tools=())


def _as_prefix(log: bytes) -> tuple[zstd.ZstdDict, int]:
    return zstd.ZstdDict(log, is_raw=True).as_prefix


class CallsFile:
    def __init__(self, capture: Path, stem: str) -> None:
        self._segment = segment_path(capture, stem)
        self._content = msgspec.msgpack.decode(zstd.decompress(calls_path(capture, stem).read_bytes()), type=_Content)
        self.ids = self._content.ids
        self.in_flight = self._content.in_flight

    @classmethod
    def if_readable(cls, capture: Path, stem: str) -> "CallsFile | None":
        try:
            stored = cls(capture, stem)
            _ = stored._items
        except (OSError, ValueError, zstd.ZstdError):
            return None
        return stored

    @cached_property
    def _items(self) -> list[Raw]:
        items = self._content.items
        if size := self._content.log_size:
            items = zstd.decompress(items, _as_prefix(decompressed(self._segment, size)[0]))
        return msgspec.json.decode(items, type=list[Raw])

    def calls(self, interner: "Interner", positions: Iterable[int] | None = None) -> list[Call]:
        """Return the calls at some places in the file, or all."""
        content = self._content
        items = _Decoded(self._items, _decode_item, interner)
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
