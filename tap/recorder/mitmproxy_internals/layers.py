"""Access to the layers that run a connection, for the few things that no hook offers."""

from mitmproxy import connection, http
from mitmproxy.net.tls import starts_like_tls_record
from mitmproxy.proxy import layer, layers
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers.http import HttpLayer
from mitmproxy.proxy.layers.http._upstream_proxy import HttpUpstreamProxy


class LayerAccess:
    """A base for addons. It remembers each client's layers from the `next_layer` hook."""

    def __init__(self) -> None:
        self._contexts: dict[str, Context] = {}

    def next_layer(self, data: layer.NextLayer) -> None:
        self._contexts[data.context.client.id] = data.context

    def client_disconnected(self, client: connection.Client) -> None:
        self._contexts.pop(client.id, None)

    def client_reset_stream(self, flow: http.HTTPFlow) -> bool:
        """Return whether the client cancelled this one stream, as an HTTP/2 client can while it stays connected."""
        return any(
            getattr(stream, "flow", None) is flow and stream.client_state == stream.state_errored
            for http_layer in self._http_layers(flow.client_conn)
            for stream in http_layer.streams.values()
        )

    def forget_closed_upstreams(self, client: connection.Client) -> None:
        """Drop the client's closed upstream connections, which mitmproxy would keep and search until it leaves."""
        for http_layer in self._http_layers(client):
            closed = [one for one in http_layer.connections if one.timestamp_end and one is not client]
            in_use = {stream.context.server for stream in http_layer.streams.values()} if closed else set()
            for server in set(closed) - in_use:
                del http_layer.connections[server]

    def _http_layers(self, client: connection.Client) -> list[HttpLayer]:
        """Return two layers for a client that asked for a tunnel: the one that granted it, and the one within."""
        context = self._contexts.get(client.id)
        return [one for one in context.layers if isinstance(one, HttpLayer)] if context else []


def begins_tls_in_tunnel(data: layer.NextLayer) -> bool:
    """Return whether a client that was granted a tunnel has begun a TLS handshake in it."""
    context = data.context
    in_tunnel = any(isinstance(one, HttpLayer) for one in context.layers) and not context.client.tls
    return in_tunnel and starts_like_tls_record(data.data_client())  # type: ignore[no-untyped-call]


def untouched_tunnel(context: Context) -> layer.Layer:
    """Return a layer that relays bytes, and keeps no copy of them."""
    return layers.TCPLayer(context, ignore=True)


def through_upstream_proxy(context: Context, tunnel: layer.Layer) -> layer.Layer:
    """Return a layer that sends CONNECT to the proxy in `context.server.via`, and then runs `tunnel`."""
    return (HttpUpstreamProxy.make(context, send_connect=True) / tunnel)[0]
