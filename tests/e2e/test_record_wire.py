"""What passes the recorder, and what is kept of each outcome."""

import json
import os
import resource
import signal
import socket
import ssl
import sys
import threading
import time
from contextlib import ExitStack
from itertools import accumulate, pairwise

import h2.connection
import h2.events
import httpx2
import pytest

from tapdiff.tap.protocols.read import read_call
from tapdiff.tap.recorder.mitmproxy_internals.patches import IDLE_SECONDS
from tapdiff.tap.zstd import zstd
from tests.support.cli import TAPDIFF
from tests.support.compression import flushed
from tests.support.origin import FRAMES, Authority, Http2Origin, Origin, held_stream, unused_port, whole_stream
from tests.support.recording import ASK, PATIENCE, eventually, recording, stored

BODY = b"".join(FRAMES)


class Bench:
    """One recorder for many tests. Each says how the origin answers, and gets the exchange that was stored."""

    def __init__(self, origin, run):
        self.origin, self.run = origin, run

    def prepare(self, answer):
        self.origin.answer, self.origin.release = answer, threading.Event()
        self._before = len(stored(self.run.capture))
        return self.run.client()

    def exchange(self):
        return eventually(lambda: stored(self.run.capture)[self._before :])[0]


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    with Origin() as origin, recording(tmp_path_factory.mktemp("wire") / "c", "--upstream", origin.base_url) as run:
        yield Bench(origin, run)


def raw_request(port, body=ASK, extra=b""):
    link = socket.create_connection(("127.0.0.1", port), PATIENCE)
    data = json.dumps(body).encode()
    link.sendall(b"POST /v1/responses HTTP/1.1\r\nHost: x\r\n%bContent-Length: %d\r\n\r\n%b" % (extra, len(data), data))
    return link


def read_until(link, end):
    data = b""
    while end not in data:
        more = link.recv(65536)
        assert more, data
        data += more
    return data


def test_an_event_arrives_before_the_next_is_sent_and_keeps_its_time(bench):
    with bench.prepare(held_stream).stream("POST", "/responses", json=ASK) as reply:
        pieces = reply.iter_raw()
        assert next(pieces) == FRAMES[0]
        time.sleep(0.1)
        bench.origin.release.set()
        assert b"".join(pieces) == b"".join(FRAMES[1:])
    kept = bench.exchange()
    assert (kept.response_body, kept.ending, kept.url) == (BODY, "complete", f"{bench.origin.base_url}/responses")
    assert kept.piece_sizes == [len(frame) for frame in FRAMES]
    assert kept.piece_times_us[1] - kept.piece_times_us[0] >= 100_000
    assert json.loads(kept.request_body) == ASK


def test_the_client_gets_the_same_bytes_and_chunks_as_without_the_recorder(bench):
    bench.prepare(whole_stream)
    seen = []
    for port in (bench.origin.port, bench.run.port):
        with raw_request(port, extra=b"X-Odd: a\r\nx-odd: b\r\n") as link:
            seen.append(read_until(link, b"\r\n0\r\n\r\n"))
    bench.exchange()
    assert seen[0] == seen[1]
    direct, proxied = ([line, *headers.items()[1:]] for line, headers in bench.origin.requests[-2:])
    assert direct == proxied


def test_chunks_that_are_split_across_reads_at_any_point_pass_whole(bench):
    wire = b"".join(b"%x\r\n%b\r\n" % (len(frame), frame) for frame in FRAMES)
    ends = list(accumulate(len(b"%x" % len(frame)) + len(frame) + 4 for frame in FRAMES))
    # After whole chunks; within a size line, its line end and the content; within and before a chunk's last line end.
    cuts = [
        0,
        ends[0],
        ends[2],
        ends[3] + 1,
        ends[4],
        ends[5] + 3,
        ends[6] + 20,
        ends[8] - 1,
        ends[9] - 2,
        ends[10],
        None,
    ]

    def answer(peer):
        peer.begin()
        for start, end in pairwise(cuts):
            peer.wfile.write(wire[start:end])
            time.sleep(0.03)
        peer.chunks(b"")

    assert bench.prepare(answer).post("/responses", json=ASK).content == BODY
    assert bench.exchange().response_body == BODY


