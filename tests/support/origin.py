"""Servers on 127.0.0.1 that do on the wire just what a test tells them to. No model runs."""

import json
import select
import socket
import ssl
import struct
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

import h2.config
import h2.connection
import h2.events
import trustme
import wsproto
import wsproto.events

from tests.support import traffic

EVENTS = traffic.response_events(traffic.response("Hello from the script."))
FRAMES = [traffic.frame(event) for event in EVENTS]
SSE = {"content-type": "text/event-stream"}
PRIVATE_NAME = "api.example.test"  # no resolver knows it, so only `Corporate` can reach it

_earlier_addresses = set()  # a recorder that several tests share would take a new server at one for the old server


class Authority:
    """A private CA, saved as `pem`."""

    def __init__(self, folder):
        self.ca = trustme.CA()
        self.pem = folder / "private-ca.pem"
        self.ca.cert_pem.write_to_path(self.pem)

    def server(self, *names, alpn="http/1.1", **certificate):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols([alpn])
        self.ca.issue_cert(*names or ("127.0.0.1", "localhost", PRIVATE_NAME), **certificate).configure_cert(context)
        return context


class _Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, handler, tls=None, port=0):
        super().__init__(("127.0.0.1", port), handler)
        while not port and self.server_address in _earlier_addresses:
            self.server_close()
            super().__init__(("127.0.0.1", 0), handler)
        _earlier_addresses.add(self.server_address)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.port = self.server_address[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.base_url = f"{self.url}/v1"
        self.release = threading.Event()  # what an answer that holds back waits for
        self.requests = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release.set()
        self.shutdown()
        self.server_close()


class Peer(BaseHTTPRequestHandler):
    """One HTTP/1.1 request, with the means to answer it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(OSError):  # many tests hang up
            super().handle()

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append((self.requestline, self.headers))
        self.server.answer(self)

    do_GET = do_PUT = do_DELETE = do_CONNECT = do_POST

    def head(self, status, headers):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def reply(self, status, body, **headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.head(status, {"content-type": "application/json", "content-length": len(data)} | headers)
        self.wfile.write(data)

    def begin(self, status=200, **headers):
        self.head(status, SSE | {"transfer-encoding": "chunked"} | headers)

    def chunks(self, *chunks):
        """All in one write. An empty one ends the body."""
        self.wfile.write(b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks))

    def hold(self):
        self.server.release.wait(900)

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        socket.close(self.connection.detach())
        self.close_connection = True

    def messages(self):
        """Accepts a WebSocket, and yields the client's messages. Answer them with `say`."""
        self.close_connection = True
        self._socket = wsproto.WSConnection(wsproto.ConnectionType.SERVER)
        self._socket.initiate_upgrade_connection([(k.encode(), v.encode()) for k, v in self.headers.items()], self.path)
        self.wfile.write(self._socket.send(wsproto.events.AcceptConnection()))
        text = ""
        while data := self.rfile.read1():
            self._socket.receive_data(data)
            for event in self._socket.events():
                if isinstance(event, wsproto.events.TextMessage):
                    text += event.data
                    if event.message_finished:
                        yield json.loads(text)
                        text = ""
                elif isinstance(event, wsproto.events.Ping | wsproto.events.CloseConnection):
                    self.wfile.write(self._socket.send(event.response()))
                    if isinstance(event, wsproto.events.CloseConnection):
                        return

    def say(self, event):
        self.wfile.write(self._socket.send(wsproto.events.TextMessage(json.dumps(event))))


def whole_stream(peer):
    peer.begin()
    peer.chunks(*FRAMES, b"")


def held_stream(peer):
    """The first event at once, and the rest on `release`."""
    peer.begin()
    peer.chunks(FRAMES[0])
    peer.hold()
    peer.chunks(*FRAMES[1:], b"")


class Origin(_Server):
    def __init__(self, answer=whole_stream, tls=None, port=0):
        super().__init__(Peer, tls, port)
        self.answer = answer


class Corporate(Origin):
    """A proxy that sends every request to one port of 127.0.0.1, whatever host it names."""

    def __init__(self, to_port):
        super().__init__(self._relay)
        self.to_port = to_port

    def _relay(self, peer):
        peer.close_connection = True
        with socket.create_connection(("127.0.0.1", self.to_port)) as far:
            if peer.command == "CONNECT":
                peer.head(200, {})
            else:
                kept = "".join(f"{k}: {v}\r\n" for k, v in peer.headers.items() if not k.lower().startswith("proxy-"))
                far.sendall(f"{peer.command} {urlsplit(peer.path).path} HTTP/1.1\r\n{kept}\r\n".encode() + peer.body)
            other = {far: peer.connection, peer.connection: far}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


class _Http2Peer(BaseRequestHandler):
    def handle(self):
        link = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        link.initiate_connection()
        with suppress(OSError):
            while data := self.request.recv(65536):
                for event in link.receive_data(data):
                    if isinstance(event, h2.events.StreamEnded):
                        link.send_headers(event.stream_id, [(":status", "200"), *SSE.items()])
                        self.server.answer(link, event.stream_id)
                self.request.sendall(link.data_to_send())


class Http2Origin(_Server):
    """`answer` gets the h2 connection and a stream whose headers are sent."""

    def __init__(self, answer, authority):
        super().__init__(_Http2Peer, authority.server(alpn="h2"))
        self.answer = answer


def unused_port():
    """Bound, so that nothing else takes it, and refusing connections. Close it to free the port."""
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    return holder
