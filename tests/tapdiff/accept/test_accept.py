"""`tapdiff accept` and `compare`, run in this process on real captures. Only the model's answers are scripted."""

import json
import os
import pty
import shlex
import stat
import subprocess
import sys
import tomllib
from itertools import count
from pathlib import Path

import pytest
from typer.testing import CliRunner

import tapdiff
from tapdiff.cli.app import app
from tapdiff.tap.errors import TapdiffError
from tests.support import processes
from tests.support import traffic as t
from tests.support.cli import TAPDIFF

FILE = Path("tapdiff-accepted.toml")
PROMPT = "Refund at most $50. Never promise a date."
EDITED = PROMPT + " Answer in British English."
_numbers = count()


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)


def run(*questions, answer="Done.", name=None, **request):
    """Write a capture with one call for each question, and return its name."""
    request = {"instructions": PROMPT, "store": False} | request
    request = {key: value for key, value in request.items() if value is not None}
    calls = [t.on_responses(asked, t.response(answer), **request) for asked in questions or ("Where is my book?",)]
    return str(t.write_capture(Path(name or f"run-{next(_numbers)}"), *calls))


def invoke(*words):
    return CliRunner().invoke(app, list(words), catch_exceptions=False)


def report(*words):
    return json.loads(invoke("compare", *words, "--json", "-").stdout)


def open_rules(*words):
    return sorted(one["rule"] for one in report(*words)["findings"] if one["severity"] != "note")


def accept_all(before, after, *options, reason="It is meant"):
    ids = [one["id"] for one in report(before, after, *options)["findings"] if one["severity"] != "note"]
    assert ids
    assert invoke("accept", before, after, *ids, *options, "--reason", reason).exit_code == 0


def entries():
    return tomllib.loads(FILE.read_text(encoding="utf-8-sig"))["accepted"]


def test_the_file_says_what_was_accepted_and_the_difference_passes_for_new_tests_too():
    before, after = run(), run(instructions=EDITED)
    accept_all(before, after, reason="The shop is in Leeds")
    assert entries() == [
        {
            "rule": "system-prompt-changed",
            "field": "system prompt",
            "diff": ["@ at the end", "+ Answer in British English."],
            "reason": "The shop is in Leeds",
        }
    ]
    later = run("Can I pay by card?", "Do you ship?"), run("Do you ship?", "Can I pay by card?", instructions=EDITED)
    whole = report(*later)
    assert (whole["passed"], whole["findings"]) == (True, [])
    assert [(one["rule"], one["reason"]) for one in whole["accepted"]] == [
        ("system-prompt-changed", "The shop is in Leeds")
    ]
    assert "Reason: The shop is in Leeds" in invoke("compare", *later).stdout
    assert tapdiff.compare(*later).passed


def tools(description="Finds an order.", *others):
    return [t.tool("find", description=description), *map(t.tool, others)]


@pytest.mark.parametrize(
    ("old", "meant", "others"),
    [
        ({}, {"instructions": EDITED}, [{"instructions": EDITED.replace("50", "5000")}, {"instructions": None}]),
        ({}, {"instructions": EDITED}, [{"instructions": EDITED + " Be rude."}, {"instructions": EDITED, "top_p": 0}]),
        ({"temperature": 0.2}, {"temperature": 0.3}, [{"temperature": 0.9}, {"temperature": None}]),
        ({"temperature": 0.2, "top_p": 0.5}, {"top_p": 0.5}, [{}, {"temperature": 0.7, "top_p": 0.5}]),
        ({"tools": tools()}, {"tools": tools("Finds it.")}, [{"tools": tools("Deletes it.")}, {"tools": []}]),
        (
            {"tools": tools()},
            {"tools": tools("Finds an order.", "ship")},
            [{"tools": tools("Finds an order.", "ship", "refund")}],
        ),
    ],
)
def test_any_other_change_still_fails_alone_or_beside_the_accepted_one(old, meant, others):
    before = run(**old)
    accept_all(before, run(**meant))
    assert report(before, run(**meant))["passed"]
    assert [report(before, run(**other))["passed"] for other in others] == [False] * len(others)