@pytest.mark.parametrize("encoding", ["gzip", "br", "zstd"])
def test_a_compressed_stream_passes_as_it_is_and_is_stored_decoded(bench, encoding):
    sent = [piece for piece in flushed(FRAMES, encoding) if piece]

    def answer(peer):
        peer.begin(**{"content-encoding": encoding})
        peer.chunks(*sent, b"")

    asked = zstd.compress(json.dumps(ASK).encode())
    with bench.prepare(answer).stream("POST", "/responses", content=asked, headers={"content-encoding": "zstd"}) as got:
        assert b"".join(got.iter_raw()) == b"".join(sent)
    kept = bench.exchange()
    assert (kept.response_body, kept.piece_sizes) == (BODY, [len(frame) for frame in FRAMES])
    assert json.loads(kept.request_body) == ASK


def test_interim_responses_and_trailers_do_not_cost_the_answer(bench):
    def answer(peer):
        peer.head(102, {})
        time.sleep(0.03)
        peer.head(103, {"link": "</a>; rel=preload"})
        peer.begin()
        peer.chunks(*FRAMES)
        peer.wfile.write(b"0\r\nserver-timing: total;dur=1\r\n\r\n")

    assert bench.prepare(answer).post("/responses", json=ASK, timeout=30).content == BODY
    kept = bench.exchange()
    assert (kept.status, kept.ending, kept.response_body) == (200, "complete", BODY)


def test_a_body_that_cannot_be_decoded_is_a_gap(bench):
    bench.prepare(lambda peer: peer.reply(200, b"\xff\x00\xfe", **{"content-encoding": "rot13"})).post("/responses")
    assert bench.exchange().gaps == ["response-body"]


@pytest.mark.parametrize(("status", "body"), [(404, b'{"error":{}}'), (502, b"<html>Bad Gateway</html>"), (204, b"")])
def test_errors_are_passed_on_and_kept(bench, status, body):
    reply = bench.prepare(lambda peer: peer.reply(status, body)).post("/v1/responses?x=%2F", json=ASK)
    kept = bench.exchange()
    assert (reply.status_code, reply.content) == (kept.status, kept.response_body) == (status, body)
    assert kept.url.endswith("/v1/v1/responses?x=%2F")


@pytest.mark.parametrize("how", ["close", "reset"])
def test_a_cut_stream_is_cut_for_the_client_too_and_its_start_is_kept(bench, how):
    def answer(peer):
        peer.begin()
        peer.chunks(*FRAMES[:3])
        peer.hold()
        peer.close_connection = True
        if how == "reset":
            peer.reset()

    with bench.prepare(answer).stream("POST", "/responses", json=ASK) as reply:
        pieces = reply.iter_raw()
        next(pieces)
        bench.origin.release.set()
        with pytest.raises(httpx2.RemoteProtocolError):
            list(pieces)
    kept = bench.exchange()
    assert (kept.ending, kept.status, kept.response_body) == ("upstream-closed", 200, b"".join(FRAMES[:3]))


def test_a_reset_before_the_headers_is_kept(bench):
    assert bench.prepare(lambda peer: peer.reset()).post("/responses", json=ASK).status_code == 502
    kept = bench.exchange()
    assert (kept.ending, kept.status) == ("upstream-closed", None)


def test_a_client_that_hangs_up_after_the_last_event_has_succeeded(bench):
    def answer(peer):
        peer.begin()
        peer.chunks(*FRAMES)
        peer.hold()

    bench.prepare(answer)
    with raw_request(bench.run.port, ASK | {"model": "hangs-up"}) as link:
        read_until(link, FRAMES[-1])
    kept = bench.exchange()
    assert (kept.ending, kept.response_body, read_call(kept).response.finish) == ("client-closed", BODY, "stop")
    bench.run.wait_for("hangs-up")
    assert next(line for line in bench.run.output.splitlines() if "hangs-up" in line).endswith("stop")


def test_a_request_that_is_never_finished_is_a_gap(bench):
    bench.prepare(whole_stream)
    with socket.create_connection(("127.0.0.1", bench.run.port)) as link:
        link.sendall(b"POST /v1/responses HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: 9\r\n\r\n{")
        read_until(link, b"100 Continue")
    kept = bench.exchange()
    assert (kept.ending, kept.gaps) == ("client-closed", ["request-body"])


def test_captured_text_cannot_drive_the_terminal(bench):
    bench.prepare(whole_stream).post("/responses", json=ASK | {"model": "\x1b[2J[red]loud[/red]"})
    bench.exchange()
    bench.run.wait_for(r"\x1b[2J[red]loud[/red]")
    assert "\x1b" not in bench.run.output


