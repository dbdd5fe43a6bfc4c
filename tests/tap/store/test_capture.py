import json
import random
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.store import derive
from tapdiff.tap.store.capture import open_capture
from tapdiff.tap.store.folder import create_capture, segments
from tapdiff.tap.store.log import LogWriter
from tapdiff.tap.store.merge import merge_captures
from tapdiff.tap.store.schema import TABLES
from tests.support import traffic as t


def table(capture, name):
    return pd.read_parquet(capture / "tables" / name)


def add(capture, *prompts):
    with LogWriter(capture) as log:
        log.write([t.on_chat(prompt, t.completion(prompt.upper())) for prompt in prompts])


@pytest.fixture
def capture(tmp_path):
    chat = t.on_chat(
        "Hi", t.completion("你好", usage=None), {"started_at": 1_790_000_000.5}, max_tokens=9, tools=[t.chat_tool("a")]
    )
    streamed = t.on_responses("Hi", t.response_events(t.response("Hello", usage=t.usage(20, 5))))
    other = t.exchange("/models", None, {"data": []}, method="GET")
    return t.write_capture(tmp_path / "c", other, streamed, chat)


def test_the_tables(capture):
    open_capture(capture)
    exchanges = table(capture, "exchanges")
    rows = exchanges[["seq", "protocol", "streamed", "output_tokens", "output_text"]].astype(object)
    assert rows.where(rows.notna(), None).values.tolist() == [
        [1, "chat", False, None, "你好"],
        [2, "responses", True, 5, "Hello"],
        [3, None, False, None, None],
    ]
    assert exchanges.started_at[0] == pd.Timestamp("2026-09-21T14:13:20.5Z")

    events = table(capture, "events")
    assert events.position.tolist() == list(range(10))
    assert events.offset_ms.tolist() == list(range(100, 300, 20))
    assert [json.loads(data)["type"] for data in events.data] == events.type.tolist()

    items, fields = (
        rows[rows.exchange_id == exchanges.id[0]] for rows in (table(capture, "items"), table(capture, "fields"))
    )
    assert items[["direction", "role", "text"]].values.tolist() == [
        ["input", "user", "Hi"],
        ["output", "assistant", "你好"],
    ]
    assert fields[["name", "path"]].values.tolist() == [
        ["model", "model"],
        ["output_limit", "max_tokens"],
        ["tool", "tools[0]"],
    ]


def test_an_event_that_is_not_utf8_still_makes_a_table(tmp_path):
    body = b'data: {"choices": []}\n\n' + b"data: {\n\n" * 200 + b'data: "\xff"\n\n'
    open_capture(t.write_capture(tmp_path / "c", t.on_chat("Hi", body)))
    assert table(tmp_path / "c", "events").data.iloc[-1] == '"\ufffd"'


def test_an_empty_capture_has_every_column(tmp_path):
    create_capture(tmp_path / "c")
    assert open_capture(tmp_path / "c").calls == []
    for name, described in TABLES.items():
        assert list(table(tmp_path / "c", name)) == [column.name for column in described.columns]


def test_only_a_new_segment_is_built_and_a_removed_one_leaves_the_tables(capture):
    open_capture(capture)
    (first,) = segments(capture)
    part = capture / "tables" / "events" / f"{first.stem}.parquet"
    built = part.stat().st_ino
    add(capture, "later")
    assert len(open_capture(capture).calls) == len(table(capture, "exchanges")) == 4
    assert part.stat().st_ino == built
    first.unlink()
    shutil.rmtree(capture / "derived")
    assert len(open_capture(capture).calls) == len(table(capture, "exchanges")) == 1
    assert table(capture, "events").empty


def test_a_better_reader_rebuilds_old_tables(capture, monkeypatch):
    open_capture(capture)
    (part,) = (capture / "tables" / "events").iterdir()
    part.write_bytes(b"what an earlier release made")
    monkeypatch.setattr(derive, "reader_version", lambda: "another release")
    open_capture(capture)
    assert len(table(capture, "events")) == 10


@pytest.mark.parametrize(
    "damage",
    [
        lambda c: shutil.rmtree(c / "tables"),
        lambda c: [p.write_text("x") for p in c.glob("derived/*")],
        lambda c: [p.write_bytes(p.read_bytes()[:100]) for p in c.glob("tables/*/*")],
    ],
)
def test_derived_files_can_be_lost_or_damaged(capture, damage):
    open_capture(capture)
    damage(capture)
    assert len(open_capture(capture).calls) == len(table(capture, "exchanges")) == 3


