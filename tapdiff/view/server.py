"""Serves a `LivePage` on 127.0.0.1, to whoever has the token in its address."""

import asyncio
import logging
import os
import re
import secrets
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from http import HTTPStatus
from typing import Any, NoReturn

import msgspec
from tornado.httpserver import HTTPServer
from tornado.locks import Condition
from tornado.web import Application, Finish, HTTPError, RequestHandler

from tapdiff.tap.errors import TapdiffError
from tapdiff.view.live_page import LivePage

ADDRESS = "127.0.0.1"
# Another site can make its own name resolve to this address, but the browser then sends that name.
_HOST_NAMES = (ADDRESS, "localhost")
_REFRESH_SECONDS = 0.1
_LONGEST_WAIT = timedelta(seconds=25)  # for a change. Proxies and tunnels close a connection that is idle for longer
_LARGEST_REQUEST_BYTES = 1 << 16
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",  # the page has the rest of its policy
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((ADDRESS, port))
    except OSError as error:
        raise TapdiffError(f"cannot listen on {ADDRESS}:{port}: {os.strerror(error.errno or 0)}") from None


@dataclass
class Server:
    listener: socket.socket
    token: str = field(default_factory=lambda: secrets.token_urlsafe(24))
    changed: Condition = field(default_factory=Condition)

    @property
    def url(self) -> str:
        return f"http://{ADDRESS}:{self.listener.getsockname()[1]}/?token={self.token}"

    async def run(self, page: LivePage, should_stop: Callable[[], bool]) -> None:
        """Answer requests, and keep the page up to date."""
        routes = {"/": _Page, "/summary": _Summary, "/update": _Update, "/turn": _Turn, "/search": _Search}
        arguments = {"server": self, "page": page}
        application = Application(
            [(path, handler, arguments) for path, handler in routes.items()],
            default_handler_class=_Handler,
            default_handler_args=arguments,
            log_function=lambda _: None,  # each address holds the token
        )
        logging.getLogger("tornado.general").setLevel(logging.ERROR)
        server = HTTPServer(application, max_body_size=_LARGEST_REQUEST_BYTES)
        self.listener.setblocking(False)
        server.add_socket(self.listener)
        try:
            is_last = False
            while not is_last:
                is_last, version = should_stop(), page.turns.version  # a last round shows how the recording ended
                await asyncio.to_thread(page.refresh)
                if page.turns.version != version:
                    self.changed.notify_all()
                await asyncio.sleep(_REFRESH_SECONDS)
        finally:
            server.stop()
            await server.close_all_connections()
            self.changed.notify_all()
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})  # requests that are still open


class _Handler(RequestHandler):
    def initialize(self, server: Server, page: LivePage) -> None:
        self.server, self.page = server, page

    def set_default_headers(self) -> None:
        for name, value in _HEADERS.items():
            self.set_header(name, value)

    def compute_etag(self) -> None:
        return None

    def prepare(self) -> None:
        if self.request.host_name not in _HOST_NAMES or "Host" not in self.request.headers:
            self.refuse(HTTPStatus.FORBIDDEN, f"This page is served only as {' or '.join(_HOST_NAMES)}.")
        token = self.request.query_arguments.get("token", [b""])[-1]
        if not secrets.compare_digest(token, self.server.token.encode()):
            self.refuse(HTTPStatus.FORBIDDEN, "Open the address that `tapdiff view` printed, with its token.")

    async def get(self) -> None:
        self.refuse(HTTPStatus.NOT_FOUND, "There is no such page.")

    def refuse(self, status: HTTPStatus, reason: str) -> NoReturn:
        self.set_status(status)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        raise Finish(reason)

    def log_exception(self, *error: Any) -> None:
        """Report a bug without the request's address, which holds the token."""
        if not isinstance(error[1], HTTPError):
            logging.getLogger(__name__).error("This is a bug in tapdiff:", exc_info=error[1])

    def send_json(self, value: object) -> None:
        self.set_header("Content-Type", "application/json")
        self.write(msgspec.json.encode(value, enc_hook=str))


class _Page(_Handler):
    async def get(self) -> None:
        self.write(self.page.html())


class _Summary(_Handler):
    async def get(self) -> None:
        self.write(f"<!doctype html><body>{self.page.turns.summary.html}")


class _Update(_Handler):
    async def get(self) -> None:
        since = self.get_query_argument("since", "0")
        if not re.fullmatch("[0-9]{1,18}", since):
            self.refuse(HTTPStatus.BAD_REQUEST, "`since` must be a number.")
        if int(since) >= self.page.turns.version and self.page.turns.is_whole:
            await self.server.changed.wait(_LONGEST_WAIT)
        self.send_json(await asyncio.to_thread(self.page.update, int(since), self.get_query_argument("call", "")))


class _Turn(_Handler):
    async def get(self) -> None:
        try:
            turn = await asyncio.to_thread(self.page.turn, self.get_query_argument("call", ""))
        except TapdiffError as error:
            self.refuse(HTTPStatus.GONE, str(error))
        if turn is None:
            self.refuse(HTTPStatus.NOT_FOUND, "the capture has no such call")
        self.send_json(turn)


class _Search(_Handler):
    async def get(self) -> None:
        self.send_json(await asyncio.to_thread(self.page.search, self.get_query_argument("q", "")))
