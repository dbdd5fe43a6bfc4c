"""`--judge`, with real commands. The model behind the example judge is scripted."""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest

import tapdiff
from tests.support import cli
from tests.support import traffic as t
from tests.support.comparing import compared, verdict
from tests.support.origin import Origin

EXAMPLE = Path(__file__).parents[4] / "examples" / "judge.py"
# The answer's first word is its verdict.
BY_FIRST_WORD = """import json, sys
case = json.load(sys.stdin)
print(json.dumps({"verdict": case["after"]["answer"].split()[0], "reason": json.dumps(case)}))"""


def python(code):
    return sys.executable, "-c", code


def run(*answers):
    return [
        t.on_responses(f"Question {n}?", t.response(text), instructions="Be brief.", store=False)
        for n, text in enumerate(answers)
    ]


def test_each_verdict_is_a_finding_and_equal_answers_are_not_sent():
    before, after = (
        run("A.", "B.", "C.", "D.", "No verdict."),
        run("worse a", "better b", "different c", "same d", "No verdict."),
    )
    result = compared(before, after, judge=python(BY_FIRST_WORD))
    assert [(found.rule, found.severity) for found in result.findings] == [
        ("answer-judged-worse", "error"),
        ("answer-judged-different", "warning"),
        ("answer-judged-better", "note"),
    ]
    messages = [{"role": "system", "text": "Be brief."}, {"role": "user", "text": "Question 0?"}]
    assert json.loads(result.findings[0].message.partition(": ")[2]) == {
        "test": None,
        "call_site": None,
        "before": {"model": t.MODEL, "messages": messages, "answer": "A."},
        "after": {"model": t.MODEL, "messages": messages, "answer": "worse a"},
    }


def test_a_baseline_excuses_as_many_worse_answers_as_it_has():
    before, again, judge = run("A.", "B."), run("worse a", "B."), python(BY_FIRST_WORD)
    assert verdict(before, run("A.", "worse b"), again, judge=judge) == {}
    assert verdict(before, run("worse c", "worse b"), again, judge=judge) == {"answer-judged-worse": "error"}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (("no-such-judge",), "cannot run the judge no-such-judge"),
        (python("raise SystemExit('Out of quota.')"), "after #1 with exit status 1: Out of quota."),
        (python("print('Looks fine!')"), "it must print JSON"),
        (python("""print('{"verdict": "ok"}')"""), "must be same, better, worse or different"),
    ],
)
def test_a_judge_that_fails_gives_no_verdict(command, cause):
    with pytest.raises(tapdiff.TapdiffError, match=cause):
        compared(run("A."), run("B."), judge=command)


def test_the_example_judge_asks_an_endpoint_and_its_reason_is_not_shared(tmp_path):
    asked = []

    def model(peer):
        asked.append((peer.path, peer.headers["authorization"], json.loads(peer.body)))
        peer.reply(200, t.completion('{"reason": "Zoë was promised a date.", "verdict": "worse"}'))

    captures = [t.write_capture(tmp_path / name, *run(text)) for name, text in (("a", "Soon."), ("b", "On Friday."))]
    with Origin(model) as origin:
        variables = {"JUDGE_BASE_URL": origin.base_url, "JUDGE_MODEL": "judge", "JUDGE_API_KEY": "made-up"}
        options = "--judge", shlex.join([sys.executable, str(EXAMPLE)]), "--markdown", tmp_path / "r.md"
        report = cli.reported("compare", *captures, *options, env=os.environ | variables | {"NO_PROXY": "127.0.0.1"})
    assert not report["passed"] and "Zoë was promised a date." in report["findings"][0]["message"]
    ((path, authorization, body),) = asked
    assert (path, authorization, body["model"]) == ("/v1/chat/completions", "Bearer made-up", "judge")
    assert "On Friday." in body["messages"][1]["content"]
    assert "promised" not in (tmp_path / "r.md").read_text()


def test_a_configuration_file_cannot_name_a_command(tmp_path):
    (tmp_path / "tapdiff.toml").write_text('judge = ["anything"]')
    capture = t.write_capture(tmp_path / "a", *run("A."))
    done = cli.tapdiff("compare", capture, capture, cwd=tmp_path)
    assert done.returncode == 2 and "--judge" in done.stderr
