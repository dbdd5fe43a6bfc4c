from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tapdiff.tap.recorder.messages import RawExchange, SocketClosed, SocketData, SocketOpened, WriterConfig
from tapdiff.tap.recorder.writer_process import CaptureWriter, decoded
from tapdiff.tap.store.folder import create_capture
from tests.support import traffic
from tests.support.compression import flushed
from tests.support.origin import FRAMES
from tests.support.recording import stored


def raw_exchange(pieces=FRAMES, **fields):
    exchange = traffic.on_responses("Hi.", b"", fields)
    return RawExchange(
        exchange, only_if_model_call=False, pieces=pieces, times_ns=[n * 1000 for n in range(len(pieces))]
    )


def write(tmp_path, *batch):
    create_capture(tmp_path / "c")
    writer = CaptureWriter(WriterConfig(tmp_path / "c"))
    counts = writer.write_batch(list(batch))
    writer.close()
    return counts, stored(tmp_path / "c")


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.sampled_from(["gzip", "br", "zstd"]), st.sets(st.integers(1, 400), max_size=20))
def test_any_chunking_of_a_compressed_stream_gives_the_same_body(encoding, cuts):
    wire = b"".join(flushed(FRAMES, encoding))
    pieces = [wire[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    exchange = decoded(raw_exchange(pieces, response_headers=[("Content-Encoding", encoding)]))
    assert (exchange.response_body, exchange.gaps) == (b"".join(FRAMES), [])
    assert sum(exchange.piece_sizes) == len(exchange.response_body)
    assert len(set(exchange.piece_times_us)) == len(exchange.piece_sizes)


def test_a_call_that_cannot_be_prepared_costs_no_other_call(tmp_path):
    broken = raw_exchange()
    broken.times_ns.pop()
    counts, kept = write(tmp_path, raw_exchange(), broken, raw_exchange())
    assert (len(kept), counts.calls, counts.lost) == (
        2,
        {"responses": 2},
        {"tapdiff failed on a call with ValueError": 1},
    )


def handshake():
    return replace(raw_exchange().exchange, method="GET", status=101, request_body=b"")


def test_a_socket_that_carried_nothing_is_kept_as_its_handshake(tmp_path):
    opened = handshake()
    _, kept = write(tmp_path, SocketOpened(opened), SocketClosed(opened.id, "client-closed", 2.0))
    assert [exchange.status for exchange in kept] == [101]


def test_messages_that_the_recorder_missed_are_a_gap_and_not_the_fault_of_the_server(tmp_path):
    opened = handshake()
    create = SocketData(opened.id, True, b'{"type": "response.create"}', 1.0)
    closed = SocketClosed(opened.id, "unknown", 2.0, missed_messages=True)
    assert [exchange.gaps for exchange in write(tmp_path, SocketOpened(opened), create, closed)[1]] == [
        ["response-body"]
    ]
