"""An exchange as a snapshot holds it, and back."""

import re
from collections.abc import Collection, Iterable
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import UNSET, Raw, Struct

from tapdiff.tap.exchange import CONCURRENT, PAIR_HEADER, SNAPSHOT_HEADER, TEST_HEADER, Ending, Exchange, Gap, Headers
from tapdiff.tap.model import Call
from tapdiff.tap.outcome import Outcome, outcome, silence_ms
from tapdiff.tap.prefixes import RecentTexts
from tapdiff.tap.protocols import wire
from tapdiff.tap.retries import RETRY_HEADERS
from tapdiff.tap.snapshot.streams import SnapshotStream, compact_stream, with_stream
from tapdiff.tap.snapshot.times import without_times

# The headers that a rule or `serve` reads. The others are mostly ids, times and versions.
_REQUEST_HEADERS = frozenset(
    [
        "content-type",
        "user-agent",
        "upgrade",
        "api-key",
        "openai-beta",
        "anthropic-beta",
        "anthropic-version",
        "x-stainless-retry-count",
        PAIR_HEADER,
    ]
)
_RESPONSE_HEADERS = frozenset(["content-type", "server", "location", "x-should-retry", *RETRY_HEADERS])
_TIMEOUT_HEADER = "x-stainless-read-timeout"
_JSON_TYPE = "application/json"
_SAYS_NOTHING = {("x-stainless-retry-count", "0")}
_PRODUCT = re.compile(r"[A-Za-z][A-Za-z_.-]*(?:/[A-Za-z]+)?")  # of a User-Agent or Server, without its version
_LOCAL_PORT = re.compile(r"\b(127\.\d+\.\d+\.\d+|localhost|0\.0\.0\.0|::1\]?)(?::|', )\d+")
_BOUNDARY = re.compile(r'boundary="?([^";\s]+)')
_FIXED_BOUNDARY = "tapdiff-snapshot-boundary"
_DEEPEST = 100  # JSON that nests deeper is kept as text, since the YAML writer recurses

_decode = msgspec.json.Decoder().decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_members = msgspec.json.Decoder(list[Raw]).decode


class SnapshotCall(Struct, omit_defaults=True, forbid_unknown_fields=True, rename="kebab", kw_only=True):
    """One call of a snapshot file. A body is JSON, or else text, or else bytes."""

    test: str | None = None
    method: str = "POST"
    url: str
    socket: str | None = None
    concurrent: bool = False  # it began while another continuation of the same response ran
    request_headers: dict[str, str] = {}
    request: Any = UNSET
    request_text: str = ""
    request_base64: bytes = b""
    status: int | None = None
    response_headers: dict[str, str] = {}
    response: Any = UNSET
    response_text: str = ""
    response_base64: bytes = b""
    message_sizes: list[int] = []  # of a WebSocket's messages, where they are kept as text or bytes
    stream: SnapshotStream | None = None
    ending: Ending = "complete"
    waited_seconds: int = 0  # in vain, before the client gave up
    failure: str | None = None
    gaps: list[Gap] = []


class CallWriter:
    """Makes snapshot calls. Equal parts of requests become one object, so a re-sent history is parsed once."""

    def __init__(self, more_headers: Iterable[str] = ()) -> None:
        self._request_headers = _REQUEST_HEADERS | {name.lower() for name in more_headers}
        self._parsed: dict[bytes, Any] = {}
        self._recent = RecentTexts[list[Any]]()

    def write(self, call: Call, exchange: Exchange) -> SnapshotCall:
        written = SnapshotCall(
            test=call.test,
            method=exchange.method,
            url=_without_port(exchange.url),
            socket=exchange.socket,
            request_headers=_kept(exchange.request_headers, self._request_headers),
            status=exchange.status,
            response_headers=_kept(exchange.response_headers, _RESPONSE_HEADERS),
            ending=exchange.ending,
            failure=exchange.failure and _without_port(exchange.failure),
            gaps=exchange.gaps,
        )
        self._add_request(written, exchange.request_body)
        _add_response(written, call, exchange)
        # Whether a client hangs up just before or just after the end of a whole answer is chance.
        if outcome(call) is Outcome.COMPLETE and not written.response_text and call.ending != "upstream-closed":
            written.ending, written.failure = "complete", None
        elif outcome(call) is Outcome.STALLED:  # the one fault that only a time shows, apart from buffering
            written.waited_seconds = round((silence_ms(call) or call.total_ms or 0) / 1000)
            written.request_headers |= _kept(exchange.request_headers, [_TIMEOUT_HEADER])
        return written

    def _add_request(self, written: SnapshotCall, body: bytes) -> None:
        if boundary := _BOUNDARY.search(content_type := written.request_headers.get("content-type", "")):
            written.request_headers["content-type"] = content_type.replace(boundary[1], _FIXED_BOUNDARY)
            body = body.replace(f"--{boundary[1]}".encode(), f"--{_FIXED_BOUNDARY}".encode())
        try:
            written.request = {key: self._field(raw) for key, raw in _decode_fields(body).items()}
        except (ValueError, RecursionError):
            written.request_text, written.request_base64 = _text_or_bytes(body)
        else:
            if written.request_headers.get("content-type") == _JSON_TYPE:
                del written.request_headers["content-type"]

    def _field(self, raw: Raw) -> Any:
        return self._list(bytes(raw)) if memoryview(raw)[0] == ord("[") else self._shared(raw)

    def _list(self, data: bytes) -> list[Any]:
        """Return a list's members. Where it adds to a recent list, only the added ones are parsed."""
        prefix = self._recent.longest_prefix(data)
        if prefix and prefix.value and prefix.size == len(prefix.earlier) - 1 and data[prefix.size] == ord(","):
            members = [*prefix.value, *map(self._shared, _decode_members(b"[" + data[prefix.size + 1 :]))]
        else:
            members = list(map(self._shared, _decode_members(data)))
        self._recent.keep(data, members, prefix)
        return members

    def _shared(self, raw: Raw) -> Any:
        data = bytes(raw)
        if (value := self._parsed.get(data, UNSET)) is UNSET:
            value = self._parsed[data] = _shallow(_decode(data))
        return value


