"""The options that every command with a verdict shares, through `check`."""

import json
import os
import stat
import sys
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from tapdiff.cli.app import app
from tapdiff.tap.errors import TapdiffError
from tests.support.cli import tapdiff
from tests.support.traffic import api_error, completion, on_chat, write_capture

SENTENCE = "I cannot read your private question."
RULE = "request-rejected"


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    refused = on_chat("Hello", api_error(SENTENCE), {"status": 400})
    return write_capture(tmp_path_factory.mktemp("reporting") / "capture", refused)


@pytest.fixture
def check(capture, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda options: CliRunner().invoke(app, ["check", str(capture), *options.split()], catch_exceptions=False)


@pytest.mark.parametrize(("options", "status"), [("", 1), ("--fail-on never", 0), (f"--ignore {RULE}", 0)])
def test_the_status_and_every_report_agree(check, tmp_path, options, status):
    done = check(f"--json out/r.json --junit out/r.xml --markdown out/r.md {options}")
    word = "FAIL" if status else "PASS"
    assert done.exit_code == status
    assert word in done.stdout
    assert word in (tmp_path / "out/r.md").read_text().splitlines()[0]
    assert json.loads((tmp_path / "out/r.json").read_text())["passed"] == (not status)
    assert ElementTree.parse(tmp_path / "out/r.xml").getroot().get("failures") == str(status)
    assert stat.S_IMODE((tmp_path / "out/r.json").stat().st_mode) == 0o600


def test_the_command_line_overrules_the_configuration(check, tmp_path):
    (tmp_path / "tapdiff.toml").write_text('fail-on = "never"')
    assert (check("").exit_code, check("--fail-on error").exit_code) == (0, 1)


@pytest.mark.parametrize(
    ("option", "holders"),
    [("", {"json", "screen"}), ("--content", {"json", "junit", "markdown", "screen"}), ("--no-content", set())],
)
def test_who_gets_the_content(check, tmp_path, option, holders):
    screen = check(f"--json json --junit junit --markdown markdown {option}").stdout
    texts = {"screen": screen} | {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert {name for name, text in texts.items() if SENTENCE in text} == holders


def test_a_report_on_standard_output_stands_alone(check):
    done = check("--json - --junit r.xml")
    assert [finding["rule"] for finding in json.loads(done.stdout)["findings"]] == [RULE]
    assert "FAIL" in done.stderr


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--json - --junit -", "two reports cannot"),
        ("--json r --junit ./r", "two reports cannot"),
        ("--html --json", "needs a file's name"),
        ("--junit=", "needs a file's name"),
        ("--html - --open", "needs the HTML report in a file"),
        ("--ignore request-rejectd", f"did you mean {RULE}"),
    ],
)
def test_refusals(check, options, complaint):
    with pytest.raises(TapdiffError, match=complaint):
        check(options)


def test_a_report_that_cannot_be_written_is_status_2(capture, tmp_path):
    done = tapdiff("check", capture, "--json", tmp_path)
    assert (done.returncode, done.stderr) == (2, f"tapdiff: {tmp_path} is a folder: give the report a file's name\n")


@pytest.mark.parametrize("command", ["check", "show"])
def test_open_hands_the_page_to_the_browser(capture, tmp_path, command):
    browser = tmp_path / "browser"
    browser.write_text(f"#!{sys.executable}\nimport sys\nprint('opened', sys.argv[1])\n")
    browser.chmod(0o700)
    done = tapdiff(command, capture, "--open", env=os.environ | {"BROWSER": str(browser), "TMPDIR": str(tmp_path)})
    (page,) = tmp_path.glob("*/report.html")
    assert f"opened {page.resolve().as_uri()}\n" in done.stdout
    assert RULE in page.read_text()


@pytest.mark.parametrize(
    "words",
    [
        "check a.har --json ./a.har",
        "check --json a.har c",
        "show a.har --html a.har",
        "check bug.md --markdown bug.md",
        "show bug.md --html bug.md",
        "check c --json c/capture.json",
        "check c --json a.har/report.json",
    ],
)
def test_a_report_never_overwrites_traffic(tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    write_capture(tmp_path / "c", on_chat("Hello", completion("Hi")))
    CliRunner().invoke(app, ["export", "c", "-o", "a.har"], catch_exceptions=False)
    (tmp_path / "bug.md").write_text(f"I got this:\n\n```\n{json.dumps(completion('Hi'))}\n```\n")
    traffic = {name: (tmp_path / name).read_bytes() for name in ("a.har", "bug.md", "c/capture.json")}
    with pytest.raises(TapdiffError, match=r"holds traffic|a\.har is not a folder"):
        CliRunner().invoke(app, words.split(), catch_exceptions=False)
    assert {name: (tmp_path / name).read_bytes() for name in traffic} == traffic


def test_a_report_replaces_an_earlier_one(check):
    options = "--content --html r.html --json r.json --junit r.xml --markdown r.md"
    assert [check(options).stdout.count("Wrote") for _ in range(2)] == [4, 4]
