"""`tapdiff test` through a snapshot's life. The model is the scripted server."""

import json
import shlex
import shutil
import sys

import pytest

from examples.scripted_server import ScriptedServer
from tapdiff.analysis.findings.options import Options
from tapdiff.sources import open_source
from tests.support.cli import tapdiff
from tests.support.recording import environment

KEY = "made-up-key-4be1c07d9a52"
# Each argument is a test, which makes a chain of two calls. The standard library starts faster than an SDK.
APP = f"""
import json, os, sys, urllib.request as u
assert {KEY!r} not in os.environ.values()
for test in sys.argv[1:]:
    link = {{}}
    for text in (f"Hello from {{test}}", "Thanks"):
        body = {{"model": os.environ["MODEL"], "instructions": os.environ["PROMPT"], "input": text, "store": True}} | link
        headers = {{"content-type": "application/json", "x-tapdiff-test": test}}
        answer = json.load(u.urlopen(u.Request(os.environ["OPENAI_BASE_URL"] + "/responses", json.dumps(body).encode(), headers)))
        link = {{"previous_response_id": answer["id"]}}
sys.exit(int(os.environ["STATUS"]))
"""  # noqa: E501


def gate(folder, options, tests="one two", prompt="Be brief.", status=0, model="gpt-4.1"):
    variables = environment(MODEL=model, PROMPT=prompt, STATUS=status, REAL=KEY if "--key-env" in options else "")
    command = [sys.executable, "-c", APP, *tests.split()]
    return tapdiff("test", "snapshots", *options, "--", *command, cwd=folder, env=variables)


def updated(folder, *arguments, **keywords):
    """Return how many calls reached the model."""
    with ScriptedServer() as model:
        done = gate(folder, ["--update", "--upstream", model.base_url, "--key-env", "REAL"], *arguments, **keywords)
    assert done.returncode == 0, done.stderr
    return len(model.stored)


def files(folder):
    return {path.name.partition("-")[0]: path.read_text() for path in (folder / "snapshots").iterdir()}


@pytest.fixture(scope="module")
def first_snapshot(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gate")
    assert updated(folder) == 4
    return folder / "snapshots"


@pytest.fixture
def project(first_snapshot, tmp_path):
    shutil.copytree(first_snapshot, tmp_path / "snapshots")
    return tmp_path


def test_a_changed_prompt_is_answered_and_fails_the_verdict(project):
    done = gate(project, ["--json", "result.json"], prompt="Talk like a pirate.")
    [finding] = (
        one for one in json.loads((project / "result.json").read_text())["findings"] if one["severity"] == "error"
    )
    assert (done.returncode, finding["rule"], finding["tests"]) == (1, "system-prompt-changed", ["one", "two"])
    assert "the recorded ones" in done.stdout


def test_a_warning_fails_the_gate_until_the_printed_command_accepts_it(project):
    done = gate(project, ["--json", "result.json"], model="gpt-4.1-nano")
    [finding] = (one for one in json.loads((project / "result.json").read_text())["findings"] if one["status"] == "new")
    assert (done.returncode, finding["rule"], finding["severity"]) == (1, "model-changed", "warning")
    assert "replace WHY" in tapdiff(*finding["accept"].split()[1:], cwd=project).stdout
    assert gate(project, [], model="gpt-4.1-nano").returncode == 0


def test_the_configuration_can_let_warnings_pass(project):
    (project / "tapdiff.toml").write_text('fail-on = "error"')
    assert gate(project, [], model="gpt-4.1-nano").returncode == 0


def test_a_judge_gets_the_answers_that_the_model_gave_anew(project):
    file = next((project / "snapshots").glob("one-*"))
    answer = open_source(file, Options()).calls[0].response.output_text
    file.write_text(file.read_text().replace(answer, "Once it said this."))
    judge = shlex.join([sys.executable, "-c", """print('{"verdict": "worse", "reason": "Rude."}')"""])
    with ScriptedServer() as model:
        done = gate(project, ["--upstream", model.base_url, "--key-env", "REAL", "--judge", judge], prompt="Be rude.")
    assert (done.returncode, "answer-judged-worse" in done.stdout) == (1, True), done.stdout + done.stderr


def test_a_new_test_fails_until_it_alone_is_recorded(project):
    before = files(project)
    done = gate(project, [], "two one new")
    assert (done.returncode, "--update --upstream" in done.stderr) == (1, True)
    assert ("no-recorded-answer" in done.stdout, "tapdiff accept" in done.stdout) == (True, False), done.stdout
    assert updated(project, "one new") == 2
    after = files(project)
    assert (set(after), after | before) == ({"one", "two", "new"}, after)
    assert KEY not in str(after)
    done = gate(project, [], "new two one")
    assert (done.returncode, "PASS" in done.stdout) == (0, True), done.stdout + done.stderr


def test_tests_that_did_not_run_fail_the_gate_unless_it_is_partial(project):
    whole, partial = (gate(project, options, "two") for options in ([], ["--partial"]))
    assert (whole.returncode, "--partial" in whole.stderr, partial.returncode) == (1, True, 0)


def test_an_update_without_a_model_changes_only_the_requests(project):
    before = files(project)
    assert gate(project, ["--update"], prompt="Be kind.", status=3).returncode == 3
    assert files(project) == before
    assert gate(project, ["--update"], prompt="Be kind.").returncode == 0
    assert files(project) == {name: text.replace("Be brief.", "Be kind.") for name, text in before.items()}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "there is no snapshot"),
        (["--prune"], "--update"),
        (["--judge", "true"], "--upstream"),
        (["--json", "-"], "a file"),
        (["--key-env", "REAL"], "--upstream"),
    ],
)
def test_a_wrong_start_gets_one_line(tmp_path, options, message):
    done = gate(tmp_path, options)
    assert (done.returncode, done.stderr.count("\n"), message in done.stderr) == (2, 1, True)


def test_the_playbacks_own_times_are_not_reported(project):
    assert gate(project, ["--json", "result.json", "--html", "page.html"]).returncode == 0
    units = {measure["unit"] for measure in json.loads((project / "result.json").read_text())["measures"].values()}
    assert "count" in units and "ms" not in units
