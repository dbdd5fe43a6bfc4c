"""The player behind HTTP, on a thread of its own."""

import asyncio
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

from tornado.http1connection import HTTP1Connection
from tornado.httpserver import HTTPServer
from tornado.iostream import StreamClosedError
from tornado.web import Application, RequestHandler

from tapdiff.serve.player import Player
from tapdiff.serve.replies import RefusedError, Reply
from tapdiff.tap.content_encoding import MAX_DECODED_BYTES, decode_body

# A web page can point a name of its own at 127.0.0.1, and must not read the recorded answers that way.
_LOCAL_NAMES = ("127.0.0.1", "localhost", "host.docker.internal")


class _Handler(RequestHandler):
    def initialize(self, player: Player, on_reply: Callable[[Reply], None]) -> None:
        self._player, self._on_reply = player, on_reply

    def compute_etag(self) -> None:
        return None

    async def post(self) -> None:
        reply = self._reply()
        self._on_reply(reply)
        self.set_status(reply.status)
        self.set_header("server", "tapdiff serve (no model)")
        for name, value in reply.headers.items():
            self.set_header(name, value)
        with suppress(StreamClosedError):  # the app may hang up at any time
            for piece in filter(None, reply.pieces):
                self.write(piece)
                if reply.streamed:
                    await self.flush()
            if reply.dropped:
                self.detach().close()

    get = delete = put = patch = post

    def _reply(self) -> Reply:
        request = self.request
        if request.host_name not in _LOCAL_NAMES:
            return RefusedError(403, "tapdiff serve answers only as 127.0.0.1 or localhost.").reply
        if request.headers.get("upgrade", "").lower() == "websocket":
            return RefusedError(426, "tapdiff serve speaks HTTP, not WebSocket.").reply
        if isinstance(request.connection, HTTP1Connection):
            request.connection.stream.set_nodelay(True)
        body = decode_body(request.body, request.headers.get("content-encoding", ""))
        return self._player.respond(request.method or "", request.uri or "", body)


@contextmanager
def serving(player: Player, listening: socket.socket, on_reply: Callable[[Reply], None]) -> Iterator[None]:
    """One event loop answers every connection, so the player sees one request at a time."""
    stopper: Future[Callable[[], object]] = Future()

    async def run() -> None:
        routes = [(r".*", _Handler, {"player": player, "on_reply": on_reply})]
        application = Application(routes, log_function=lambda _: None)
        server = HTTPServer(application, max_body_size=MAX_DECODED_BYTES, max_buffer_size=MAX_DECODED_BYTES)
        listening.setblocking(False)
        server.add_socket(listening)
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        stopper.set_result(lambda: loop.call_soon_threadsafe(stop.set))
        await stop.wait()
        server.stop()
        await server.close_all_connections()

    thread = threading.Thread(target=asyncio.run, args=[run()], name="tapdiff-serve", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopper.result()()
        thread.join()
