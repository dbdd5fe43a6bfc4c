import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from junitparser import Failure, JUnitXml, Skipped

from tapdiff.analysis.findings.message import Name
from tests.support.results import PROMPT, finding, render, result_of


def cases(result, **options):
    report = JUnitXml.fromstring(render("junit", result, **options).encode())
    (suite,) = report
    outcomes = [type(outcome) for case in suite for outcome in case.result]
    counts = len(list(suite)), outcomes.count(Failure), outcomes.count(Skipped)
    assert (report.tests, report.failures, report.skipped) == (suite.tests, suite.failures, suite.skipped) == counts
    return {case.name: case for case in suite}


def test_it_fails_exactly_when_the_run_does():
    severities, verdicts = ("error", "warning", "note"), set()
    for severity, fail_on, status, ignore in itertools.product(
        severities, (*severities, "never"), (None, "new", "existing", "fixed"), ((), ("lost-field",))
    ):
        result = result_of(finding(severity=severity, status=status), fail_on=fail_on, ignore=ignore)
        assert any(case.is_failure for case in cases(result).values()) == (not result.passed)
        verdicts.add(result.passed)
    assert verdicts == {True, False}


def test_a_clean_run_has_a_passing_case():
    assert [(name, case.is_passed) for name, case in cases(result_of()).items()] == [("verdict", True)]


def test_a_failure_has_the_message_the_evidence_and_the_fix():
    (failure,) = cases(result_of(finding()), content=True)["lost-field"].result
    assert failure.message == "It is lost."
    assert failure.text.splitlines() == [
        "error  A field is lost",
        "It is lost.",
        f"  after #1  input  {PROMPT}",
        "Fix (app): Send it.",
        "lost-field · 1 call: after #1",
    ]


def test_findings_of_one_rule_stay_apart_and_what_was_not_judged_is_skipped():
    result = result_of(finding(), finding(), finding("noise"), ignore=("noise",), not_checked=["No times."])
    skipped = {name: case.is_skipped for name, case in cases(result).items()}
    assert skipped == {"lost-field": False, "lost-field (2)": False, "noise": True, "not-checked": True}


@pytest.mark.parametrize("severity", ["error", "note"])
def test_prompts_are_left_out_by_default(severity):
    text = render("junit", result_of(finding(severity=severity), finding(value=Name("gpt-public"))))
    assert PROMPT not in text
    assert "gpt-public" in text


@settings(max_examples=100)
@given(
    st.lists(st.sampled_from(["]]>", "</failure>", "&", '"', "\0", "\x1b", "\ud800", "\uffff"]) | st.text()).map(
        "".join
    )
)
def test_any_captured_text_gives_the_same_cases(text):
    result = result_of(finding(message=text, hint=text, path=text, value=text), scope=text, not_checked=[text])
    assert list(cases(result, content=True)) == ["lost-field", "not-checked"]


def test_captured_text_cannot_ask_ci_to_attach_a_file():
    text = render("junit", result_of(finding(severity="note", message="[[[ATTACHMENT|notes.txt]]")), content=True)
    assert "notes.txt" in text
    assert "[[ATTACHMENT" not in text
