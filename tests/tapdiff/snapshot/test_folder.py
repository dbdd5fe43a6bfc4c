"""A snapshot on disk: updating it, and reading it as git leaves it."""

import codecs

import pytest

from tapdiff.analysis.findings.options import Options
from tapdiff.snapshot import folder as snapshots
from tapdiff.snapshot.folder import update_folder
from tapdiff.sources import open_source
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import Notice
from tapdiff.tap.store.capture import open_capture
from tests.support import traffic as t
from tests.support.cli import reported, tapdiff
from tests.support.snapshots import files_of, in_test, tool_round


def run_of(*tests, answer="Hello."):
    return files_of(*(in_test(test, t.on_chat(f"Hi from {test}", t.completion(answer)))[0] for test in tests))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_an_update_keeps_other_tests_and_prune_removes_only_its_own_files(tmp_path):
    one, two = update_folder(tmp_path, run_of("one", "two")).added
    (tmp_path / "copy.yaml").write_bytes((tmp_path / two).read_bytes())
    (tmp_path / "notes-0123abcd.yaml").write_text("mine: true")
    before = contents(tmp_path)
    update = update_folder(tmp_path, run_of("one", answer="Good day."))
    assert (update.changed, update.kept) == ([one], [two])
    assert contents(tmp_path) | {one: before[one]} == before
    update = update_folder(tmp_path, run_of("one", answer="Good day."), prune=True)
    assert (update.unchanged, update.removed) == ([one], [two])
    assert set(contents(tmp_path)) == {one, "copy.yaml", "notes-0123abcd.yaml"}


@pytest.mark.parametrize(
    ("text", "is_rewritten"),
    [
        ("Today is 2026-04-11. Returns until 2026-09-01. Use vs_0a1b2c3d4e.", False),
        ("Today is 2026-04-11. Returns until 2026-09-02. Use vs_0a1b2c3d4e.", True),
        ("Today is 2026-04-11. Returns until 2026-09-01. Use vs_ffff2c3d4e.", True),
        ("Today is 2026-04-11. Refunds until 2026-09-01. Use vs_0a1b2c3d4e.", True),
    ],
)
def test_a_later_day_alone_rewrites_no_file(tmp_path, text, is_rewritten):
    for question in ("Today is 2026-03-10. Returns until 2026-09-01. Use vs_0a1b2c3d4e.", text):
        update = update_folder(tmp_path, files_of(*in_test("one", t.on_chat(question, t.completion("Hello.")))))
    assert (len(update.changed), len(update.unchanged)) == (is_rewritten, not is_rewritten)


def test_nothing_is_written_over_a_foreign_file(tmp_path):
    files = run_of("one", "two")
    (tmp_path / max(files)).write_text("mine: true")
    with pytest.raises(TapdiffError, match="is not a snapshot file"):
        update_folder(tmp_path, files)
    assert contents(tmp_path) == {max(files): b"mine: true"}


def test_a_test_that_continues_another_ones_conversation_is_not_lost(tmp_path):
    first, second = tool_round("responses", "Where?")
    update_folder(tmp_path, files_of(*in_test("one", first), *in_test("two", second)))
    with pytest.raises(TapdiffError, match="also holds calls of two"):
        update_folder(tmp_path, files_of(*in_test("one", first)))


def test_a_checkout_on_windows_reads_the_same_and_is_not_rewritten(tmp_path):
    files = files_of(*tool_round("chat", "Where?\nTell me.", streamed=True))
    [name] = update_folder(tmp_path, files).added
    (tmp_path / name).write_bytes(codecs.BOM_UTF8 + files[name].content.replace(b"\n", b"\r\n"))
    assert snapshots.files_of(open_source(tmp_path, Options()), Options()) == files
    assert update_folder(tmp_path, files).unchanged == [name]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"    status", b"<<<<<<< ours\n=======\n>>>>>>> theirs\n    status", "line 6 has a merge conflict"),
        (b"tapdiff-", b"<<<<<<< ours\n=======\ntapdiff-", "line 1 has a merge conflict"),
        (b"snapshot: 1", b"snapshot: 2", "upgrade tapdiff"),
        (b"    status", b"  status", "invalid YAML at line 6"),
        (b"status", b"stats", "unknown field `stats`"),
        (b"calls:", b"cells:", "no list of calls"),
    ],
)
def test_a_damaged_file_stops_the_command(tmp_path, old, new, message):
    path = tmp_path / update_folder(tmp_path, run_of("one", "two")).added[0]
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    with pytest.raises(TapdiffError, match=f"{path.name}: .*{message}"):
        open_source(tmp_path, Options())


def test_secrets_that_an_old_capture_holds_reach_no_file_and_no_name(tmp_path):
    key, password = "sk-proj-" + "Zx81Lm9Pq7sT2uVw" * 4, "c0rrectHorse9Battery"
    questions = [f"Try {password}", f"DB_PASSWORD={password}", f"{key} fails", "Customer K-4471 asks"]
    wire = {"request_headers": [("authorization", "Bearer made-up-token"), ("api-key", "made-up-azure-key")]}
    t.write_capture(tmp_path / "old", *(t.on_chat(text, t.completion("Hello."), wire) for text in questions))
    files = snapshots.files_of(open_capture(tmp_path / "old", tables=False), Options(redact=(r"K-\d{4}",)))
    assert len(files) == len(questions)
    assert not [secret for secret in (key[8:24], password, "4471", "made-up") if secret.lower() in str(files).lower()]


def test_a_capture_that_lost_calls_is_refused(tmp_path):
    t.write_capture(tmp_path / "run", t.on_chat("Hi", t.completion("Hello.")), Notice("calls-lost", "2 were lost", 2))
    with pytest.raises(TapdiffError, match="incomplete"):
        snapshots.files_of(open_capture(tmp_path / "run", tables=False), Options())


def test_the_command_writes_a_baseline_whose_report_says_what_it_lacks(tmp_path):
    t.write_capture(tmp_path / "run", *tool_round("responses", "Where?", streamed=True))
    assert tapdiff("snapshot", "run", "-o", "snapshots", cwd=tmp_path).stdout == "Snapshot snapshots: 1 file added.\n"
    result = reported("compare", "snapshots", "run", cwd=tmp_path)
    assert (result["passed"], result["not_checked"]) == (True, [])
    assert "Buffering of 2 streams" in reported("check", "snapshots", cwd=tmp_path)["not_checked"][0]
