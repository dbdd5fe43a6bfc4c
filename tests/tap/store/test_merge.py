import shutil

import pytest

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import Notice
from tapdiff.tap.store.folder import create_capture, segments
from tapdiff.tap.store.log import LogWriter
from tapdiff.tap.store.merge import Merged, merge_captures
from tests.support.importing import stored
from tests.support.traffic import on_responses, response, write_capture

A, B, C = (on_responses(text, response(text)) for text in "abc")
LOST = Notice("calls-lost", "the disk was full")


def test_calls_of_several_hosts_fall_into_one_order_and_notices_stay(tmp_path):
    hosts = [write_capture(tmp_path / "1", A, C), write_capture(tmp_path / "2", B, LOST)]
    assert merge_captures(hosts, tmp_path / "all") == Merged(3, 0)
    assert stored(tmp_path / "all") == ([A, B, C], ["the disk was full"])
    assert stored(hosts[0]) == ([A, C], [])
    assert {part.stat().st_mode & 0o777 for part in segments(tmp_path / "all")} == {0o600}


def test_a_call_counts_once_whichever_segments_hold_it(tmp_path):
    first, second = write_capture(tmp_path / "1", A, B, LOST), write_capture(tmp_path / "2", B, C)
    assert merge_captures([first, second, first], tmp_path / "all") == Merged(3, 3)
    assert stored(tmp_path / "all") == ([A, B, C], ["the disk was full"])


def test_of_two_copies_of_a_growing_segment_the_later_is_kept(tmp_path):
    create_capture(tmp_path / "late")
    with LogWriter(tmp_path / "late") as log:
        log.write([A])
        shutil.copytree(tmp_path / "late", tmp_path / "early")
        log.write([B])
    merge_captures([tmp_path / "early", tmp_path / "late"], tmp_path / "all")
    assert stored(tmp_path / "all") == ([A, B], [])


def test_nothing_is_overwritten_and_nothing_empty_is_left(tmp_path):
    full, empty = write_capture(tmp_path / "full", A), write_capture(tmp_path / "empty")
    with pytest.raises(TapdiffError, match="already exists"):
        merge_captures([empty], full)
    assert stored(full) == ([A], [])
    with pytest.raises(TapdiffError, match="no requests"):
        merge_captures([empty], tmp_path / "all")
    assert not (tmp_path / "all").exists()
