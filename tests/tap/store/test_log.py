import random

import pytest

from tapdiff.tap.exchange import Exchange, Notice
from tapdiff.tap.store.folder import create_capture, segments
from tapdiff.tap.store.log import LogWriter, read_segment
from tests.support.traffic import completion, on_chat, user


@pytest.fixture
def written(tmp_path):
    create_capture(tmp_path / "c")
    exchanges = [on_chat(f"Question {n}", completion("A")) for n in range(3)]
    with LogWriter(tmp_path / "c") as log:
        for exchange in exchanges:
            log.write([exchange])
    return segments(tmp_path / "c")[0], exchanges


def test_what_is_written_is_read(written):
    segment, exchanges = written
    assert list(read_segment(segment)) == exchanges


def test_a_log_torn_at_any_byte_gives_its_whole_records_and_says_so(written):
    segment, exchanges = written
    data, kept = segment.read_bytes(), []
    for size in range(len(data)):
        segment.write_bytes(data[:size])
        *records, notice = read_segment(segment)
        assert (records, notice.kind) == (exchanges[: len(records)], "unfinished-log")
        kept.append(len(records))
    assert kept == sorted(kept)
    assert kept[-1] == 3


def test_a_flipped_byte_is_damage_not_data(written):
    segment, exchanges = written
    data = bytearray(segment.read_bytes())
    data[-12] ^= 1
    segment.write_bytes(data)
    *records, notice = read_segment(segment)
    assert (records, type(notice), notice.kind) == (exchanges[:2], Notice, "damaged-log")


def test_a_long_log_rolls_into_segments(tmp_path):
    create_capture(tmp_path / "c")
    with LogWriter(tmp_path / "c", segment_bytes=1000) as log:
        for n in range(10):
            log.write([on_chat(f"Question {n}", completion("A"))])
    records = [record for segment in segments(tmp_path / "c") for record in read_segment(segment)]
    assert len(segments(tmp_path / "c")) > 2
    assert [type(record) for record in records] == [Exchange] * 10


def test_history_that_is_sent_again_is_stored_once(tmp_path):
    create_capture(tmp_path / "c")
    history = [user(random.Random(0).randbytes(100_000).hex())]
    with LogWriter(tmp_path / "c") as log:
        for n in range(40):
            log.write([on_chat([*history, user(f"Turn {n}")], completion("A"))])
    assert segments(tmp_path / "c")[0].stat().st_size < 150_000
