import gzip
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import pytest
import trustme

from tapdiff.tap.client import Client, target_for
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import header

KEY = "gw-0a1b2c3d4e5f6a7b8c9d"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def whole(body=b"{}", status=200, extra=""):
    return f"HTTP/1.1 {status} X\r\nConnection: close\r\n{extra}Content-Length: {len(body)}\r\n\r\n".encode() + body


@pytest.fixture
def serve():
    """Starts a server that writes the bytes that `answer(request)` yields, and gives its URL."""

    def start(answer, tls=None):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self.body = self.rfile.read(int(self.headers["content-length"]))
                with suppress(OSError):
                    for data in answer(self):
                        self.wfile.write(data)

        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        return f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"

    with ExitStack() as stack:
        yield start


def client(url, **options):
    return Client(target_for(f"{url}/v1", key_env="KEY", headers=["X-Team: a"], environ={"KEY": KEY}), **options)


def post(url, **options):
    with client(url, **options) as sender:
        return sender.send("POST", "/responses", b'{"model":"m"}')


def test_the_key_reaches_the_server_and_not_the_exchange(serve):
    seen = []

    def echo(request):
        seen.append((request.path, request.headers["authorization"], request.headers["x-team"], request.body))
        yield whole(b'{"error":"bad key %s"}' % KEY.encode(), 401)

    exchange = post(serve(echo))
    assert seen == [("/v1/responses", f"Bearer {KEY}", "a", b'{"model":"m"}')]
    assert (exchange.status, exchange.ending, exchange.request_body) == (401, "complete", b'{"model":"m"}')
    assert KEY.encode() not in msgspec.msgpack.encode(exchange)


def test_pieces_keep_their_times(serve):
    def stream(_):
        yield CHUNKED + chunk(b"data: 1\n\n")
        time.sleep(0.2)
        yield chunk(b"data: 22\n\n") + chunk(b"")

    exchange = post(serve(stream))
    assert (exchange.response_body, exchange.piece_sizes) == (b"data: 1\n\ndata: 22\n\n", [9, 10])
    assert exchange.headers_ms * 1000 <= exchange.piece_times_us[0] <= exchange.piece_times_us[1]
    assert 200 <= exchange.piece_times_us[1] / 1000 <= exchange.total_ms


def test_compression_is_undone(serve):
    url = serve(lambda _: [whole(gzip.compress(b"hello"), extra="Content-Encoding: gzip\r\n")])
    assert post(url).response_body == b"hello"


def test_a_cut_keeps_what_came(serve):
    exchange = post(serve(lambda _: [CHUNKED + chunk(b"data: 1\n\n")]))
    assert (exchange.status, exchange.ending, exchange.response_body) == (200, "upstream-closed", b"data: 1\n\n")


def test_a_refused_connection():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        exchange = post(f"http://127.0.0.1:{reserved.getsockname()[1]}")
    assert (exchange.status, exchange.ending, exchange.failure) == (None, "no-connection", "Connection refused")


def trickle(start, piece):
    yield start
    while True:
        time.sleep(0.02)
        yield piece


@pytest.mark.parametrize(("start", "piece"), [(CHUNKED, chunk(b":\n")), (b"HTTP/1.1 200 OK\r\nX: ", b"x")])
def test_the_timeout_holds_against_a_trickle(serve, start, piece):
    assert post(serve(lambda _: trickle(start, piece)), timeout=0.3).ending == "timeout"


@pytest.mark.parametrize(
    "answer", [whole(b"x" * 5000), whole(gzip.compress(b"x" * 5000), extra="Content-Encoding: gzip\r\n")]
)
def test_a_large_answer_is_capped_and_marked(serve, answer):
    exchange = post(serve(lambda _: [answer]), max_response_bytes=1000)
    assert (len(exchange.response_body), exchange.gaps) == (1000, ["response-body"])
    assert "1,000 bytes" in exchange.failure


def test_no_redirect_to_another_origin_is_followed(serve):
    reached = []
    elsewhere = serve(lambda request: reached.append(request) or [whole()])
    exchange = post(serve(lambda _: [whole(status=307, extra=f"Location: {elsewhere}/v1/responses\r\n")]))
    assert (exchange.status, reached) == (307, [])
    assert header(exchange.response_headers, "location").startswith(elsewhere)


def test_a_redirect_within_the_origin_is_followed_with_the_body(serve):
    url = serve(lambda r: [whole(r.body) if r.path == "/new" else whole(status=308, extra="Location: /new\r\n")])
    exchange = post(url)
    assert (exchange.url, exchange.status, exchange.response_body) == (f"{url}/new", 200, b'{"model":"m"}')


@pytest.mark.parametrize("location", ["/again", "http://[broken"])
def test_a_redirect_that_leads_nowhere_is_the_answer(serve, location):
    assert post(serve(lambda _: [whole(status=307, extra=f"Location: {location}\r\n")])).status == 307


def test_tls_is_verified_and_a_private_ca_can_be_named(serve, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    url = serve(lambda _: [whole()], context)
    refused = post(url)
    assert refused.ending == "no-connection"
    assert "certificate" in refused.failure.lower()
    assert post(url, ca=tmp_path / "ca.pem").status == 200


def test_a_bad_ca_file_is_refused(tmp_path):
    (tmp_path / "ca.pem").write_text("hello")
    with pytest.raises(TapdiffError, match="no certificate"):
        client("https://127.0.0.1", ca=tmp_path / "ca.pem")


def test_threads_send_at_once(serve):
    together = threading.Barrier(4, timeout=60)

    def echo(request):
        together.wait()
        yield whole(request.body)

    bodies = [b"%d" % number for number in range(8)]
    with client(serve(echo)) as sender, ThreadPoolExecutor(4) as pool:
        exchanges = list(pool.map(lambda body: sender.send("POST", "/responses", body), bodies))
    assert [exchange.response_body for exchange in exchanges] == bodies


def test_an_interrupt_ends_running_and_later_requests(serve):
    reached = threading.Event()
    url = serve(lambda _: reached.set() or trickle(CHUNKED, chunk(b":\n")))
    with client(url) as sender, ThreadPoolExecutor(1) as pool:
        running = pool.submit(sender.send, "POST", "/responses", b"{}")
        assert reached.wait(60)
        sender.interrupt()
        assert running.result().ending == sender.send("POST", "/responses", b"{}").ending == "interrupted"