@pytest.mark.parametrize(
    "files", ["tables/events/*", "tables/exchanges/*", "derived/2*.parquet", "derived/all.parquet", "derived/*.calls"]
)
def test_a_derived_file_with_a_wrong_bit_is_rebuilt(capture, files):
    open_capture(capture)
    (part,) = capture.glob(files)
    whole = part.read_bytes()
    harmed = bytearray(whole)
    harmed[len(whole) // 3] ^= 1
    part.write_bytes(harmed)
    open_capture(capture)
    assert part.read_bytes() == whole


def test_builds_at_the_same_time_do_not_corrupt_the_tables(capture):
    for n in range(4):
        add(capture, f"prompt {n}")
    script = (
        "import sys, pathlib, tapdiff.tap.store.capture as c;"
        " assert len(c.open_capture(pathlib.Path(sys.argv[1])).calls) == 7"
    )
    builders = [subprocess.Popen([sys.executable, "-c", script, capture]) for _ in range(3)]
    assert [builder.wait(120) for builder in builders] == [0, 0, 0]
    assert table(capture, "exchanges").seq.tolist() == list(range(1, 8))


def test_resent_history_is_held_once(tmp_path):
    turns = [t.on_chat([t.user("Long ago"), t.user(f"Turn {n}")], t.completion("A")) for n in range(2)]
    first, second = open_capture(t.write_capture(tmp_path / "c", *turns)).calls
    assert first.request.items[0] is second.request.items[0]


def test_long_prompts_are_not_stored_again_in_the_derived_calls(tmp_path):
    prompt = "\n".join(random.Random(line).randbytes(20).hex() for line in range(5000))
    t.write_capture(tmp_path / "c", t.on_chat(prompt, t.completion("A")))
    for _ in range(2):  # the second time, nothing is built
        assert open_capture(tmp_path / "c").calls[0].request.items[0].text == prompt
    [segment], [derived] = segments(tmp_path / "c"), (tmp_path / "c" / "derived").glob("*.calls")
    assert derived.stat().st_size < segment.stat().st_size / 20

    damaged = bytearray(segment.read_bytes())
    damaged[1000] ^= 1
    segment.write_bytes(damaged)
    assert [notice.kind for notice in open_capture(tmp_path / "c").notices] == ["damaged-log"]


def test_raw_exchanges_come_on_demand(capture):
    opened = open_capture(capture)
    (raw,) = opened.exchanges(opened.calls[2:])
    assert raw.response_body == b'{"data": []}'


def test_a_capture_is_private_and_ignores_itself(capture):
    open_capture(capture)
    assert [path for path in (capture, *capture.rglob("*")) if stat.S_IMODE(path.stat().st_mode) & 0o077] == []
    assert (capture / ".gitignore").read_text() == "*\n"


def test_a_newer_format_is_refused(capture):
    (capture / "capture.json").write_text('{"format": 3}')
    with pytest.raises(TapdiffError, match="upgrade tapdiff"):
        open_capture(capture)


def test_a_capture_is_never_overwritten(capture):
    with pytest.raises(TapdiffError, match="already exists"):
        create_capture(capture)


def test_a_capture_of_format_2_opens_whole(tmp_path):
    """These bytes are never written again. They hold checkpoints of two calls, and the finished record of the first."""
    stored = open_capture(shutil.copytree(Path(__file__).with_name("format-2"), tmp_path / "old"))
    assert stored.notices == []
    assert [(call.request.items[0].text, call.in_flight, call.response.output_text) for call in stored.calls] == [
        ("One", False, "Voilà 你好"),
        ("Two", True, ""),
    ]


@pytest.mark.parametrize("merged", [False, True])
def test_a_capture_of_format_1_opens_whole(tmp_path, merged):
    """These bytes are never recorded again: they stand for every capture that users already have."""
    path = shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "old")
    if merged:
        merge_captures([path], path := tmp_path / "new")
    stored = open_capture(path)
    assert len(table(path, "exchanges")) == 3
    assert stored.notices == []
    assert [(call.protocol, call.status, call.response.output_text) for call in stored.calls] == [
        ("chat", 200, "Voilà 你好"),
        ("responses", 200, "Voilà 你好"),
        ("responses", None, ""),
    ]
    chat, streamed, refused = stored.exchanges(stored.calls)
    assert (chat.source, chat.started_at, chat.http_version, chat.redacted) == (
        "old.har",
        1_790_000_000.5,
        "HTTP/2.0",
        ["url"],
    )
    assert (streamed.piece_times_us[:2], streamed.headers_ms) == ([100_000, 120_000], 100)
    assert (refused.ending, refused.failure, refused.gaps) == ("no-connection", "refused", ["response-body"])