def test_a_finding_is_shown_under_its_call(bench):
    def answer(peer):
        peer.begin()
        peer.chunks(*FRAMES[:-1], b"")

    bench.prepare(answer).post("/responses", json=ASK | {"model": "stops-early"})
    bench.exchange()
    bench.run.wait_for("stops-early")
    under = eventually(lambda: bench.run.output.partition("stops-early")[2].splitlines()[1:])
    assert under[0].split()[:2] == ["error", "stream-never-finished"]


def test_a_request_of_50_mb(tmp_path):
    asked = json.dumps(ASK | {"input": "All work and no play. " * 2_400_000}).encode()
    assert len(asked) > 50 << 20
    with (
        Origin(lambda peer: peer.reply(200, {"same": peer.body == asked})) as origin,
        recording(tmp_path / "c", "--upstream", origin.base_url) as run,
    ):
        assert run.client().post("/responses", content=asked).json() == {"same": True}
    assert [kept.request_body == asked for kept in stored(run.capture)] == [True]


def test_500_streams_at_once_under_a_low_limit_of_open_files(tmp_path):
    script = 'ulimit -Sn 256; exec "$@"'
    launcher = ["sh", "-c", script, "sh", TAPDIFF]
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))  # this process holds both far ends
    with (
        Origin(held_stream) as origin,
        ExitStack() as links,
        recording(tmp_path / "c", "--upstream", origin.base_url, launcher=launcher) as run,
    ):
        streams = [links.enter_context(raw_request(run.port)) for _ in range(500)]
        for link in streams:
            read_until(link, FRAMES[0])
        origin.release.set()
        for link in streams:
            read_until(link, b"\r\n0\r\n\r\n")
    assert [(kept.response_body, kept.ending) for kept in stored(run.capture)] == [(BODY, "complete")] * 500


def test_a_refused_connection_is_kept(tmp_path):
    with (
        unused_port() as closed,
        recording(tmp_path / "c", "--upstream", f"http://127.0.0.1:{closed.getsockname()[1]}/v1") as run,
    ):
        assert run.client().post("/responses", json=ASK).status_code == 502
    [kept] = stored(run.capture)
    assert (kept.ending, kept.status, json.loads(kept.request_body)) == ("no-connection", None, ASK)
    assert "no connection" in run.output


# The real ten minutes are waited for only on request. Otherwise mitmproxy's default is made one second.
_SHORT_DEFAULT = """
from mitmproxy.optmanager import OptManager
add = OptManager.add_option
OptManager.add_option = lambda self, name, typespec, default, *a, **k: add(
    self, name, typespec, 1 if name == "tcp_timeout" else default, *a, **k)
from tapdiff.cli import main; main()
"""


def test_a_model_may_think_for_longer_than_the_default_timeout_of_mitmproxy(tmp_path):
    silence, launcher = (2.5, _SHORT_DEFAULT)
    if os.environ.get("TAPDIFF_SLOW_TESTS"):
        silence, launcher = (620, _SHORT_DEFAULT.splitlines()[-1])
    assert silence < IDLE_SECONDS

    def answer(peer):
        time.sleep(silence)
        whole_stream(peer)

    with (
        Origin(answer) as origin,
        recording(tmp_path / "c", "--upstream", origin.base_url, launcher=[sys.executable, "-c", launcher]) as run,
    ):
        assert run.client(timeout=None).post("/responses", json=ASK).content == BODY
    assert [kept.ending for kept in stored(run.capture)] == ["complete"]


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("ca"))


@pytest.fixture(scope="module")
def forward(tmp_path_factory, authority):
    with recording(tmp_path_factory.mktemp("h2") / "c", "--upstream-ca", authority.pem, "--host", "127.0.0.1") as run:
        yield run


def calls_to(run, origin, count=1):
    def kept():
        return [exchange for exchange in stored(run.capture) if exchange.url.startswith(origin.base_url)]

    eventually(lambda: len(kept()) >= count)
    return kept()


def test_http2_with_an_empty_frame_in_the_stream(forward, authority):
    def answer(link, stream):
        for frame in (FRAMES[0], b"", *FRAMES[1:]):
            link.send_data(stream, frame)
        link.end_stream(stream)

    with Http2Origin(answer, authority) as origin:
        reply = forward.client(http2=True).post(f"{origin.base_url}/responses", json=ASK)
    [kept] = calls_to(forward, origin)
    assert (reply.http_version, reply.content) == ("HTTP/2", BODY)
    assert (kept.http_version, kept.response_body, kept.ending) == ("HTTP/2.0", BODY, "complete")


