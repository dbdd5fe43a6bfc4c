"""HTTP/1.1 on 127.0.0.1, with or without TLS."""

import json
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Self
from urllib.parse import urlsplit

from . import chat, responses
from .wire import Json, RequestError, Response, encode, new_id


class ScriptedServer(ThreadingTCPServer):
    """Serves from a thread inside a `with` block. `pace` is the pause before each stream event, in seconds."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, *, port: int = 0, pace: float = 0, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.base_url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_address[1]}/v1"
        self.pace = pace
        self.stored: responses.Store = {}

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: ScriptedServer

    def version_string(self) -> str:
        return "scripted-server (no model)"

    def log_message(self, format: str, *args: object) -> None:
        """Stay quiet: the terminal belongs to the app and the recorder."""

    def handle(self) -> None:
        with suppress(ConnectionError, ssl.SSLError):  # a client may hang up, or distrust the certificate
            super().handle()

    def do_POST(self) -> None:
        try:
            answer = self._answer(self.rfile.read(int(self.headers.get("content-length", 0))))
        except RequestError as error:
            self._send_json(error.status, error.body)
            return
        if isinstance(answer, dict):
            self._send_json(200, answer)
        else:
            self._send_stream(answer)

    do_GET = do_POST

    def _answer(self, body: bytes) -> Response:
        try:
            match self.command, urlsplit(self.path).path:
                case "POST", "/v1/chat/completions":
                    return chat.create(json.loads(body))
                case "POST", "/v1/responses":
                    return responses.create(json.loads(body), self.server.stored)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise RequestError(f"The scripted server cannot read this request: {error!r}") from error
        raise RequestError(f"Invalid URL ({self.command} {self.path})", status=404)

    def _send_head(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in (headers | {"x-request-id": new_id("req_")}).items():
            self.send_header(name, value)
        self.end_headers()

    def _send_json(self, status: int, value: Json) -> None:
        body = encode(value)
        self._send_head(status, {"content-type": "application/json", "content-length": str(len(body))})
        self.wfile.write(body)

    def _send_stream(self, frames: Iterator[bytes]) -> None:
        self._send_head(200, {"content-type": "text/event-stream; charset=utf-8", "transfer-encoding": "chunked"})
        for frame in frames:
            time.sleep(self.server.pace)
            self.wfile.write(b"%x\r\n%b\r\n" % (len(frame), frame))
        self.wfile.write(b"0\r\n\r\n")
