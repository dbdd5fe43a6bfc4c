import logging

import pytest

from tapdiff.analysis.findings.evidence import at_url
from tapdiff.analysis.findings.finding import Hit, Rule, Stage
from tapdiff.analysis.findings.suppression import suppress
from tests.support.traffic import api_error, capture_of, on_chat


def rule(name, stage=Stage.CONTENT, **declared):
    return Rule(name, "error", "app", explanation="A fault.", title="It broke", fix="Fix it.", stage=stage, **declared)


def left(*rules):
    return [kept.name for kept, _ in suppress([(one, Hit("", ())) for one in rules])]


WRONG_FIELD = rule("wrong-field", Stage.REQUEST, root_cause=True)
REJECTED = rule("rejected", Stage.REQUEST, symptom_of=(Stage.ROUTE, Stage.REQUEST))


@pytest.mark.parametrize(
    ("cause", "effect", "expected"),
    [
        ("error", "error", ["wrong-field"]),
        ("warning", "note", ["wrong-field"]),
        ("warning", "error", ["wrong-field", "rejected"]),
        ("note", "warning", ["wrong-field", "rejected"]),
    ],
)
def test_a_cause_hides_no_more_severe_effect(cause, effect, expected):
    hits = [(WRONG_FIELD, Hit("", (), severity=cause)), (REJECTED, Hit("", (), severity=effect))]
    assert [kept.name for kept, _ in suppress(hits)] == expected
    assert suppress(hits, []) == hits


def test_a_wrong_request_leaves_a_broken_stream_to_be_reported():
    gap = rule("gap", Stage.STREAM, symptom_of=(Stage.STREAM,))
    assert left(WRONG_FIELD, gap) == ["wrong-field", "gap"]


def test_only_a_root_cause_suppresses_the_symptoms_of_its_stage():
    assert left(rule("harmless", Stage.REQUEST), REJECTED) == ["harmless", "rejected"]


def test_explains_takes_names_and_stages():
    usage = rule("usage", Stage.USAGE)
    assert left(rule("cause", explains=("effect",)), rule("effect"), usage) == ["cause", "usage"]
    assert left(rule("cause", explains=(Stage.USAGE,)), rule("effect"), usage) == ["cause", "effect"]


def test_rules_that_would_suppress_each_other_are_both_kept():
    both = {"root_cause": True, "symptom_of": (Stage.CONTENT,)}
    assert left(rule("one", **both), rule("two", **both)) == ["one", "two"]
    assert left(rule("one", **both), rule("two", explains=("one",), **both)) == ["two"]


def test_a_command_can_cover_a_rule_or_one_of_its_causes():
    hits = [(REJECTED, Hit("", (), cause=cause)) for cause in ("tools", "store")]
    assert suppress(hits, covered={"rejected:tools": "a probe judged it"}) == hits[1:]
    assert suppress(hits, covered={"rejected": "a probe judged it"}) == []


def test_each_suppression_is_logged_with_its_call_and_reason(caplog):
    [call] = capture_of(on_chat("Hi", api_error("No."), {"status": 400})).calls
    with caplog.at_level(logging.DEBUG, "tapdiff"):
        suppress([(one, Hit("", (at_url(call),))) for one in (WRONG_FIELD, REJECTED)])
    assert caplog.messages == ["Suppressed rejected on call #1: wrong-field explains it."]


def test_a_hit_that_was_not_the_cause_leaves_the_symptom():
    hits = [(WRONG_FIELD, Hit("", (), root_cause=False)), (REJECTED, Hit("", ()))]
    assert suppress(hits) == hits


def test_a_covered_hit_suppresses_nothing():
    hits = [(WRONG_FIELD, Hit("", ())), (REJECTED, Hit("", ()))]
    assert suppress(hits, covered={"wrong-field": "its id is a placeholder"}) == hits[1:]


def test_explains_can_name_one_cause_of_a_rule():
    hits = [(rule("cause", explains=("rejected:tools",)), Hit("", ()))]
    hits += [(REJECTED, Hit("", (), cause=cause)) for cause in ("store", "tools")]
    assert suppress(hits) == hits[:2]
