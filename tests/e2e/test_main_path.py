"""Record, record, compare: the real SDK through the real recorder. Only the model is scripted."""

import json
import sys
from pathlib import Path

import pytest

from examples.scripted_server import ScriptedServer
from tapdiff.tap.store.folder import create_capture
from tests.support.cli import reported, tapdiff
from tests.support.origin import Authority
from tests.support.recording import environment
from tests.support.traffic import completion, exchange, on_chat, write_capture

APPS = Path(__file__).parents[2] / "examples" / "order_assistant"


@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_a_faithful_migration_passes_and_a_hasty_one_fails(tmp_path, mode):
    authority = Authority(tmp_path)
    with ScriptedServer(tls=authority.server()) as server:
        variables = environment(OPENAI_BASE_URL=server.base_url, SSL_CERT_FILE=authority.pem)
        upstream = ["--upstream", server.base_url] if mode == "reverse" else []
        for app in ("on_chat", "on_responses", "on_responses_hasty"):
            done = tapdiff("record", tmp_path / app, *upstream, "--", sys.executable, APPS / f"{app}.py", env=variables)
            assert done.returncode == 0, done.stderr

    faithful = reported("compare", tmp_path / "on_chat", tmp_path / "on_responses")
    assert (faithful["passed"], faithful["findings"], len(faithful["pairs"])) == (True, [], 6)

    reports = ("--html", tmp_path / "report.html", "--json", tmp_path / "report.json")
    hasty = tapdiff("compare", tmp_path / "on_chat", tmp_path / "on_responses_hasty", *reports, fresh=True)
    assert hasty.returncode == 1
    assert [(f["rule"], f["severity"]) for f in json.loads((tmp_path / "report.json").read_text())["findings"]] == [
        ("parameter-lost", "error"),
        ("system-prompt-lost", "error"),
        ("storage-changed", "warning"),
        ("tool-strictness-changed", "note"),
    ]
    assert "system-prompt-lost" in hasty.stdout
    assert "system-prompt-lost" in (tmp_path / "report.html").read_text(encoding="utf-8")


def newer(path):
    write_capture(path, on_chat("Hi", completion("A")))
    (path / "capture.json").write_text('{"format": 99}')


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "bad"),
        (lambda path: path.write_text("A shopping list"), "bad"),
        (Path.mkdir, "bad"),
        (create_capture, "no calls"),
        (lambda path: write_capture(path, exchange("/models", None, {}, method="GET")), "1 request, but no calls"),
        (newer, "upgrade tapdiff"),
    ],
    ids=["missing", "no capture", "empty folder", "empty capture", "no model call", "newer format"],
)
def test_bad_input_gets_one_line_and_status_2(tmp_path, make, cause):
    make(tmp_path / "bad")
    write_capture(tmp_path / "good", on_chat("Hi", completion("A")))
    for arguments in (["check", "bad"], ["compare", "good", "bad"]):
        done = tapdiff(*arguments, cwd=tmp_path)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
        assert cause in done.stderr
