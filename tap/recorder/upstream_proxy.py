"""The proxy that the environment names. The app would have used it, but mitmproxy ignores those variables."""

import asyncio
import base64
import contextlib
import ssl
import urllib.request
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import unquote_to_bytes, urlsplit

from mitmproxy import ctx, http
from mitmproxy.net.http.url import hostport
from mitmproxy.proxy import layer, layers

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.recorder.listener import Listener, bracketed, is_loopback, no_proxy_covers
from tapdiff.tap.recorder.mitmproxy_internals.layers import through_upstream_proxy


@dataclass(frozen=True)
class _ProxySetting:
    scheme: Literal["http", "https"]
    address: tuple[str, int]
    authorization: str | None = field(repr=False)


class UpstreamProxy:
    """An addon. It goes after mitmproxy's NextLayer, and after the recorder, which must not see the password."""

    def __init__(self, listeners: Sequence[Listener]) -> None:
        variables = urllib.request.getproxies_environment()
        self._exceptions = variables.get("no", "")
        self._proxies: dict[str, _ProxySetting] = {}
        for scheme in ("http", "https"):
            name = scheme if scheme in variables else "all"
            if name in variables and any(self._needs(listener, scheme) for listener in listeners):
                proxy = _parse(name, variables[name])
                if not any(listener.is_at(*proxy.address) for listener in listeners):
                    self._proxies[scheme] = proxy

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if self._proxies:
            request = flow.request
            proxy = self._proxy_for(request.scheme, request.host, request.port)
            flow.server_conn.via = (proxy.scheme, proxy.address) if proxy else None
            if proxy and proxy.scheme == request.scheme == "http" and "upgrade" not in request.headers:
                # mitmproxy would ask for a tunnel, which most proxies grant only to port 443.
                flow.server_conn.via = None
                request.authority = hostport("http", bracketed(request.host), request.port)
                request.data.host, request.data.port = proxy.address
                _authorize(request, proxy)

    def http_connect_upstream(self, flow: http.HTTPFlow) -> None:
        for proxy in self._proxies.values():
            if proxy.address == flow.server_conn.address:
                _authorize(flow.request, proxy)

    def next_layer(self, data: layer.NextLayer) -> None:
        """Sends the tunnels that are not decrypted the same way."""
        server = data.context.server
        if not isinstance(data.layer, layers.TCPLayer) or server.tls or not server.address:
            return
        if proxy := self._proxy_for("https", *server.address):
            server.via = (proxy.scheme, proxy.address)
            data.layer = through_upstream_proxy(data.context, data.layer)

    @contextlib.asynccontextmanager
    async def connect(self, host: str, port: int) -> AsyncIterator[tuple[asyncio.StreamReader, asyncio.StreamWriter]]:
        """Open a connection of the recorder's own to a TLS server, on the route that the app's would take."""
        proxy = self._proxy_for("https", host, port)
        secure = proxy and proxy.scheme == "https"
        roots = ssl.create_default_context(cafile=ctx.options.ssl_verify_upstream_trusted_ca) if secure else None
        reader, writer = await asyncio.open_connection(*proxy.address if proxy else (host, port), ssl=roots)
        with contextlib.closing(writer):
            if proxy:
                target = f"{bracketed(host)}:{port}"
                login = f"Proxy-Authorization: {proxy.authorization}\r\n" if proxy.authorization else ""
                writer.write(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n".encode())
                if not (await reader.readuntil(b"\r\n\r\n")).partition(b" ")[2].startswith(b"2"):
                    raise ConnectionRefusedError
            yield reader, writer

    def _needs(self, listener: Listener, scheme: str) -> bool:
        upstream = listener.upstream
        return upstream is None or (upstream.scheme == scheme and not self._is_exempt(upstream.host, upstream.port))

    def _proxy_for(self, scheme: str, host: str, port: int) -> _ProxySetting | None:
        return None if scheme not in self._proxies or self._is_exempt(host, port) else self._proxies[scheme]

    def _is_exempt(self, host: str, port: int) -> bool:
        return is_loopback(host) or no_proxy_covers(self._exceptions, host, port)


def _parse(name: str, url: str) -> _ProxySetting:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError
        secure = parts.scheme == "https"
        address = (parts.hostname, parts.port or (443 if secure else 80))
    except ValueError:
        raise TapdiffError(f"{name.upper()}_PROXY must be an http:// or https:// proxy's URL, or be unset") from None
    login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
    authorization = f"Basic {base64.b64encode(login).decode()}" if parts.username else None
    return _ProxySetting("https" if secure else "http", address, authorization)


def _authorize(request: http.Request, proxy: _ProxySetting) -> None:
    if proxy.authorization:
        request.headers["Proxy-Authorization"] = proxy.authorization
