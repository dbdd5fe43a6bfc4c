"""Sends a request, and returns whatever becomes of it as an exchange."""

import asyncio
import re
import secrets
import ssl
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Self

import httpx2

from tapdiff.tap.client.target import Target, origin
from tapdiff.tap.content_encoding import decode_pieces
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import LABEL_HEADERS, Ending, Exchange, Headers, header
from tapdiff.tap.redact import redact
from tapdiff.tap.retries import is_retried, retry_after

MAX_RESPONSE_BYTES = 64 << 20  # far above any model's answer, and a bound on memory if a server never stops
# The delays before a retry, as in OpenAI's SDKs.
LONGEST_RETRY_AFTER = 120.0
_FIRST_BACKOFF = 0.5
_LONGEST_BACKOFF = 8.0
_CONNECT_SECONDS = 15  # leaves time for a lost packet or two, and reports a dead address long before --timeout
_MAX_REDIRECTS = 3  # more than that within one origin is a loop
# Below the 5 s after which common servers close an idle connection, so that no request meets one as it closes.
_IDLE_SECONDS = 2
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, httpx2.LocalProtocolError)


class Client:
    """Sends requests to one target, from any number of threads. The caller retries, after `retry_delay`.

    The requests run on an event loop of its own, since only there can one be stopped at any moment: a blocking
    client times each read, and would wait for ever on a server that trickles.
    """

    def __init__(
        self,
        target: Target,
        *,
        timeout: float = 120,
        ca: Path | None = None,
        patterns: Sequence[re.Pattern[str]] = (),
        max_response_bytes: int = MAX_RESPONSE_BYTES,
    ) -> None:
        self.target = target
        self._timeout = timeout
        self._patterns = patterns
        self._max_response_bytes = max_response_bytes
        self._http = _http_client(ca)
        # Compression is offered as the SDKs offer it, since it can make a gateway buffer a stream.
        self._usual_headers = {
            "accept": "application/json",
            "accept-encoding": "gzip, deflate",
            "user-agent": f"tapdiff/{version('tapdiff')}",
        }
        self._deadlines: set[asyncio.Timeout] = set()
        self._interrupted = False
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="tapdiff-client", daemon=True)
        self._thread.start()

    def send(
        self,
        method: str,
        path: str,
        body: bytes = b"",
        *,
        model: str | None = None,
        headers: Iterable[tuple[str, str]] = (),
        base_path: str | None = None,
    ) -> Exchange:
        """Return the redacted exchange, whatever the network does.

        `path` is under the base URL, or under `base_path` on the same origin. `model` names Azure's deployment.
        The target's headers overrule `headers`. After a 307 or 308 within the origin, it is the last exchange.
        Label headers are stored, and not sent.
        """
        target = self.target if base_path is None else self.target.under(base_path)
        sent = httpx2.Headers(self._usual_headers | ({"content-type": "application/json"} if body else {}))
        headers = list(headers)
        sent.update([(name, value) for name, value in headers if name.lower() not in LABEL_HEADERS])
        url = target.url(path, model)
        sent.update(target.headers_for(url))
        request = httpx2.Request(method, url, headers=sent, content=body)
        pending = asyncio.run_coroutine_threadsafe(self._send_with_redirects(request), self._loop).result()
        exchange = pending.decoded(self._max_response_bytes)
        exchange.request_headers += [(name, value) for name, value in headers if name.lower() in LABEL_HEADERS]
        return redact(exchange, self._patterns)

    def interrupt(self) -> None:
        """Make every `send`, running or to come, return at once with the ending "interrupted"."""
        self._interrupted = True
        self._loop.call_soon_threadsafe(self._expire_all)

    def close(self) -> None:
        if self._loop.is_closed():
            return
        self.interrupt()
        asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _expire_all(self) -> None:
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(0)

    async def _shut_down(self) -> None:
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)
        await self._http.aclose()
        await self._loop.shutdown_asyncgens()

    async def _send_with_redirects(self, request: httpx2.Request) -> "_PendingExchange":
        pending = _PendingExchange.of(request)
        if self._interrupted:
            return pending.end("interrupted")
        deadline = asyncio.timeout(self._timeout)
        try:
            async with deadline:
                self._deadlines.add(deadline)
                for _ in range(_MAX_REDIRECTS):
                    if (moved := await self._receive(request, pending)) is None:
                        return pending
                    request, pending = moved, _PendingExchange.of(moved)
                await self._receive(request, pending)
                return pending
        except TimeoutError:
            if self._interrupted:
                return pending.end("interrupted")
            return pending.end("timeout", f"no complete answer within {self._timeout:g} s")
        except _NEVER_SENT as error:
            return pending.end("no-connection", _root_cause(error))
        except (httpx2.TransportError, httpx2.InvalidURL, OSError) as error:  # InvalidURL: in a Location header
            return pending.end("upstream-closed", _root_cause(error))
        finally:
            self._deadlines.discard(deadline)

    async def _receive(self, request: httpx2.Request, pending: "_PendingExchange") -> httpx2.Request | None:
        """Read the response. Return the next request if a redirect keeps the method, the body and the origin."""
        response = await self._http.send(request, stream=True)
        try:
            pending.begin(response)
            size = 0
            async for piece in response.aiter_raw():
                pending.add(piece[: self._max_response_bytes - size])
                if (size := size + len(piece)) > self._max_response_bytes:
                    pending.exchange.gaps = ["response-body"]
                    pending.end("client-closed", f"the answer is larger than {self._max_response_bytes:,} bytes")
                    return None
        finally:
            await response.aclose()
        pending.end("complete")
        moved = response.next_request if response.status_code in (307, 308) else None
        return moved if moved is not None and origin(moved.url) == origin(request.url) else None


