import pytest

from tapdiff.analysis.findings.finding import Hit, Rule
from tapdiff.analysis.findings.ruleset import unexplained

CAUSE = Rule("cause", "family", "error", "app", "Fix it.", "A cause.", explains=("effect",))
EFFECT = Rule("effect", "family", "error", "app", "Fix it.", "An effect.")


@pytest.mark.parametrize(
    ("cause", "effect", "left"),
    [
        ("error", "error", ["cause"]),
        ("warning", "note", ["cause"]),
        ("warning", "error", ["cause", "effect"]),
        ("note", "warning", ["cause", "effect"]),
    ],
)
def test_a_cause_hides_no_graver_effect(cause, effect, left):
    hits = [(CAUSE, Hit("", (), severity=cause)), (EFFECT, Hit("", (), severity=effect))]
    assert [rule.name for rule, _ in unexplained(hits)] == left
    assert unexplained(hits, []) == hits