def test_an_accepted_cause_no_longer_hides_what_follows_from_it():
    def calling(name, **request):
        call = t.on_responses("Hi", t.response(t.function_call(name)), tools=tools("Finds.", "ship"), **request)
        return str(t.write_capture(Path(name), call))

    before, after = calling("find", instructions=PROMPT), calling("ship", instructions=EDITED)
    assert open_rules(before, after) == ["system-prompt-changed"]
    accept_all(before, after)
    assert open_rules(before, after) == ["tool-calls-changed"]
    accept_all(before, after)
    assert open_rules(before, after) == []


def test_a_changed_answer_is_accepted_only_for_its_own_questions():
    def runs(*questions, action="refund"):
        return [run(*questions, answer=json.dumps({"action": one})) for one in ("keep", action)]

    asked = ["Order " + "very " * 80 + ending for ending in ("late?", "lost?", "wet?")]
    accept_all(*runs(*asked[:2]))
    assert open_rules(*runs(*asked[:2])) == []
    assert open_rules(*runs(*asked)) == ["structured-output-changed"]
    assert open_rules(*runs(*asked[:2], action="cancel")) == ["structured-output-changed"]


def test_a_verdict_of_the_judge_is_accepted_and_is_not_pruned_without_the_judge():
    judge = "--judge=" + shlex.join([sys.executable, "-c", """print('{"verdict": "worse", "reason": "Curt."}')"""])
    before, after = run(), run(answer="No.")
    (found,) = report(before, after, judge)["findings"]
    assert invoke(*shlex.split(found["accept"])[1:]).exit_code == 0
    assert report(before, after, judge)["passed"]
    assert not report(before, run(answer="Go away."), judge)["passed"]
    invoke("accept", before, after, "--prune")
    assert len(entries()) == 1
    assert "Curt" not in invoke("compare", before, run(answer="Never."), judge, "--markdown", "-").stdout


def test_a_failing_report_prints_a_command_that_a_shell_runs():
    Path("my.toml").write_text("")
    before, after = run(name="it's $(old)", top_p=0.5), run(name="-new; run", instructions=EDITED)
    options = "--ignore-field", "top_p", "--config", "my.toml", "--"
    lines = invoke("compare", *options, before, after).stdout.splitlines()
    (command,) = (line for line in lines if "tapdiff accept" in line)
    assert "--ignore-field=top_p --config=my.toml" in command
    subprocess.run(command, shell=True, check=True, env=os.environ | {"PATH": str(TAPDIFF.parent)})
    assert invoke("compare", *options, before, after).exit_code == 0


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_unused_entry_is_reported_and_pruned_and_comments_stay(newline):
    before = run(temperature=0.2)
    accept_all(before, run(temperature=0.3))
    text = FILE.read_text().replace("[[accepted]]", "# Ask Support first.\n[[accepted]]") + "# The end"
    FILE.write_bytes(text.replace("\n", newline).encode("utf-8-sig"))
    FILE.chmod(0o664)
    after = run(temperature=0.2, instructions=EDITED)
    accept_all(before, after)
    (unused,) = report(before, after)["findings"]
    assert unused["message"] == f"The entry for parameter-changed on line 5 of {FILE} matches nothing in these runs."

    assert "Removed 1 entry" in invoke("accept", before, after, "--prune").stdout
    assert [entry["rule"] for entry in entries()] == ["system-prompt-changed"]
    saved = FILE.read_bytes().decode()
    assert f"# Ask Support first.{newline}# The end{newline}" in saved
    assert saved.count(newline) == saved.count("\n")
    assert stat.S_IMODE(FILE.stat().st_mode) == 0o664
    assert report(before, after)["findings"] == []


