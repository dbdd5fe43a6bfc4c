"""The proxy that the environment names. mitmproxy ignores those variables, and the app would not have."""

import base64
import contextlib
import ipaddress
import urllib.request
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import unquote_to_bytes, urlsplit

from mitmproxy import http
from mitmproxy.net.http.url import hostport
from mitmproxy.proxy import layer, layers
from mitmproxy.proxy.layers.http._upstream_proxy import HttpUpstreamProxy

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.recorder.listener import Listener, bracketed, is_loopback


@dataclass(frozen=True)
class Hop:
    scheme: Literal["http", "https"]
    address: tuple[str, int]
    authorization: str | None = field(repr=False)


class CorporateProxy:
    """An addon. It goes after the recorder, which so never sees the password, and after mitmproxy's NextLayer."""

    def __init__(self, listeners: Sequence[Listener]) -> None:
        variables = urllib.request.getproxies_environment()
        self._exceptions = variables.get("no", "")
        self._hops: dict[str, Hop] = {}
        for scheme in ("http", "https"):
            name = scheme if scheme in variables else "all"
            if name in variables and any(self._needs(listener, scheme) for listener in listeners):
                hop = _parse(name, variables[name])
                if not any(listener.is_at(*hop.address) for listener in listeners):
                    self._hops[scheme] = hop

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if self._hops:
            request = flow.request
            hop = self._hop(request.scheme, request.host, request.port)
            flow.server_conn.via = (hop.scheme, hop.address) if hop else None
            if hop and hop.scheme == request.scheme == "http" and "upgrade" not in request.headers:
                # mitmproxy would ask for a tunnel, which most proxies grant only to port 443.
                flow.server_conn.via = None
                request.authority = hostport("http", bracketed(request.host), request.port)
                request.data.host, request.data.port = hop.address
                _log_in(request, hop)

    def http_connect_upstream(self, flow: http.HTTPFlow) -> None:
        for hop in self._hops.values():
            if hop.address == flow.server_conn.address:
                _log_in(flow.request, hop)

    def next_layer(self, data: layer.NextLayer) -> None:
        """Sends the tunnels that are not decrypted the same way."""
        server = data.context.server
        if not isinstance(data.layer, layers.TCPLayer) or server.tls or not server.address:
            return
        if hop := self._hop("https", *server.address):
            server.via = (hop.scheme, hop.address)
            data.layer = (HttpUpstreamProxy.make(data.context, send_connect=True) / data.layer)[0]

    def _needs(self, listener: Listener, scheme: str) -> bool:
        upstream = listener.upstream
        return upstream is None or (upstream.scheme == scheme and not self._is_exempt(upstream.host, upstream.port))

    def _hop(self, scheme: str, host: str, port: int) -> Hop | None:
        return None if scheme not in self._hops or self._is_exempt(host, port) else self._hops[scheme]

    def _is_exempt(self, host: str, port: int) -> bool:
        for entry in self._exceptions.split(","):
            with contextlib.suppress(ValueError):  # most entries, and most hosts, are names
                if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip(), strict=False):
                    return True
        by_name = urllib.request.proxy_bypass_environment  # type: ignore[attr-defined]
        return is_loopback(host) or bool(by_name(f"{host}:{port}", {"no": self._exceptions.replace("*.", ".")}))


def _parse(name: str, url: str) -> Hop:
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
    return Hop("https" if secure else "http", address, authorization)


def _log_in(request: http.Request, hop: Hop) -> None:
    if hop.authorization:
        request.headers["Proxy-Authorization"] = hop.authorization
