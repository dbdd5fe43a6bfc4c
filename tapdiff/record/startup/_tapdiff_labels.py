"""Adds the test and the call site to a request as headers, at the moment that a client writes it to a connection.

By then the request is signed, and the app no longer sees it. The connection also shows whether the recorder will read
the request and remove the headers. A request that goes around the recorder, or through a tunnel, gets none.
"""

from __future__ import annotations

import os

from _tapdiff_hooks import after_import, attempt, before_call
from _tapdiff_origin import call_site, current_test

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from contextvars import ContextVar
    from typing import Any

__tracebackhide__ = True

# As in tap/exchange.py and tap/recorder/trust.py, which the app's Python cannot import.
_TEST_HEADER = "x-tapdiff-test"
_CALL_SITE_HEADER = "x-tapdiff-call-site"
CA_NAME = b"tapdiff recorder"

LISTENERS = os.environ.get("TAPDIFF_LISTENERS", "").split()  # each as host:port
_LONGEST_LABEL = 500  # characters; a test's parameter can be a whole document, and servers limit a request's head

_async_site: ContextVar[str | None] | None = None


def _labels(peer: tuple[str, int], tls: Any, present: Iterable[str], site: str | None = None) -> list[tuple[str, str]]:
    """Return the headers to add, given the connection's far end, its TLS object and the request's header names."""
    if f"{peer[0]}:{peer[1]}" not in LISTENERS or (tls and CA_NAME not in tls.getpeercert(True)):
        return []
    own = {name.lower() for name in present}
    labels = {_TEST_HEADER: current_test(), _CALL_SITE_HEADER: site or call_site()}
    return [(name, _encoded(label)) for name, label in labels.items() if label and name not in own]


def _encoded(label: str) -> str:
    from binascii import crc32
    from urllib.parse import quote

    if len(label) > _LONGEST_LABEL:
        label = f"{label[:_LONGEST_LABEL]}...{crc32(ascii(label).encode()):08x}"
    return quote(label, safe="/:[]", errors="backslashreplace")


def _socket_labels(sock: Any, present: Iterable[str]) -> list[tuple[str, str]]:
    return _labels(sock.getpeername(), sock if hasattr(sock, "getpeercert") else None, present)


def _transport_labels(transport: Any, present: Iterable[str]) -> list[tuple[str, str]]:
    return _labels(transport.get_extra_info("peername"), transport.get_extra_info("ssl_object"), present)


def _note_site(_: Any, request: Any) -> None:
    """Take the call site before an async request connects.

    anyio ends its attempts to connect by throwing into the task. Until the task next waits, some Pythons, such as
    3.12.1, leave each frame that waits for an async generator out of the stack.
    """
    from contextvars import ContextVar

    global _async_site
    _async_site = _async_site or ContextVar("tapdiff_call_site")
    _async_site.set(call_site())


def _label_httpcore(connection: Any, request: Any, **_: Any) -> None:
    if request.method != b"CONNECT":
        site = _async_site.get(None) if _async_site and hasattr(connection, "aclose") else None
        info, present = connection._network_stream.get_extra_info, (name.decode() for name, _ in request.headers)
        labels = _labels(info("server_addr"), info("ssl_object"), present, site)
        request.headers = [*request.headers, *((name.encode(), value.encode()) for name, value in labels)]


def _label_aiohttp(writer: Any, request_line: str, headers: Any) -> tuple[Any, ...]:
    headers = headers.copy()
    if not request_line.startswith("CONNECT "):
        headers.extend(_transport_labels(writer.transport, headers))
    return writer, request_line, headers


def _note_websocket(connection: Any, sock: Any, *_args: Any, **_: Any) -> None:
    """Ask the socket before the connection starts a thread: while that reads session tickets, `getpeercert` fails."""
    connection._tapdiff_labels = _socket_labels(sock, ())


def _label_websocket(connection: Any, own_headers: Any, *others: Any) -> tuple[Any, ...]:
    from websockets.datastructures import Headers

    headers = Headers(own_headers or {})
    is_async = hasattr(connection, "transport")
    labels = _transport_labels(connection.transport, ()) if is_async else connection._tapdiff_labels
    headers.update([(name, value) for name, value in labels if name not in headers])
    return (connection, headers, *others)


def _label_http_client(connection: Any) -> None:
    present = (line.partition(b":")[0].decode() for line in connection._buffer)
    if connection._method != "CONNECT":
        for name, value in _socket_labels(connection.sock, present):
            connection.putheader(name, value)


def _patch_http_client(module: Any) -> None:
    """urllib, urllib3, requests and botocore all write through this class."""
    original = module.HTTPConnection.endheaders

    def will_connect_to_listener(connection: Any) -> bool:
        is_listener = any(listener.endswith(f":{connection.port}") for listener in LISTENERS)
        return is_listener and connection.sock is None and bool(connection.auto_open and connection._buffer)

    def endheaders(self: Any, *args: Any, **kwargs: Any) -> Any:
        if attempt(will_connect_to_listener, self):
            self.connect()  # as the original is about to, and with the same errors
        attempt(_label_http_client, self)
        return original(self, *args, **kwargs)

    module.HTTPConnection.endheaders = endheaders


def _patch_method(module: str, class_name: str, method: str, prepare: Any) -> None:
    after_import(module, lambda imported: before_call(getattr(imported, class_name), method, prepare))


def install() -> None:
    after_import("http.client", _patch_http_client)
    for package in ("httpcore", "httpcore2"):  # below httpx and httpx2
        _patch_method(f"{package}._async.connection_pool", "AsyncConnectionPool", "handle_async_request", _note_site)
        for module, class_name in (
            ("_sync.http11", "HTTP11Connection"),
            ("_sync.http2", "HTTP2Connection"),
            ("_async.http11", "AsyncHTTP11Connection"),
            ("_async.http2", "AsyncHTTP2Connection"),
        ):
            _patch_method(f"{package}.{module}", class_name, "_send_request_headers", _label_httpcore)
    _patch_method("aiohttp.http_writer", "StreamWriter", "write_headers", _label_aiohttp)
    _patch_method("websockets.sync.client", "ClientConnection", "__init__", _note_websocket)
    for module in ("websockets.sync.client", "websockets.asyncio.client"):
        _patch_method(module, "ClientConnection", "handshake", _label_websocket)
