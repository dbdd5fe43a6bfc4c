from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from tapdiff.analysis.check.rules import RULES
from tapdiff.explain import catalog, rule_docs
from tests.support.cli import tapdiff

HERE = Path(__file__).parent


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_a_rule_is_explained_and_tested(rule):
    assert rule.summary.endswith(".")
    assert rule.fix.endswith(".")
    assert rule.name in (HERE / f"test_{rule.family.replace(' ', '_')}.py").read_text(encoding="utf-8")


def test_no_two_rules_of_any_command_share_a_name():
    distinct = {rule for group in catalog.RULES_BY_COMMAND.values() for rule in group}
    assert len(distinct) == len(catalog.RULES)


def test_rules_explain_only_rules_that_exist_and_never_each_other():
    """In a circle, every one of them would be dropped."""
    order = TopologicalSorter({rule.name: rule.explains for rule in catalog.RULES.values()}).static_order()
    assert set(order) == set(catalog.RULES)


def test_the_rules_page_is_up_to_date():
    page = (HERE.parents[2] / "docs" / "rules.md").read_text(encoding="utf-8")
    assert page == rule_docs.markdown(), "run: python scripts/write_rules_page.py"


def test_explain_lists_every_rule():
    listing = tapdiff("explain").stdout
    assert [name for name in catalog.RULES if name not in listing] == []


def test_explain_gives_one_rules_reason_and_fix():
    words = " ".join(tapdiff("explain", "stream-buffered").stdout.split())
    assert catalog.RULES["stream-buffered"].summary in words
    assert catalog.RULES["stream-buffered"].fix in words


def test_explain_suggests_the_nearest_name():
    done = tapdiff("explain", "stream-bufered")
    assert (done.returncode, done.stdout) == (2, "")
    assert "did you mean stream-buffered?" in done.stderr
