import os

from tapdiff.tap.store.folder import create_capture, segments
from tapdiff.tap.store.log import LogTail, LogWriter, SegmentReader
from tests.support.traffic import completion, on_chat

CALLS = [on_chat(f"Question {n}", completion("Yes.")) for n in range(4)]


def test_a_segment_that_grows_a_byte_at_a_time_gives_each_record_once(tmp_path):
    create_capture(tmp_path / "whole")
    with LogWriter(tmp_path / "whole") as log:
        for call in CALLS:
            log.write([call])
    growing = tmp_path / "growing.seg"
    reader, records = SegmentReader(growing), []
    with growing.open("wb", buffering=0) as file:
        for byte in segments(tmp_path / "whole")[0].read_bytes():
            assert not reader.finished
            file.write(bytes([byte]))
            records += reader.read_new()
    assert (records, reader.finished) == (CALLS, True)


def test_old_bytes_are_not_read_again(tmp_path):
    create_capture(tmp_path)
    with LogWriter(tmp_path) as log:
        log.write(CALLS[:1])
        tail = LogTail(tmp_path)
        assert list(tail.read_new()) == CALLS[:1]
        (segment,) = segments(tmp_path)
        with segment.open("r+b") as file:
            file.write(b"?" * segment.stat().st_size)
        log.write(CALLS[1:2])
        assert list(tail.read_new()) == CALLS[1:2]


def test_it_starts_at_the_last_closed_segment_and_finds_new_ones(tmp_path):
    create_capture(tmp_path)
    with LogWriter(tmp_path, segment_bytes=1) as log:
        log.write(CALLS[:1])
        os.utime(segments(tmp_path)[0], (0, 0))
        log.write(CALLS[1:2])
        tail = LogTail(tmp_path)
        assert list(tail.read_new()) == CALLS[1:2]
        assert list(tail.read_new()) == []
        log.write(CALLS[2:])
        assert list(tail.read_new()) == CALLS[2:]


def test_damage_is_told_once(tmp_path):
    create_capture(tmp_path)
    (tmp_path / "log" / "other.seg").write_bytes(b"something else")
    tail = LogTail(tmp_path)
    assert [notice.kind for notice in tail.read_new()] == ["damaged-log"]
    assert list(tail.read_new()) == []