def test_an_http2_stream_that_the_server_resets_is_blamed_on_the_server(forward, authority):
    def answer(link, stream):
        link.send_data(stream, FRAMES[0])
        link.reset_stream(stream, 8)

    with Http2Origin(answer, authority) as origin, forward.client(http2=True) as client:
        with pytest.raises(httpx2.RemoteProtocolError):
            client.post(f"{origin.base_url}/responses", json=ASK)
        assert [(kept.ending, kept.response_body) for kept in calls_to(forward, origin)] == [
            ("upstream-closed", FRAMES[0])
        ]


def test_an_http2_stream_that_the_client_cancels_is_blamed_on_the_client(forward, authority):
    trusted = ssl.create_default_context(cafile=forward.settings["SSL_CERT_FILE"])
    trusted.set_alpn_protocols(["h2"])
    with Http2Origin(lambda link, stream: link.send_data(stream, FRAMES[0]), authority) as origin:
        tunnel = socket.create_connection(("127.0.0.1", forward.port), PATIENCE)
        tunnel.sendall(b"CONNECT 127.0.0.1:%d HTTP/1.1\r\n\r\n" % origin.port)
        read_until(tunnel, b"\r\n\r\n")
        with trusted.wrap_socket(tunnel, server_hostname="127.0.0.1") as wire:
            link = h2.connection.H2Connection()
            link.initiate_connection()
            head = {":method": "POST", ":scheme": "https", ":authority": "127.0.0.1", ":path": "/v1/responses"}
            link.send_headers(1, list(head.items()))
            link.send_data(1, json.dumps(ASK).encode(), end_stream=True)
            wire.sendall(link.data_to_send())
            while not any(isinstance(event, h2.events.DataReceived) for event in link.receive_data(wire.recv(65536))):
                wire.sendall(link.data_to_send())
            link.reset_stream(1, 8)
            wire.sendall(link.data_to_send())
            assert [kept.ending for kept in calls_to(forward, origin)] == ["client-closed"]


def test_an_http2_client_of_an_http1_server_is_not_held_to_five_calls(forward, authority):
    with Origin(held_stream, authority.server()) as origin, forward.client(http2=True) as client, ExitStack() as stack:
        url = f"{origin.base_url}/responses"
        replies = [stack.enter_context(client.stream("POST", url, json=ASK)) for _ in range(12)]
        origin.release.set()
        assert [(reply.http_version, reply.read()) for reply in replies] == [("HTTP/2", BODY)] * 12
        assert not any("transfer-encoding" in reply.headers for reply in replies)


def test_an_http2_client_gets_through_again_once_the_server_is_back(forward, authority):
    with forward.client(http2=True) as client:
        with unused_port() as closed:
            port = closed.getsockname()[1]
            with pytest.raises(httpx2.TransportError):
                client.post(f"https://127.0.0.1:{port}/v1/responses", json=ASK)
        with Origin(tls=authority.server(), port=port) as origin:
            assert client.post(f"{origin.base_url}/responses", json=ASK).content == BODY
    assert [kept.ending for kept in calls_to(forward, origin, 2)] == ["no-connection", "complete"]


_COUNTS_CONNECTIONS = """
import gc, signal
from mitmproxy.connection import Server
def count(*_):
    gc.collect()
    print("holds", sum(type(one) is Server for one in gc.get_objects()), "connections", flush=True)
signal.signal(signal.SIGUSR1, count)
from tapdiff.cli import main; main()
"""


def test_an_http2_client_that_stays_does_not_pile_up_its_upstream_connections(tmp_path, authority):
    launcher = [sys.executable, "-c", _COUNTS_CONNECTIONS]
    with (
        Origin(tls=authority.server()) as origin,
        recording(tmp_path / "c", "--upstream-ca", authority.pem, launcher=launcher) as run,
        run.client(http2=True) as client,
    ):
        for _ in range(40):
            assert client.post(f"{origin.base_url}/responses", json=ASK).content == BODY
        run.process.send_signal(signal.SIGUSR1)
        run.wait_for("connections")
    assert int(run.output.split("holds ")[1].split()[0]) < 15
