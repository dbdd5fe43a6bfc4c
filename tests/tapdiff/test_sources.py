"""Input that is misplaced, or only partly there."""

import shutil

import pandas as pd
import pytest
from typer.testing import CliRunner

from tapdiff.cli.app import app
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.store.capture import open_capture
from tapdiff.tap.store.folder import segments
from tapdiff.tap.store.log import LogWriter
from tests.support.cli import reported
from tests.support.traffic import completion, on_chat, write_capture


def run(words):
    return CliRunner().invoke(app, words.split(), catch_exceptions=False)


@pytest.fixture(autouse=True)
def capture(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_capture(tmp_path / "c", *(on_chat(word, completion(word)) for word in ("One", "Two", "Three")))
    open_capture(path)
    return path


@pytest.mark.parametrize("words", ["sql c FROM/**/events", "export c -o c.har", "merge c -o new"])
@pytest.mark.parametrize("lose", [lambda seg: seg.unlink(), lambda seg: seg.write_bytes(seg.read_bytes()[:-20])])
def test_a_half_copied_log_is_refused_and_its_tables_are_kept(capture, words, lose):
    tables = {path: path.read_bytes() for path in capture.glob("tables/*/*")}
    lose(segments(capture)[0])
    with pytest.raises(TapdiffError, match="only partly there"):
        run(words)
    assert {path: path.read_bytes() for path in capture.glob("tables/*/*")} == tables


def test_check_reads_what_is_left_of_a_shortened_log_and_does_not_pass(capture):
    with LogWriter(capture) as log:
        log.write([on_chat("Four", completion("Four"))])
    open_capture(capture)
    segments(capture)[0].unlink()
    for _ in range(2):  # the first reading must not make the loss look normal
        assert [finding["rule"] for finding in reported("check", capture)["findings"]] == ["log-damaged"]
    assert len(pd.read_parquet(capture / "tables" / "exchanges")) == 4


@pytest.mark.parametrize(
    ("lose", "name"), [(lambda c: shutil.rmtree(c / "log"), "log/"), (lambda c: (c / "capture.json").unlink(), "json")]
)
def test_a_missing_part_is_named(capture, lose, name):
    lose(capture)
    with pytest.raises(TapdiffError, match=f"only part of a capture, as it lacks .*{name}"):
        run("check c")


@pytest.mark.parametrize("words", ["check cut.har", "compare c.har cut.har", "check c.har empty.har"])
def test_a_file_that_is_cut_short_cannot_pass(tmp_path, words):
    run("export c -o c.har")
    whole = (tmp_path / "c.har").read_bytes()
    (tmp_path / "cut.har").write_bytes(whole[: whole.rindex(b'"response"')])
    (tmp_path / "empty.har").touch()
    done = run(words)
    assert (done.exit_code, run("check c.har").exit_code) == (1, 0)
    assert "file-unreadable" in done.stdout


@pytest.mark.parametrize("words", ["check {}", "compare c {}", "merge c -o {}", "replay {} --to c --dry-run"])
def test_a_url_in_place_of_a_path_is_neither_quoted_nor_made_a_folder(tmp_path, words):
    with pytest.raises(TapdiffError, match="URL") as refusal:
        run(words.format("http://user:made-up-password@127.0.0.1/v1"))
    assert "made-up" not in str(refusal.value)
    assert [path.name for path in tmp_path.iterdir()] == ["c"]


def test_a_capture_cannot_go_to_standard_output():
    with pytest.raises(TapdiffError, match="a capture is a folder"):
        run("merge c -o -")


def test_a_folder_of_captures_points_to_one():
    with pytest.raises(TapdiffError, match=r"name one, such as c$"):
        run("check .")
