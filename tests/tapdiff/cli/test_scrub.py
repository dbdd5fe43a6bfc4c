"""`scrub`, and the `redact` key in each command that stores traffic."""

import json
import sys

import pytest

from tapdiff.tap.exchange import Notice
from tapdiff.tap.redact.marks import digest_mark
from tapdiff.tap.store.log import LogWriter, read_log
from tests.support import traffic as t
from tests.support.cli import tapdiff
from tests.support.importing import har, har_entry
from tests.support.origin import Origin
from tests.support.recording import environment

KEY = "ghp_" + "aB3" * 12
ACCOUNT = "ACME-12345678"
APP = f"""
import json, os, urllib.request as u
body = json.dumps({{"model": {t.MODEL!r}, "input": "Is " + "ACME-" + "12345678 open?"}}).encode()
u.urlopen(u.Request(os.environ["OPENAI_BASE_URL"] + "/responses", body, {{"content-type": "application/json"}})).read()
"""


def logged(capture):
    return repr(list(read_log(capture)))


@pytest.fixture
def project(tmp_path):
    (tmp_path / "tapdiff.toml").write_text(r"redact = ['ACME-\d{8}']")
    t.write_capture(tmp_path / "old", t.on_responses(f"Is {ACCOUNT} open?", t.response(f"Yes: {KEY}")))
    return tmp_path


def test_scrub_replaces_what_is_left_and_keeps_the_rest(project):
    with LogWriter(project / "old") as log:
        log.write([t.on_chat("Hi", t.completion("Hello")), Notice("calls-lost", "2 calls were lost", 2)])
    before = logged(project / "old")
    done = tapdiff("scrub", "old", "-o", "new", "--redact", "open", cwd=project)
    assert done.stdout == "Copied 2 requests into new, and replaced secrets in 1. old still holds them.\n"
    after = logged(project / "new")
    assert [text in after for text in (KEY, ACCOUNT, "open?", "Hello", "2 calls were lost")] == [False] * 3 + [True] * 2
    assert logged(project / "old") == before
    assert "nothing more" in tapdiff("scrub", "new", "-o", "again", cwd=project).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("old -o old", "outside"), ("old -o old/new", "outside"), ("tapdiff.toml -o new", "not a capture")],
)
def test_scrub_refuses_bad_paths(project, arguments, message):
    done = tapdiff("scrub", *arguments.split(), cwd=project)
    assert (done.returncode, message in done.stderr) == (2, True)


def test_a_bad_pattern_in_the_configuration_is_not_shown(project):
    (project / "tapdiff.toml").write_text("redact = ['hunter2(']")
    done = tapdiff("scrub", "old", "-o", "new", cwd=project)
    assert (done.returncode, "redact pattern 1" in done.stderr, "hunter2" in done.stderr) == (2, True, False)


@pytest.mark.parametrize("command", ["import", "record", "serve", "replay"])
def test_the_configuration_holds_for_each_command_that_stores_traffic(project, command):
    (project / "a.har").write_text(json.dumps(har(har_entry(json.dumps(t.response(ACCOUNT))))))
    app = ["--", sys.executable, "-c", APP]
    with Origin(lambda peer: peer.reply(200, json.dumps(t.response("Yes")).encode())) as origin:
        arguments = {
            "import": ["a.har", "-o", "new"],
            "record": ["new", "--upstream", origin.base_url, *app],
            "serve": ["old", "-o", "new", *app],
            "replay": ["old", "--to", origin.base_url, "--yes", "-o", "new"],
        }
        done = tapdiff(command, *arguments[command], cwd=project, env=environment())
    assert done.returncode == 0, done.stderr
    assert (ACCOUNT in logged(project / "new"), digest_mark(ACCOUNT) in logged(project / "new")) == (False, True)


def test_a_file_that_is_read_in_place_is_redacted_too(project):
    (project / "a.har").write_text(json.dumps(har(har_entry(json.dumps(t.response(ACCOUNT))))))
    assert digest_mark(ACCOUNT) in tapdiff("export", "a.har", "-o", "-", cwd=project).stdout