def test_an_inconclusive_run_is_neither_accepted_nor_a_reason_to_prune():
    before, other = run(), run("Sing me something else entirely")
    accept_all(before, run(instructions=EDITED))
    text = FILE.read_text()
    (thin, *_) = report(before, other)["findings"]
    assert (thin["rule"], thin["accept"]) == ("too-few-pairs", None)
    for words, complaint in (([thin["id"], "--reason", "x"], "cannot be accepted"), (["--prune"], "inconclusive")):
        with pytest.raises(TapdiffError, match=complaint):
            invoke("accept", before, other, *words)
    assert FILE.read_text() == text


@pytest.mark.parametrize(
    ("words", "complaint"),
    [("--reason x", "give the ids"), ("ID", "--reason"), ("ID --reason=", "--reason"), ("ID 12 --reason x", "id 12")],
)
def test_a_refusal_writes_nothing(words, complaint):
    before, after = run(), run(instructions=EDITED)
    (found,) = report(before, after)["findings"]
    with pytest.raises(TapdiffError, match=complaint):
        invoke("accept", before, after, *words.replace("ID", found["id"]).split())
    assert not FILE.exists()


def test_accepting_again_from_a_subfolder_edits_the_same_file(monkeypatch):
    before, after = (str(Path(name).resolve()) for name in (run(), run(instructions=EDITED)))
    (found,) = report(before, after)["findings"]
    accept_all(before, after)
    other = str(Path(run(top_p=0.5)).resolve())
    Path("tests").mkdir()
    monkeypatch.chdir("tests")
    assert "already accepted" in invoke("accept", before, after, found["id"], "--reason", "Again").stdout
    accept_all(before, other)
    monkeypatch.chdir("..")
    assert len(entries()) == 2


def test_any_text_is_written_as_it_is_and_no_secret():
    key = "sk-proj-" + "aB3xK9mQ2vL7pR4tW8yZ" * 3
    odd = 'Say "hi" \'now\' \\n \x7f\x1b[2J \u202e 杭州 😀 """ [[accepted]] # ACME-12345678'
    before, after = run(), run(instructions=f"{PROMPT} {odd}")
    Path("tapdiff.toml").write_text(r"redact = ['ACME-\d{8}']")  # newer than the captures
    accept_all(before, after, reason=f"Two\nlines, and {key}")
    (entry,) = entries()
    assert odd.removesuffix("ACME-12345678") in entry["diff"][1]
    assert entry["reason"].startswith("Two\nlines")
    assert [secret for secret in (key, "12345678", "\x1b") if secret in FILE.read_text()] == []
    assert report(before, after)["passed"]


def test_a_file_that_cannot_be_edited_safely_is_left_alone():
    text = 'accepted = [{ rule = "tool-lost", field = "tools.a", diff = ["- a"], reason = "Old" }]\n'
    FILE.write_text(text)
    with pytest.raises(TapdiffError, match="was not changed"):
        accept_all(run(), run(instructions=EDITED))
    assert FILE.read_text() == text


def test_on_a_terminal_it_asks_about_each_finding():
    before, after = run(temperature=0.2, top_p=0.5), run(instructions=EDITED, temperature=0.3, top_p=0.6)
    ours, theirs = pty.openpty()
    with processes.Process([TAPDIFF, "accept", before, after], stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        screen = b""
        for prompt, answer in [
            ("1 of 3", "what"),
            ("1 of 3", "y"),
            ("meant?", "Warmer"),
            ("2 of 3", ""),
            ("3 of 3", "q"),
        ]:
            start = len(screen)
            while prompt.encode() not in screen[start:]:
                screen += os.read(ours, 1 << 16)
            os.write(ours, f"{answer}\n".encode())
        assert process.wait(60) == 0
    os.close(ours)
    assert b"+ Answer in British English." in screen
    assert [(entry["field"], entry["diff"], entry["reason"]) for entry in entries()] == [
        ("temperature", ["- 0.2", "+ 0.3"], "Warmer")
    ]
