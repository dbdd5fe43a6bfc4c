"""A way from a hook to the layers that run its connection, for the few things that no hook tells."""

from mitmproxy import connection
from mitmproxy.proxy import layer
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers.http import HttpLayer


class KnowsLayers:
    """A base for addons."""

    def __init__(self) -> None:
        self._contexts: dict[str, Context] = {}

    def next_layer(self, data: layer.NextLayer) -> None:
        self._contexts[data.context.client.id] = data.context

    def client_disconnected(self, client: connection.Client) -> None:
        self._contexts.pop(client.id, None)

    def _http_layers(self, client: connection.Client) -> list[HttpLayer]:
        """A client that asked for a tunnel has two: the one that granted it, and the one within."""
        context = self._contexts.get(client.id)
        return [one for one in context.layers if isinstance(one, HttpLayer)] if context else []
