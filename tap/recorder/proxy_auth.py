"""Who may use a listener, and where it must not connect."""

import base64
import secrets
from collections.abc import Mapping

from mitmproxy import connection, http
from mitmproxy.proxy import server_hooks
from mitmproxy.proxy.mode_specs import ProxyMode

from tapdiff.tap.recorder.listener import PROXY_USER, Listener

OWN_ADDRESS = "this address is tapdiff's forward proxy, and no base URL: record with --upstream"


class ProxyAuth:
    """An addon that goes before the recorder. mitmproxy's own proxyauth would also claim a reverse listener's keys."""

    def __init__(self, listeners: Mapping[ProxyMode, Listener]) -> None:
        self._listeners = listeners
        self._tunnels: set[str] = set()

    def http_connect(self, flow: http.HTTPFlow) -> None:
        if self._admit(flow):
            self._tunnels.add(flow.client_conn.id)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if flow.client_conn.id not in self._tunnels:
            self._admit(flow)

    def client_disconnected(self, client: connection.Client) -> None:
        self._tunnels.discard(client.id)

    def server_connect(self, data: server_hooks.ServerConnectionHookData) -> None:
        if data.server.address and self._listeners[data.client.proxy_mode].is_at(*data.server.address[:2]):
            data.server.error = OWN_ADDRESS

    def _admit(self, flow: http.HTTPFlow) -> bool:
        listener = self._listeners[flow.client_conn.proxy_mode]
        if listener.upstream:
            return True
        given = flow.request.headers.pop("proxy-authorization", "").rpartition(" ")[2]
        expected = base64.b64encode(f"{PROXY_USER}:{listener.password}".encode())
        if listener.password is None or secrets.compare_digest(given.encode(errors="replace"), expected):
            return True
        challenge = {"Proxy-Authenticate": 'Basic realm="tapdiff"'}
        flow.response = http.Response.make(407, "Use the proxy URL that tapdiff printed.\n", challenge)
        return False
