"""What a log shows of unfinished calls and of its own damage reaches every reader: tables, merge and export."""

import os
import shutil

import pandas as pd
import pytest
from msgspec.structs import replace

from tapdiff.tap.har.export import export_har
from tapdiff.tap.importers import import_files
from tapdiff.tap.store import parallel
from tapdiff.tap.store.capture import open_capture
from tapdiff.tap.store.folder import create_capture, segments
from tapdiff.tap.store.log import LogTail, LogWriter
from tapdiff.tap.store.merge import merge_captures
from tests.support.traffic import on_responses, response, write_capture

A, B, C = (on_responses(text, response(text)) for text in "abc")


@pytest.fixture(autouse=True)
def no_workers(monkeypatch):
    """Forking would take longer than building these small segments."""
    monkeypatch.setattr(parallel, "MOST_WORKERS", 1)


def checkpoint(exchange, total_ms=100.0):
    unanswered = {"response_body": b"", "piece_sizes": [], "piece_times_us": []}
    return replace(exchange, **unanswered, total_ms=total_ms, ending="interrupted", in_flight=True)


def as_it_is(capture):
    return capture


def merged(capture):
    merge_captures([capture, capture], capture.with_name("merged"))
    return capture.with_name("merged")


def exported(capture):
    with capture.with_suffix(".har").open("wb") as file:
        export_har(capture, file)
    import_files([file.name], capture.with_name("imported"))
    return capture.with_name("imported")


passed_on = pytest.mark.parametrize("pass_on", [as_it_is, merged, exported])


def endings(capture):
    """Each call's ending, on which the calls, the raw exchanges and the tables must agree."""
    opened = open_capture(capture)
    from_calls = [(call.id, call.ending) for call in opened.calls]
    assert sorted((one.id, one.ending) for one in opened.exchanges(opened.calls)) == sorted(from_calls)
    assert [(call.id, call.ending) for call in open_capture(capture, tables=False).calls] == from_calls
    rows, items = (pd.read_parquet(capture / "tables" / name) for name in ("exchanges", "items"))
    assert list(zip(rows.id, rows.ending, strict=True)) == from_calls
    assert sorted(items[items.direction == "input"].exchange_id) == sorted(rows.id)
    return list(rows.ending)


@passed_on
@pytest.mark.parametrize("segment_bytes", [1, 1 << 20], ids=["a segment each", "one segment"])
def test_a_call_counts_once_and_is_interrupted_only_if_it_never_finished(tmp_path, pass_on, segment_bytes):
    create_capture(tmp_path / "c")
    with LogWriter(tmp_path / "c", segment_bytes) as log:
        for block in ([checkpoint(A), checkpoint(B)], [checkpoint(B, 2000.0), C], [A]):
            log.write(block)
    capture = pass_on(tmp_path / "c")
    assert endings(capture) == ["complete", "interrupted", "complete"]
    assert [call.total_ms for call in open_capture(capture).calls if call.in_flight] == [2000]


def test_tables_that_were_built_during_a_call_drop_its_checkpoint_when_it_finishes(tmp_path):
    capture = write_capture(tmp_path / "c", checkpoint(A))
    assert endings(capture) == ["interrupted"]
    with LogWriter(capture) as log:
        log.write([A])
    assert endings(capture) == ["complete"]


def test_a_merge_takes_the_end_of_a_call_from_whichever_capture_has_it(tmp_path):
    early, late = write_capture(tmp_path / "early", checkpoint(A), B, C), write_capture(tmp_path / "late", A)
    assert merge_captures([early, late], tmp_path / "all").exchanges == 3
    assert endings(tmp_path / "all") == ["complete"] * 3


def test_a_tail_gives_a_call_in_flight_once_and_not_after_its_end(tmp_path):
    create_capture(tmp_path)
    with LogWriter(tmp_path) as log:
        log.write([checkpoint(A), checkpoint(B), A])
        tail = LogTail(tmp_path)
        assert list(tail.read_new()) == [A, checkpoint(B)]
        log.write([checkpoint(B, 2000.0)])
        assert list(tail.read_new()) == []
        log.write([B])
        assert list(tail.read_new()) == [B]


@passed_on
@pytest.mark.parametrize("lose", [os.unlink, lambda path: os.truncate(path, 24)], ids=["missing", "cut"])
def test_a_copy_that_lost_its_end_stays_damaged(tmp_path, pass_on, lose):
    create_capture(tmp_path / "c")
    with LogWriter(tmp_path / "c", segment_bytes=1) as log:
        log.write([A])
        log.write([B])
    lose(segments(tmp_path / "c")[-1])
    opened = open_capture(pass_on(tmp_path / "c"))
    assert (len(opened.calls), [notice.kind for notice in opened.notices]) == (1, ["damaged-log"])


@pytest.mark.parametrize(("other_copy", "kind"), [("whole", None), ("early", "damaged-log")])
def test_a_merge_is_whole_only_if_another_copy_has_all_that_a_cut_one_lost(tmp_path, other_copy, kind):
    create_capture(tmp_path / "whole")
    with LogWriter(tmp_path / "whole") as log:
        log.write([A])
        shutil.copytree(tmp_path / "whole", tmp_path / "early")
        log.write([B])
    os.truncate(segments(shutil.copytree(tmp_path / "whole", tmp_path / "cut"))[0], 30)
    merge_captures([tmp_path / "cut", tmp_path / other_copy], tmp_path / "all")
    kinds = {notice.kind for notice in open_capture(tmp_path / "all").notices} - {"unfinished-log"}
    assert kinds == ({kind} if kind else set())