def _add_response(written: SnapshotCall, call: Call, exchange: Exchange) -> None:
    try:
        if stream := compact_stream(call, exchange):
            _shallow(stream.events)
            written.stream = stream
        else:
            written.response = without_times(_shallow(_decode(b"" if call.stream else exchange.response_body)))
    except (ValueError, RecursionError):
        written.response_text, written.response_base64 = _text_or_bytes(exchange.response_body)
        written.message_sizes = exchange.piece_sizes if exchange.socket else []
    if not exchange.response_body and ("content-length", "0") in _lower_case(exchange.response_headers):
        written.response_headers["content-length"] = "0"


def exchange_of(call: SnapshotCall, exchange_id: str) -> Exchange:
    request_headers = {} if call.request is UNSET else {"content-type": _JSON_TYPE}
    request_headers |= call.request_headers | ({TEST_HEADER: quote(call.test)} if call.test else {})
    exchange = Exchange(
        id=exchange_id,
        order=0,
        method=call.method,
        url=call.url,
        socket=call.socket,
        request_headers=list(request_headers.items()),
        request_body=_body(call.request, call.request_text, call.request_base64),
        status=call.status,
        response_headers=[*call.response_headers.items(), (SNAPSHOT_HEADER, CONCURRENT if call.concurrent else "")],
        response_body=_body(call.response, call.response_text, call.response_base64),
        piece_sizes=call.message_sizes,
        ending=call.ending,
        failure=call.failure,
        gaps=call.gaps,
    )
    exchange = with_stream(exchange, call.stream) if call.stream else exchange
    if call.waited_seconds:  # whatever came is taken to have come at the start
        sizes = exchange.piece_sizes or [len(exchange.response_body)] * bool(exchange.response_body)
        exchange.piece_sizes, exchange.piece_times_us = sizes, [0] * len(sizes)
        exchange.total_ms = 1000.0 * call.waited_seconds
    return exchange


def _body(json: Any, text: str, data: bytes) -> bytes:
    return text.encode() + data if json is UNSET else wire.to_json(json).encode()


def _text_or_bytes(body: bytes) -> tuple[str, bytes]:
    try:
        return body.decode(), b""
    except UnicodeDecodeError:
        return "", body


def _shallow(value: Any) -> Any:
    """Return a JSON value as it is. Raise ValueError if it nests too deeply."""
    level = [value]
    for _ in range(_DEEPEST):
        containers = [one.values() if type(one) is dict else one for one in level if type(one) in (dict, list)]
        if not (level := [member for container in containers for member in container]):
            return value
    raise ValueError


def _kept(headers: Headers, names: Collection[str]) -> dict[str, str]:
    kept: dict[str, str] = {}
    for name, value in sorted(_lower_case(headers), key=lambda pair: pair[0]):
        if name in names and (name, value) not in _SAYS_NOTHING:
            product = _PRODUCT.match(value) if name in ("user-agent", "server") else None
            kept.setdefault(name, product[0] if product else _without_port(value))
    return kept


def _lower_case(headers: Headers) -> Headers:
    return [(name.lower(), value) for name, value in headers]


def _without_port(text: str) -> str:
    return _LOCAL_PORT.sub(r"\1", text)
