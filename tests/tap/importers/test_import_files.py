import copy
import gzip
import json
import re
from contextlib import suppress

import msgspec
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import Exchange, Notice
from tapdiff.tap.importers import formats, import_files, inputs, read_file
from tapdiff.tap.redact import Redactor
from tapdiff.tap.store.log import read_log
from tapdiff.tap.zstd import zstd
from tests.support.importing import (
    EVENTS,
    STREAM,
    claude_tap_record,
    flow_file,
    har,
    har_entry,
    http_flow,
    imported,
    interaction,
    only,
    stored,
)

HAR = json.dumps(har(har_entry()), indent=1, ensure_ascii=False)
CASSETTE = yaml.dump({"interactions": [interaction()]}, allow_unicode=True)
CURL = "HTTP/1.1 200 OK\ncontent-type: text/event-stream\n\n" + STREAM.decode()


@pytest.mark.parametrize("text", [HAR, CASSETTE, CURL], ids=["har", "cassette", "curl"])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: gzip.compress(text.encode("utf-8-sig")),
        lambda text: zstd.compress(text.encode()),
        lambda text: f"```\n{text}\n```\n",
    ],
    ids=["bom", "utf-16", "crlf", "cr", "gzip", "zstd", "fenced"],
)
def test_files_as_really_saved(text, save):
    assert only(save(text)).response_body.replace(b"\r\n", b"\n") == STREAM


def test_a_compressed_file_that_is_cut_short_says_so():
    calls, notices = imported(gzip.compress(flow_file(http_flow(), http_flow()))[:-4])
    assert (len(calls), notices) == (2, ["FILE, after entry 2: the gzip file is truncated"])


