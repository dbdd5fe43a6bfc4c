import pytest

from tapdiff.analysis.findings import ruleset
from tapdiff.analysis.findings.finding import Hit, Rule, Stage
from tapdiff.analysis.findings.ruleset import RuleSet


@pytest.fixture
def rules(monkeypatch):
    monkeypatch.setattr(ruleset, "REGISTERED", {})
    return RuleSet(Stage.CONTENT, protocol_of=lambda protocol: protocol)


def always_hit(_protocol):
    """It always hits."""
    yield Hit("", ())


def names(hits):
    return [rule.name for rule, _ in hits]


def test_a_rule_takes_its_words_from_its_function_and_its_stage_from_the_view(rules):
    rules.at(Stage.USAGE).rule("note", "app", title="It broke", fix="Fix it.")(always_hit)
    [rule] = rules.rules
    assert (rule.name, rule.summary, rule.family) == ("always-hit", "It always hits.", "test ruleset")
    assert rule.stage is Stage.USAGE


def test_a_rule_runs_only_on_its_protocols(rules):
    rules.rule("note", "app", title="It broke", fix="Fix it.", protocols=("chat",))(always_hit)
    assert [names(rules.evaluate(protocol)) for protocol in ("chat", "responses", None)] == [["always-hit"], [], []]


def test_protocols_are_refused_where_the_set_cannot_apply_them():
    with pytest.raises(ValueError, match="no protocol_of"):
        RuleSet().rule("note", "app", title="It broke", fix="Fix it.", protocols=("chat",))(always_hit)


def test_the_rules_of_a_table_share_one_check(rules):
    rows = [
        Rule("any", "note", "app", explanation="Any.", title="It broke", fix="Fix it."),
        Rule("chat-only", "note", "app", explanation="Chat.", title="It broke", fix="Fix it.", protocols=("chat",)),
    ]
    rules.table(rows)(lambda _protocol: [(row.name, Hit("", ())) for row in rows])
    assert names(rules.evaluate("chat")) == ["any", "chat-only"]
    assert names(rules.evaluate("responses")) == ["any"]
    assert {rule.stage for rule in rules.rules} == {Stage.CONTENT}


def test_a_name_cannot_be_used_twice(rules):
    rules.rule("note", "app", title="It broke", fix="Fix it.")(always_hit)
    with pytest.raises(ValueError, match="two rules are named always-hit"):
        RuleSet().rule("note", "app", title="It broke", fix="Fix it.")(always_hit)
