"""An exchange that has begun and not yet ended."""

import secrets
import time
from collections.abc import Callable

from mitmproxy import http
from mitmproxy.net.http.url import hostport
from msgspec.structs import replace

from tapdiff.tap.content_encoding import MAX_DECODED_BYTES
from tapdiff.tap.exchange import Ending, Exchange, Gap, Headers, header
from tapdiff.tap.recorder.listener import bracketed
from tapdiff.tap.recorder.messages import Checkpoint, MorePieces, RawExchange, SocketProgress
from tapdiff.tap.recorder.mitmproxy_internals.chunks import ChunkRun

MAX_BODY_BYTES = MAX_DECODED_BYTES

FIRST_CHECKPOINT_MS = 100  # a call that is faster needs none
_FIRST_CHECKPOINT_BYTES = 64 << 10  # a larger request is left to the second, which a fast call does without
_CHECKPOINT_INTERVAL_MS = 400
_CHECKPOINT_BYTES_PER_MS = 20_000  # the writer copies the whole call each time, so a very large one waits longer


class InFlight:
    """A call, or a WebSocket. Only `add_piece` runs for each piece, and it does nothing for the checkpoints."""

    def __init__(self, flow: http.HTTPFlow, order: int, *, only_if_model_call: bool) -> None:
        request = flow.request
        self.flow = flow
        self.unopened_server = None if flow.server_conn.connected else flow.server_conn
        self.interrupted = False  # the recorder got a stop signal while this was open
        self._clock = time.monotonic_ns()
        self.has_new_messages = False  # on its WebSocket
        self._checkpoint_ms: float | None = None  # its age at the last checkpoint
        self._sent_head: tuple[bool, int | None] = False, None  # whether the request's body was in it, and the status
        self._sent_pieces = 0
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

    def offer_first_checkpoint(self, offer: Callable[[Checkpoint], bool]) -> None:
        # A WebSocket's calls have ids of their own, so none of them would replace a checkpoint of its handshake.
        if (
            self._checkpoint_ms is None
            and self.elapsed_ms() >= FIRST_CHECKPOINT_MS
            and not is_upgrade(self.flow.request)
        ):
            body = self.flow.request.raw_content
            self._offer_head(offer, body if len(body or b"") <= _FIRST_CHECKPOINT_BYTES else None)

    def overdue_ms(self) -> float:
        """Return how long a further checkpoint has been due. It is not positive if none is."""
        if self.flow.websocket:
            return self.has_new_messages * (self.elapsed_ms() - (self._checkpoint_ms or 0) - _CHECKPOINT_INTERVAL_MS)
        if self._checkpoint_ms is None or (self._head() == self._sent_head and not self._has_new_events()):
            return 0
        size = len(self.flow.request.raw_content or b"") + self.raw.response_bytes
        return self.elapsed_ms() - self._checkpoint_ms - _CHECKPOINT_INTERVAL_MS - size / _CHECKPOINT_BYTES_PER_MS

    def offer_checkpoint(self, offer: Callable[[Checkpoint], bool]) -> None:
        """Offer what is new. What is not taken is offered again next time."""
        self._checkpoint_ms = now = self.elapsed_ms()
        if self.flow.websocket:
            self.has_new_messages = not offer(SocketProgress(self.exchange.id))
            return
        if self._head() != self._sent_head:
            self._offer_head(offer, self.flow.request.raw_content)
        raw, sent = self.raw, self._sent_pieces
        can_extend = self._head() == self._sent_head and self._has_new_events()
        if can_extend and offer(MorePieces(self.exchange.id, raw.pieces[sent:], raw.times_ns[sent:], now)):
            self._sent_pieces = len(raw.pieces)

    def _head(self) -> tuple[bool, int | None]:
        return self.flow.request.raw_content is not None, self.exchange.status

    def _has_new_events(self) -> bool:
        """A part of any other body cannot be read. Some servers of events name no content type."""
        content_type = header(self.exchange.response_headers, "content-type") or "text/event-stream"
        return len(self.raw.pieces) > self._sent_pieces and content_type.lower().startswith("text/event-stream")

    def _offer_head(self, offer: Callable[[Checkpoint], bool], body: bytes | None) -> None:
        self._checkpoint_ms = self.elapsed_ms()
        gaps: list[Gap] = ["response-body"] if body is not None else ["request-body", "response-body"]
        exchange = replace(
            self.exchange,
            request_body=body or b"",
            total_ms=self._checkpoint_ms,
            ending="interrupted",
            gaps=gaps,
            in_flight=True,
        )
        if offer(RawExchange(exchange, self.raw.only_if_model_call)):
            self._sent_head, self._sent_pieces = (body is not None, exchange.status), 0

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
    authority = hostport(request.scheme, bracketed(request.host), request.port)
    return f"{request.scheme}://{authority}{_text(request.data.path)}"


def is_upgrade(request: http.Request) -> bool:
    return str(request.headers.get("upgrade", "")).lower() == "websocket"


def _headers(headers: http.Headers) -> Headers:
    return [(_text(name), _text(value)) for name, value in headers.fields]


def _text(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")
