import os
import random
import shutil
from itertools import batched
from pathlib import Path

import pytest
from msgspec.structs import replace

from tapdiff.tap import prefixes
from tapdiff.tap.exchange import Exchange, Notice
from tapdiff.tap.store.folder import create_capture, segments
from tapdiff.tap.store.log import BLOCK_HEAD, LogWriter, close_after_crash, read_segment
from tests.support.traffic import completion, on_chat, user

CALL, OTHER_CALL = (on_chat(question, completion("A")) for question in ("One", "Two"))
(FORMAT_1,) = segments(Path(__file__).with_name("format-1"))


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


def test_a_log_cut_at_any_byte_gives_its_whole_records_and_is_damaged(written):
    segment, exchanges = written
    data, kept = segment.read_bytes(), []
    for size in range(len(data)):
        segment.write_bytes(data[:size])
        *records, notice = read_segment(segment)
        assert (records, notice.kind) == (exchanges[: len(records)], "damaged-log")
        kept.append(len(records))
    assert kept == sorted(kept)
    assert kept[-1] == 3


@pytest.fixture
def left_open(tmp_path):
    """A copy of a segment whose writer was idle, as a kill would leave it."""
    create_capture(tmp_path / "open")
    with LogWriter(tmp_path / "open") as log:
        log.write([CALL])
        size_after_one = segments(tmp_path / "open")[0].stat().st_size
        log.write([OTHER_CALL])
        shutil.copytree(tmp_path / "open", tmp_path / "killed")
    return segments(tmp_path / "killed")[0], size_after_one


def kinds(records):
    return [record.kind for record in records if isinstance(record, Notice)]


def test_a_killed_writer_is_told_from_a_cut_even_between_two_blocks(left_open):
    segment, size_after_one = left_open
    assert kinds(read_segment(segment)) == ["unfinished-log"]
    with segment.open("ab") as file:
        file.write(b"half a block")
    assert kinds(read_segment(segment)) == ["unfinished-log"]
    os.truncate(segment, size_after_one)
    assert kinds(read_segment(segment)) == ["damaged-log"]


@pytest.mark.parametrize("kind", ["closed", "open", "format 1"])
def test_any_wrong_bit_in_the_length_of_a_block_is_damage(written, left_open, tmp_path, kind):
    source = {"closed": written[0], "open": left_open[0], "format 1": FORMAT_1}[kind]
    data, copy = source.read_bytes(), tmp_path / "copy.seg"
    at = len(b"TAPDIFF\x02")
    while at < len(data):
        for bit in range(32):
            harmed = bytearray(data)
            harmed[at + bit // 8] ^= 1 << bit % 8
            copy.write_bytes(harmed)
            assert kinds(read_segment(copy)) == ["damaged-log"]
        at += BLOCK_HEAD.size + BLOCK_HEAD.unpack_from(data, at)[0]


def test_format_1_shows_a_cut_unless_it_falls_between_blocks(tmp_path):
    copy = tmp_path / "copy.seg"
    for lost_bytes, kind in [(BLOCK_HEAD.size, "unfinished-log"), (20, "damaged-log")]:
        copy.write_bytes(FORMAT_1.read_bytes()[:-lost_bytes])
        assert kinds(read_segment(copy)) == [kind]


def test_the_segment_of_a_writer_that_died_in_a_write_can_be_closed(left_open):
    segment, _ = left_open
    with segment.open("ab") as file:
        file.write(b"half a block")
    assert close_after_crash(segment.parent.parent, segment.name.rpartition("-")[0]) == [
        replace(call, request_body=b"", response_body=b"") for call in (CALL, OTHER_CALL)
    ]
    assert list(read_segment(segment)) == [CALL, OTHER_CALL]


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


@pytest.mark.parametrize("most_kept", [2, 128])
def test_interleaved_conversations_come_back_byte_for_byte(tmp_path, monkeypatch, most_kept):
    monkeypatch.setattr(prefixes, "_MOST_KEPT", most_kept)
    chance, exchanges = random.Random(0), []
    endings = [b"", b"]}", chance.randbytes(3000)]
    bodies = [chance.randbytes(3000)] * 5
    for n in range(300):
        which = chance.randrange(len(bodies))
        kept = chance.choice([None, None, None, -1, -100, 2048, 2049, 0])
        bodies[which] = bodies[which][:kept] + chance.randbytes(chance.choice([0, 1, 500, 3000]))
        for _ in range(chance.choice([0, 0, 1, 3])):
            at = chance.randint(0, len(bodies[which]))
            edit = chance.randbytes(chance.choice([0, 3, 900]))
            bodies[which] = bodies[which][:at] + edit + bodies[which][at + chance.choice([0, 5, 700]) :]
        exchanges.append(replace(CALL, id=str(n), request_body=bodies[which] + chance.choice(endings)))
    create_capture(tmp_path / "c")
    with LogWriter(tmp_path / "c", segment_bytes=200_000) as log:
        for block in batched(exchanges, 7):
            log.write(block)
    assert [record for segment in segments(tmp_path / "c") for record in read_segment(segment)] == exchanges


@pytest.mark.parametrize(
    ("history", "tools"), [("Long ago. " * 2000, ""), ("", "Finds it. " * 2000)], ids=["history", "tools"]
)
def test_what_is_sent_again_hardly_fills_a_segment(tmp_path, history, tools):
    create_capture(tmp_path / "c")
    with LogWriter(tmp_path / "c", segment_bytes=100_000) as log:
        for n in range(40):
            log.write([on_chat([user(history), user(f"Turn {n}")], completion("A"), tools=[tools])])
    assert len(segments(tmp_path / "c")) == 1


@pytest.mark.parametrize("has_checkpoints", [False, True])
def test_what_responses_echo_hardly_fills_a_segment_and_comes_back(tmp_path, has_checkpoints):
    create_capture(tmp_path / "c")
    chance, exchanges = random.Random(0), []
    tools = chance.randbytes(20_000).hex()
    with LogWriter(tmp_path / "c", segment_bytes=1_500_000) as log:
        for n in range(40):
            deltas = [chance.randbytes(20).hex() for _ in range(chance.choice([0, 10, 400]))]
            frames = [f"data: {data}\n\n".encode() for data in (f"{n}{tools}a", f"{tools}b", *deltas, f"{tools}{n}")]
            exchanges.append(replace(CALL, id=str(n), response_body=b"".join(frames)))
            for count in (1, 2, len(frames) - 1) if has_checkpoints else ():
                log.write([replace(exchanges[-1], response_body=b"".join(frames[:count]), in_flight=True)])
            log.write(exchanges[-1:])
    (segment,) = segments(tmp_path / "c")
    assert list(read_segment(segment)) == exchanges


def test_history_that_is_edited_hardly_fills_a_segment(tmp_path):
    create_capture(tmp_path / "c")
    history = [user(random.Random(n).randbytes(2000).hex()) for n in range(8)]
    with LogWriter(tmp_path / "c", segment_bytes=500_000) as log:
        for n in range(40):
            edited = [user(f"It is {n} past one."), *history[:4], user("." * n), *history[4:], user(f"Turn {n}")]
            log.write([on_chat(edited, completion("A"))])
    assert len(segments(tmp_path / "c")) == 1
