"""An exchange that has begun and not yet ended."""

import secrets
import time
from typing import NamedTuple

from mitmproxy import http
from msgspec.structs import replace

from tapdiff.tap.content_encoding import MAX_DECODED_BYTES
from tapdiff.tap.exchange import Ending, Exchange, Gap, Headers
from tapdiff.tap.recorder.messages import RawExchange
from tapdiff.tap.recorder.mitmproxy_internals.chunks import ChunkRun

MAX_BODY_BYTES = MAX_DECODED_BYTES

# A snapshot costs the writer as much as a finished call, so these keep snapshots few and small.
FIRST_SNAPSHOT_MS = 100  # a call that is faster needs none
_FIRST_SNAPSHOT_BYTES = 64 << 10  # a larger request is left out of the first
_SILENT_SECONDS = 1  # a call that is silent this long may have stalled, so all that is known of it is written
_SNAPSHOT_BYTES_PER_SECOND = 100_000  # a large call must be silent for longer


class _Progress(NamedTuple):
    has_request: bool
    status: int | None
    pieces: int


class InFlight:
    __slots__ = ("_clock", "_snapshot_holds", "_snapshots", "exchange", "flow", "interrupted", "raw", "unopened_server")

    def __init__(self, flow: http.HTTPFlow, order: int, *, only_if_model_call: bool) -> None:
        request = flow.request
        self.flow = flow
        self.unopened_server = None if flow.server_conn.connected else flow.server_conn
        self.interrupted = False  # the recorder got a stop signal while this was open
        self._clock = time.monotonic_ns()
        self._snapshots = 0
        self._snapshot_holds: _Progress | None = None
        self.exchange = Exchange(
            id=secrets.token_hex(8),
            order=order,
            started_at=order / 1e9,
            method=_text(request.data.method),
            url=url_of(request),
            http_version=_text(request.data.http_version),
            request_headers=_headers(request.headers),
        )
        self.raw = RawExchange(self.exchange, only_if_model_call)

    def begin_response(self, response: http.Response) -> None:
        self.exchange.status = response.status_code
        self.exchange.response_headers = _headers(response.headers)
        self.exchange.headers_ms = self.elapsed_ms()

    def add_piece(self, data: bytes) -> bytes:
        """Keep a piece of the response, and return it for forwarding. If this raised, mitmproxy would lose it."""
        raw = self.raw
        raw.response_bytes += len(data)
        if data and raw.response_bytes <= MAX_BODY_BYTES:
            at = time.monotonic_ns() - self._clock
            if type(data) is ChunkRun:
                raw.pieces += data.chunks
                raw.times_ns += [at] * len(data.chunks)
            else:
                raw.pieces.append(data)
                raw.times_ns.append(at)
        return data

    def elapsed_ms(self) -> float:
        return round((time.monotonic_ns() - self._clock) / 1e6, 3)

    def silent_seconds(self) -> float:
        times = self.raw.times_ns
        return (self.elapsed_ms() - (times[-1] / 1e6 if times else self.exchange.headers_ms or 0)) / 1000

    def snapshot_if_due(self) -> RawExchange | None:
        """Return the call as it stands, for the log, if it has just begun or has fallen silent since the last time."""
        body, raw = self.flow.request.raw_content, self.raw
        now = _Progress(body is not None, self.exchange.status, len(raw.pieces))
        if not self._snapshots:
            if self.elapsed_ms() < FIRST_SNAPSHOT_MS:
                return None
            is_small = body is not None and len(body) <= _FIRST_SNAPSHOT_BYTES
            return self._snapshot(_Progress(is_small, now.status, pieces=0))
        size = len(body or b"") + raw.response_bytes
        silence = (_SILENT_SECONDS + size / _SNAPSHOT_BYTES_PER_SECOND) * 2 ** (self._snapshots - 1)
        return self._snapshot(now) if now != self._snapshot_holds and self.silent_seconds() >= silence else None

    def _snapshot(self, holds: _Progress) -> RawExchange:
        self._snapshots += 1
        self._snapshot_holds = holds
        body = self.flow.request.raw_content if holds.has_request else None
        gaps: list[Gap] = ["response-body"] if body is not None else ["request-body", "response-body"]
        exchange = replace(
            self.exchange,
            request_body=body or b"",
            total_ms=self.elapsed_ms(),
            ending="interrupted",
            gaps=gaps,
            in_flight=True,
        )
        raw = self.raw
        pieces, times_ns = raw.pieces[: holds.pieces], raw.times_ns[: holds.pieces]
        return RawExchange(exchange, raw.only_if_model_call, pieces, times_ns, sum(map(len, pieces)))

    def end(self, ending: Ending, failure: str | None = None) -> RawExchange:
        exchange, body = self.exchange, self.flow.request.raw_content
        exchange.total_ms = self.elapsed_ms()
        exchange.ending = ending
        exchange.failure = failure and failure.encode(errors="backslashreplace").decode()
        if body is None or len(body) > MAX_BODY_BYTES:
            exchange.gaps.append("request-body")
        else:
            exchange.request_body = body
        if self.raw.response_bytes > MAX_BODY_BYTES:
            self.raw.response_bytes = MAX_BODY_BYTES
            exchange.gaps.append("response-body")
        # mitmproxy holds a connection's last flow, and mitmweb holds them all.
        if self.flow.response and self.flow.response.stream == self.add_piece:
            self.flow.response.stream = True
        return self.raw


def url_of(request: http.Request) -> str:
    host = f"[{request.host}]" if ":" in request.host else request.host
    port = "" if (request.scheme, request.port) in (("http", 80), ("https", 443)) else f":{request.port}"
    return f"{request.scheme}://{host}{port}{_text(request.data.path)}"


def is_upgrade(request: http.Request) -> bool:
    return str(request.headers.get("upgrade", "")).lower() == "websocket"


def _headers(headers: http.Headers) -> Headers:
    return [(_text(name), _text(value)) for name, value in headers.fields]


def _text(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")
