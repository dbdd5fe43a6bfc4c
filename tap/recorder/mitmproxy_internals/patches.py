"""Addons and options for where stock mitmproxy would fail an app's calls, or grow without bound."""

import asyncio
from collections import defaultdict

from mitmproxy import connection, ctx, http, tls
from mitmproxy.proxy import layer, layers, server_hooks

from tapdiff.tap.recorder.mitmproxy_internals.layers import LayerAccess, untouched_tunnel

# mitmproxy hangs up after ten silent minutes, and a model may think for longer. Zero would not turn that off.
IDLE_SECONDS = 24 * 60 * 60
# Connecting only once a request is read gives every failure a flow, and lets an upstream proxy be chosen.
OPTIONS = {"connection_strategy": "lazy", "tcp_timeout": IDLE_SECONDS}

_MAX_UPSTREAM_CONNECTIONS = 10_000
_HTTP2_PREFACE = b"PRI * HTTP/2.0"


class ConnectionPatches(LayerAccess):
    """An addon, for `record` and for mitmdump alike."""

    def __init__(self) -> None:
        super().__init__()
        self._failed: dict[str, list[connection.Connection]] = defaultdict(list)

    def client_connected(self, client: connection.Client) -> None:
        """Lift the limit that gives an HTTP/2 client of an HTTP/1.1 server only five calls at a time."""
        if handler := ctx.master.addons.lookup["proxyserver"].connections.get(client.id):
            handler.max_conns = defaultdict(lambda: asyncio.Semaphore(_MAX_UPSTREAM_CONNECTIONS))

    def server_connect_error(self, data: server_hooks.ServerConnectionHookData) -> None:
        self._remember_failure(data.client, data.server)

    def tls_failed_server(self, data: tls.TlsData) -> None:
        self._remember_failure(data.context.client, data.conn)

    def request(self, flow: http.HTTPFlow) -> None:
        # One failed attempt to connect would fail every later call of an HTTP/2 client, untried.
        for server in self._failed.pop(flow.client_conn.id, ()):
            server.error = None
        self.forget_closed_upstreams(flow.client_conn)

    def client_disconnected(self, client: connection.Client) -> None:
        super().client_disconnected(client)
        self._failed.pop(client.id, None)

    def _remember_failure(self, client: connection.Client, server: connection.Connection) -> None:
        if client.connected:
            self._failed[client.id].append(server)


class PassThrough:
    """An addon for `record` alone, where no flow is looked at later. It goes after NextLayer and the recorder."""

    def next_layer(self, data: layer.NextLayer) -> None:
        """Tunnels keep no copy of their bytes, and cleartext HTTP/2 such as gRPC is tunnelled, not refused."""
        context = data.context
        first_bytes: bytes = data.data_client()  # type: ignore[no-untyped-call]
        cleartext_http2 = not context.client.tls and first_bytes.startswith(_HTTP2_PREFACE)
        if isinstance(data.layer, layers.TCPLayer) or (cleartext_http2 and len(context.layers) > 2):
            data.layer = untouched_tunnel(context)

    def websocket_message(self, flow: http.HTTPFlow) -> None:
        assert flow.websocket
        del flow.websocket.messages[:-1]
