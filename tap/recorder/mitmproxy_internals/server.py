"""mitmproxy's connection handling, on sockets that tapdiff has opened.

mitmproxy's own listeners would bind later, open a UDP port too, and queue only 100 connections.
"""

import asyncio
import contextlib
import socket

from mitmproxy.addons.proxyserver import Proxyserver
from mitmproxy.proxy.mode_servers import ServerInstance
from mitmproxy.proxy.mode_specs import ProxyMode

_POLL_SECONDS = 0.01
_CLOSE_SECONDS = 1  # a client that reads nothing must not keep the recorder from ending


class ProxyServer:
    def __init__(self) -> None:
        self.addon = Proxyserver()  # type: ignore[no-untyped-call]

    @property
    def open_connections(self) -> int:
        return len(self.addon.connections)

    async def listen(self, mode: ProxyMode, listening: socket.socket, backlog: int) -> asyncio.Server:
        instance: ServerInstance[ProxyMode] = ServerInstance.make(mode, self.addon)

        async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with contextlib.suppress(asyncio.CancelledError):  # early 3.12 releases would print it at exit
                await instance.handle_stream(reader, writer)

        return await asyncio.start_server(accept, sock=listening, backlog=backlog)

    async def close_connections(self) -> None:
        """Tell clients at once that the proxy has gone. They still get what was already written to them."""
        for handler in list(self.addon.connections.values()):
            await handler.on_timeout()
        for _ in range(round(_CLOSE_SECONDS / _POLL_SECONDS)):
            await asyncio.sleep(_POLL_SECONDS)
            if not self.addon.connections:
                return
