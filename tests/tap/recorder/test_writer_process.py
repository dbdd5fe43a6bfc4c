import json
import random
import re
import shutil
import string
import textwrap
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tapdiff.tap.exchange import Notice
from tapdiff.tap.recorder.messages import (
    MorePieces,
    RawExchange,
    SocketClosed,
    SocketData,
    SocketOpened,
    SocketProgress,
    WriterConfig,
    WriterStart,
)
from tapdiff.tap.recorder.writer_process import CaptureWriter, decoded
from tapdiff.tap.redact import redact
from tapdiff.tap.redact.deltas import JoinedStream
from tapdiff.tap.store.folder import create_capture, segments
from tapdiff.tap.store.growth import extension
from tapdiff.tap.store.log import SegmentReader
from tests.support import traffic
from tests.support.compression import flushed
from tests.support.origin import FRAMES
from tests.support.recording import in_flight, stored

CREATE = b'{"type": "response.create", "model": "m"}'
COMPLETED = b'{"type": "response.completed", "response": {"id": "resp_1"}}'


def raw_exchange(pieces=FRAMES, **fields):
    exchange = traffic.on_responses("Hi.", b"", fields)
    return RawExchange(
        exchange, only_if_model_call=False, pieces=pieces, times_ns=[n * 1000 for n in range(len(pieces))]
    )


def write(tmp_path, *batch):
    create_capture(tmp_path / "c")
    writer = CaptureWriter(WriterStart(WriterConfig(tmp_path / "c"), "first"))
    counts = writer.write_batch(list(batch))
    writer.close()
    return counts, stored(tmp_path / "c")


@settings(max_examples=60)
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


def test_a_request_on_a_socket_is_in_flight_until_its_response_ends(tmp_path):
    create_capture(tmp_path)
    writer, opened = CaptureWriter(WriterStart(WriterConfig(tmp_path), "first")), handshake()
    counts = writer.write_batch([SocketOpened(opened), SocketData(opened.id, True, CREATE, 1.0)])
    assert ([exchange.request_body for exchange in in_flight(tmp_path)], counts.calls) == ([CREATE], {})
    writer.write_batch([SocketData(opened.id, False, COMPLETED, 2.0)])
    writer.close()
    assert (in_flight(tmp_path), len(stored(tmp_path))) == ([], 1)


def test_a_restarted_writer_stores_a_repeated_batch_once_and_loses_only_what_was_half_read(tmp_path):
    create_capture(tmp_path / "live")
    first, opened = CaptureWriter(WriterStart(WriterConfig(tmp_path / "live"), "first")), handshake()
    request, response = SocketData(opened.id, True, CREATE, 1.0), SocketData(opened.id, False, COMPLETED, 2.0)
    first.write_batch([SocketOpened(opened), request, response, request])
    first.write_batch(unconfirmed := [raw_exchange()])
    capture = shutil.copytree(tmp_path / "live", tmp_path / "after the crash")
    first.close()

    second = CaptureWriter(WriterStart(WriterConfig(capture), "second", ["first"], [opened]))
    assert second.write_batch(unconfirmed).calls.total() == 1
    counts = second.write_batch([response, request, SocketData(opened.id, False, COMPLETED.replace(b"_1", b"_2"), 3.0)])
    second.close()
    assert (counts.calls.total(), counts.lost.total()) == (1, 1)
    assert len({exchange.id for exchange in stored(capture)}) == len(stored(capture)) == 3
    assert (len(in_flight(capture)), stored(capture, Notice)) == (1, [])


def test_a_forward_proxy_keeps_no_checkpoint_of_what_may_be_other_traffic(tmp_path):
    checkpoint = raw_exchange([], url="http://127.0.0.1/predict", status=None, in_flight=True)
    checkpoint.only_if_model_call = True
    write(tmp_path, checkpoint)
    assert in_flight(tmp_path / "c") == []


def flowing(capture, deltas, step=7, patterns=()):
    """Yield what a reader finds after each few events of a stream, and at last the writer."""
    create_capture(capture)
    writer = CaptureWriter(WriterStart(WriterConfig(capture, patterns), "first"))
    pieces = [traffic.frame({"type": "response.output_text.delta", "delta": delta}) for delta in deltas]
    head, times = raw_exchange([], in_flight=True), [n * 1000 for n in range(len(pieces))]
    writer.write_batch([head])
    reader = SegmentReader(*segments(capture))
    list(reader.read_new())
    for at in range(0, len(pieces), step):
        writer.write_batch([MorePieces(head.exchange.id, pieces[at : at + step], times[at : at + step], at + 1e3)])
        [checkpoint] = reader.read_new()
        assert (sum(checkpoint.piece_sizes), checkpoint.request_body) == (
            len(checkpoint.response_body),
            head.exchange.request_body,
        )
        yield "".join(json.loads(event)["delta"] for event in re.findall(rb"data: (.*)", checkpoint.response_body))
    assert in_flight(capture) == [checkpoint]
    writer.write_batch([finished := raw_exchange(pieces, id=head.exchange.id)])
    writer.close()
    assert stored(capture) == [redact(decoded(finished), patterns)]


def test_a_flowing_stream_is_searched_and_stored_once(tmp_path, monkeypatch):
    searched, stored_bytes, words = [], [], [f"{n} " for n in range(3000)]
    monkeypatch.setattr(
        "tapdiff.tap.redact.responses.JoinedStream",
        lambda body, sizes: searched.append(len(body)) or JoinedStream(body, sizes),
    )
    monkeypatch.setattr(
        "tapdiff.tap.store.log.extension",
        lambda *states: stored_bytes.append(len((rest := extension(*states))[1].response_body)) or rest,
    )
    texts = list(flowing(tmp_path, words, step=50))
    assert texts == ["".join(words[:end]) for end in range(50, 3001, 50)]
    size = len(stored(tmp_path)[0].response_body)
    assert (sum(stored_bytes), sum(searched) < 4 * size) == (size, True)


@pytest.mark.parametrize("step", [1, 13])
@pytest.mark.parametrize(
    ("template", "size", "pattern"),
    [
        ("ghp_{}", 36, None),
        ("DB_PASSWORD={}", 12, None),
        ("-----BEGIN PRIVATE " + "KEY-----\n{}", 640, None),
        ("Card {}", 16, r"Card \w{16}"),
    ],
)
def test_no_checkpoint_holds_a_part_of_a_secret(tmp_path, step, template, size, pattern):
    secret = "".join(random.Random(size).choices(string.ascii_letters + string.digits, k=size))
    text = "ab " * 110 + template.format("\n".join(textwrap.wrap(secret, 64))) + "\n." + "cd " * 110
    deltas = [text[at : at + 3] for at in range(0, len(text), 3)]
    for shown in flowing(tmp_path, deltas, step, [re.compile(pattern)] if pattern else ()):
        assert not [at for at in range(size - 7) if secret[at : at + 8] in shown]
    assert shown.count("ab ") == 110 and shown.count("cd ") > 80


def test_a_response_on_a_socket_grows_in_the_log(tmp_path):
    create_capture(tmp_path)
    writer, opened = CaptureWriter(WriterStart(WriterConfig(tmp_path), "first")), handshake()
    writer.write_batch([SocketOpened(opened), SocketData(opened.id, True, CREATE, 1.0)])
    delta = b'{"type": "response.output_text.delta", "delta": "Hi "}'
    for count in (1, 2):
        writer.write_batch([SocketData(opened.id, False, delta, 1.0 + count), SocketProgress(opened.id)])
        assert [exchange.response_body for exchange in in_flight(tmp_path)] == [delta * count]
    writer.close()
