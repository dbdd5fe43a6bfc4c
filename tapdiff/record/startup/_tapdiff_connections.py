"""Makes two kinds of connection end as they would without a proxy, which the proxy cannot do from its side.

A client with roots of its own would reject the recorder's certificate, and one whose server is not up would learn of it
only after it had sent its request.
"""

from __future__ import annotations

import os

from _tapdiff_hooks import after_import, attempt, before_call
from _tapdiff_labels import CA_NAME, LISTENERS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

__tracebackhide__ = True

_OWN_ROOTS = os.environ.get("TAPDIFF_OWN_ROOTS", "")  # a folder, which tap/recorder/decryption.py reads
_CONNECT_SECONDS = 1  # a refusal comes at once


def _note_roots(context: Any, *args: Any, server_hostname: str | bytes = "", **_: Any) -> None:
    """Leave a file named after the host if this client would reject the recorder's CA, and remove it if not."""
    if not (host := os.fsdecode(server_hostname).lower()) or os.sep in host:
        return
    count = context.cert_store_stats()["x509_ca"]
    if getattr(context, "_tapdiff_roots", (None,))[0] != count:
        context._tapdiff_roots = count, any(CA_NAME in root for root in context.get_ca_certs(True))
    if context.verify_mode and not context._tapdiff_roots[1]:
        os.close(os.open(os.path.join(_OWN_ROOTS, host), os.O_CREAT | os.O_WRONLY))
    else:
        os.unlink(os.path.join(_OWN_ROOTS, host))


def _patch_ssl(module: Any) -> None:
    for method in ("wrap_socket", "wrap_bio"):
        before_call(module.SSLContext, method, _note_roots)


def _failure_to_connect(route: Callable[..., tuple[str, str]], *args: Any, **kwargs: Any) -> OSError | None:
    """Return why no connection can be made to the server of a plain HTTP request that failed at the recorder."""
    import socket
    from urllib.parse import urlsplit

    proxy, url = route(*args, **kwargs)
    server = urlsplit(url)
    if proxy not in LISTENERS or server.scheme != "http":
        return None
    try:
        socket.create_connection((server.hostname, server.port or 80), _CONNECT_SECONDS).close()
    except (ConnectionRefusedError, socket.gaierror) as error:
        return error
    return None


def _report_refusals(
    owner: Any, name: str, route: Callable[..., tuple[str, str]], as_error: Callable[[OSError], Exception]
) -> None:
    """Patch a method that sends a request. `route` takes its arguments, and returns the proxy and the URL."""
    from functools import wraps

    original = getattr(owner, name)

    def raise_if_refused(*args: Any, **kwargs: Any) -> None:
        if failure := attempt(_failure_to_connect, route, *args, **kwargs):
            raise as_error(failure) from failure

    def send(*args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except Exception:
            raise_if_refused(*args, **kwargs)
            raise

    async def send_async(*args: Any, **kwargs: Any) -> Any:
        try:
            return await original(*args, **kwargs)
        except Exception:
            raise_if_refused(*args, **kwargs)
            raise

    setattr(owner, name, wraps(original)(send_async if "async" in name else send))


def _patch_urllib(module: Any) -> None:
    def route(_handler: Any, _connection_class: Any, request: Any, **_: Any) -> tuple[str, str]:
        return request.host, request.full_url

    _report_refusals(module.AbstractHTTPHandler, "do_open", route, module.URLError)


def _patch_urllib3(module: Any) -> None:
    def route(pool: Any, _connection: Any, _method: str, url: str, *_args: Any, **_: Any) -> tuple[str, str]:
        return f"{pool.host}:{pool.port}", url

    def as_error(error: OSError) -> Any:
        return module.NewConnectionError(None, f"Failed to establish a new connection: {error}")

    _report_refusals(module.HTTPConnectionPool, "_make_request", route, as_error)


def _patch_httpcore(package: Any) -> None:
    def route(connection: Any, request: Any) -> tuple[str, str]:
        return f"{connection._proxy_origin.host.decode()}:{connection._proxy_origin.port}", bytes(request.url).decode()

    _report_refusals(package._sync.http_proxy.ForwardHTTPConnection, "handle_request", route, package.ConnectError)
    forward = package._async.http_proxy.AsyncForwardHTTPConnection
    _report_refusals(forward, "handle_async_request", route, package.ConnectError)


def install() -> None:
    if not _OWN_ROOTS:  # there is no forward proxy
        return
    after_import("ssl", _patch_ssl)
    after_import("urllib.request", _patch_urllib)
    after_import("urllib3.connectionpool", _patch_urllib3)
    for package in ("httpcore", "httpcore2"):
        after_import(package, _patch_httpcore)