def test_order_source_and_ids(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("b é.har", "a"):
        (tmp_path / name).write_text(json.dumps(har(har_entry(), har_entry())))
    progress = []
    for capture in ("one", "two"):
        import_files(["./b é.har", "a", "./a"], tmp_path / capture, on_progress=lambda *step: progress.append(step))
    calls, _ = stored(tmp_path / "one")
    assert [call.order for call in calls] == [0, 1, 1 << 32, 1 << 32 | 1]
    assert [call.source for call in calls] == ["./b é.har", "./b é.har", "a", "a"]
    assert len({call.id for call in calls}) == 4
    assert stored(tmp_path / "two")[0] == calls
    assert progress[-1][0] == progress[-1][1] > 0


def test_a_folder_is_searched_for_traffic_and_not_for_text_about_traffic(tmp_path):
    files = {
        "deep/er/a.yaml": CASSETTE,
        "b.txt": CURL,
        "broken.har": HAR[:200],
        "README.md": f"It prints:\n```\n{CURL}```",
        "package.json": '{"name": "app"}',
        "empty": "",
        ".git/c.har": HAR,
    }
    for name, text in files.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_text(text, encoding="utf-8")
    summary = import_files([str(tmp_path / "in")], tmp_path / "out")
    assert (summary.files, summary.exchanges, summary.skipped_files) == (2, 2, 3)
    assert [notice.message for notice in summary.notices] == [f"{tmp_path}/in/broken.har: the JSON is truncated"]


def test_every_unreadable_entry_is_counted(tmp_path):
    (tmp_path / "a").write_text(json.dumps(har(har_entry(), *[None] * 500)))
    notices = import_files([str(tmp_path / "a")], tmp_path / "out").notices
    assert (len(notices), sum(notice.count for notice in notices)) == (21, 500)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (b"Dear diary", "not a HAR"),
        (b'{"name": "app"}', "not a HAR"),
        (b"PK\x03\x04", "zip archive"),
        (json.dumps(har()).encode(), "no HTTP requests"),
        (b'{"log": ' + b"[" * 200_000, "nests too deeply"),
    ],
    ids=["missing", "empty", "prose", "other json", "zip", "no entries", "deep"],
)
def test_nothing_readable_is_refused_and_leaves_no_capture(tmp_path, content, message):
    if content is not None:
        (tmp_path / "a").write_bytes(content)
    with pytest.raises(TapdiffError, match=message):
        import_files([str(tmp_path / "a")], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_size_limits(monkeypatch):
    monkeypatch.setattr(formats, "MAX_UNPACKED_BYTES", 1 << 20)
    with pytest.raises(TapdiffError, match="unpacks to more than 1 MiB"):
        imported(gzip.compress(bytes(2 << 20)))
    monkeypatch.setattr(inputs, "MAX_FILE_BYTES", 100)
    with pytest.raises(TapdiffError, match="larger than"):
        imported(HAR)


def test_imports_are_redacted(tmp_path):
    key = "made-up-7c1d9e2b44f0a8"
    sent = {"headers": [{"name": "Authorization", "value": f"Bearer {key}"}], "cookies": [{"name": "a", "value": key}]}
    (tmp_path / "a").write_text(json.dumps(har(har_entry(f'{{"error": "bad key {key}"}}', request=sent))))
    import_files([str(tmp_path / "a")], tmp_path / "out", patterns=[re.compile("commande")])
    everything = msgspec.msgpack.encode(stored(tmp_path / "out"))
    assert b"bad key REDACTED" in everything
    assert key.encode() not in everything
    assert b"commande" not in everything


SOCKET = har_entry(_webSocketMessages=[{"type": "receive", "time": 1, "opcode": 1, "data": json.dumps(EVENTS[0])}])
DOCUMENTS = [
    har(har_entry(_eventSourceMessages=[{"time": 1, "data": "{}"}], text=""), SOCKET),
    {"interactions": [interaction(duration="1s")]},
    [claude_tap_record(body={}, sse_events=[{"event": "a", "data": {}}])],
    [claude_tap_record(body={"status": "failed"}, ws_events=[{"raw": "a"}]) | {"transport": "websocket"}],
]
ODD_VALUES = [None, True, -1, 1e300, 10**30, float("nan"), "", "é\ud83d", [], [[]], [None], {}, {"string": {}}]


def places(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield (*path, key)
        yield from places(child, (*path, key))


@pytest.mark.parametrize("document", DOCUMENTS, ids=["har", "cassette", "claude-tap", "claude-tap socket"])
def test_no_value_anywhere_crashes_a_reader(document):
    outcomes = set()
    for *parents, last in places(document):
        for odd in ODD_VALUES:
            damaged = node = copy.deepcopy(document)
            for key in parents:
                node = node[key]
            node[last] = odd
            data = json.dumps(damaged).encode()
            records = list(read_file(inputs.InputFile(0, "-", len(data), True, data), Redactor()))
            assert msgspec.msgpack.decode(msgspec.msgpack.encode(records), type=list[Exchange | Notice])
            outcomes |= {type(record) for record in records}
    assert outcomes == {Exchange, Notice}


SAMPLES = [
    HAR.encode(),
    CASSETTE.encode(),
    CURL.encode(),
    flow_file(http_flow(b"{}")),
    gzip.compress(HAR.encode(), mtime=0),
]


@settings(max_examples=300)
@given(st.sampled_from(range(len(SAMPLES))), st.integers(0, 2000), st.binary(max_size=3), st.integers(0, 3))
def test_no_damaged_bytes_crash_a_reader(sample, at, inserted, removed):
    with suppress(TapdiffError):
        calls, _ = imported(SAMPLES[sample][:at] + inserted + SAMPLES[sample][at + removed :])
        assert calls


@pytest.mark.parametrize(
    "saved", [bytes, b"\xef\xbb\xbf".__add__, gzip.compress, lambda har: har[:-3]], ids=["plain", "BOM", "gzip", "cut"]
)
def test_a_file_that_is_mapped_into_memory_reads_as_a_small_one(tmp_path, monkeypatch, saved):
    entry = {"request": {"method": "GET", "url": "https://a.example/"}, "response": {"status": 204}}
    (tmp_path / "a").write_bytes(saved(json.dumps({"log": {"entries": [entry, entry]}}).encode()))
    small = import_files([str(tmp_path / "a")], tmp_path / "small")
    monkeypatch.setattr(inputs, "_SMALLEST_MAPPED", 1)
    assert import_files([str(tmp_path / "a")], tmp_path / "mapped") == small
    assert small.exchanges == 2
    assert list(read_log(tmp_path / "mapped")) == list(read_log(tmp_path / "small"))