def retry_delay(exchange: Exchange, retries: int, now: float) -> float | None:
    """Return the seconds to wait before the next try, after `retries` earlier retries. None means not to retry.

    Like the SDKs, it retries a broken connection or a timeout too, unless a stream had begun.
    """
    is_stream = "text/event-stream" in (header(exchange.response_headers, "content-type") or "")
    is_broken = exchange.ending in ("no-connection", "upstream-closed", "timeout") and not is_stream
    if not is_retried(503 if is_broken else exchange.status, exchange.response_headers):  # x-should-retry still counts
        return None
    if b"insufficient_quota" in exchange.response_body:  # a 429 that no waiting cures
        return None
    requested = retry_after(exchange.response_headers, now)
    if requested is None:
        return min(_FIRST_BACKOFF * 2.0**retries, _LONGEST_BACKOFF)
    return requested if requested <= LONGEST_RETRY_AFTER else None


@dataclass
class _PendingExchange:
    """An exchange under way: still encoded, and not yet redacted."""

    exchange: Exchange
    began_ns: int = field(default_factory=time.perf_counter_ns)
    pieces: list[bytes] = field(default_factory=list)
    times_us: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, request: httpx2.Request) -> Self:
        now = time.time_ns()
        exchange = Exchange(
            id=secrets.token_hex(8),
            order=now,
            started_at=now / 1e9,
            method=request.method,
            url=str(request.url),
            request_headers=_header_list(request.headers),
            request_body=request.read(),
        )
        return cls(exchange)

    def begin(self, response: httpx2.Response) -> None:
        self.exchange.status, self.exchange.http_version = response.status_code, response.http_version
        self.exchange.response_headers = _header_list(response.headers)
        self.exchange.headers_ms = self._elapsed_us() / 1000

    def add(self, piece: bytes) -> None:
        self.pieces.append(piece)
        self.times_us.append(self._elapsed_us())

    def end(self, ending: Ending, failure: str | None = None) -> Self:
        self.exchange.ending, self.exchange.failure = ending, failure
        self.exchange.total_ms = self._elapsed_us() / 1000
        return self

    def decoded(self, limit: int) -> Exchange:
        exchange = self.exchange
        body = decode_pieces(self.pieces, header(exchange.response_headers, "content-encoding") or "", limit)
        timed = [(len(piece), at) for piece, at in zip(body.pieces, self.times_us, strict=True) if piece]
        exchange.response_body = b"".join(body.pieces)
        exchange.piece_sizes, exchange.piece_times_us = [size for size, _ in timed], [at for _, at in timed]
        if body.problem:
            exchange.gaps, exchange.failure = ["response-body"], exchange.failure or body.problem
        return exchange

    def _elapsed_us(self) -> int:
        return (time.perf_counter_ns() - self.began_ns) // 1000


def _http_client(ca: Path | None) -> httpx2.AsyncClient:
    try:
        trusted = ssl.create_default_context(cafile=ca) if ca else True
    except ssl.SSLError:
        raise TapdiffError(f"{ca} holds no certificate in PEM form") from None
    except OSError as error:
        raise TapdiffError(f"cannot read {ca}: {error.strerror}") from None
    try:
        return httpx2.AsyncClient(
            verify=trusted,
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=_IDLE_SECONDS),
        )
    except (ImportError, ValueError, httpx2.InvalidURL):  # their messages may hold the proxy's password
        raise TapdiffError(
            "HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is set to something that is not an HTTP proxy"
        ) from None


def _header_list(headers: httpx2.Headers) -> Headers:
    return [(name.decode(errors="replace"), value.decode(errors="replace")) for name, value in headers.raw]


def _root_cause(error: BaseException) -> str:
    """Return the message of the first cause, such as "Connection refused", which the wrappers around it lose."""
    message = type(error).__name__
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, ssl.SSLWantReadError | asyncio.CancelledError):
        message = "Connection refused" if isinstance(cause, ConnectionRefusedError) else str(cause) or message
        cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause.__cause__ or cause.__context__
    return message
