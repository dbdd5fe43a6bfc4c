"""What must hold for every rule of every command."""

import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from scripts import write_rules_page
from tapdiff.analysis.findings.finding import Stage
from tapdiff.analysis.findings.suppression import explains
from tapdiff.explain import catalog
from tapdiff.tap.protocols.registry import adapters
from tests.support.cli import tapdiff
from tests.support.screen import printed

TESTS = Path(__file__).parents[2]
TESTS_OF = {
    "check": TESTS / "analysis" / "check",
    "compare": TESTS / "analysis" / "compare",
    "gateway": TESTS / "analysis" / "gateway",
    "probe": TESTS / "tapdiff" / "probe",
}
RULES = list(catalog.RULES.values())


@pytest.mark.parametrize("command", catalog.RULES_BY_COMMAND)
def test_every_rule_is_named_by_a_test_of_its_command(command):
    files = [path for path in TESTS_OF[command].rglob("test_*.py") if path != Path(__file__)]
    words = {word for path in files for word in re.findall(r"[\w-]+", path.read_text(encoding="utf-8"))}
    assert catalog.RULES_BY_COMMAND[command]
    assert [rule.name for rule in catalog.RULES_BY_COMMAND[command] if rule.name not in words] == []


def test_every_rule_has_a_summary_and_a_fix():
    assert [rule.name for rule in RULES if not (rule.summary.endswith(".") and rule.fix.endswith("."))] == []


def test_every_rule_has_a_short_title_of_its_own():
    assert [rule.name for rule in RULES if not re.fullmatch(r"\S+ .{4,70}[^.]", rule.title)] == []
    assert [title for title, count in Counter(rule.title for rule in RULES).items() if count > 1] == []


def test_rules_name_only_rules_and_protocols_that_exist():
    explained = {name.partition(":")[0] for rule in RULES for name in rule.explains if not isinstance(name, Stage)}
    assert explained - set(catalog.RULES) == set()
    assert {protocol for rule in RULES for protocol in rule.protocols} <= {adapter.name for adapter in adapters()}


def test_every_root_cause_has_a_stage_and_every_symptom_a_cause():
    stages = {rule.stage for rule in RULES if rule.root_cause}
    assert None not in stages
    assert [rule.name for rule in RULES if not stages.issuperset(rule.symptom_of)] == []


def test_no_rules_suppress_each_other_in_a_circle():
    """In a circle, every one of them would be dropped."""
    effects = {cause.name: [effect.name for effect in RULES if explains(cause, effect)] for cause in RULES}
    assert len(list(TopologicalSorter(effects).static_order())) == len(RULES)


def test_the_rules_page_is_up_to_date():
    page = (TESTS.parent / "docs" / "rules.md").read_text(encoding="utf-8")
    assert page == write_rules_page.markdown(), "run: python scripts/write_rules_page.py"


def test_explain_lists_every_rule():
    listing = printed("explain", "--all")
    assert [name for name in catalog.RULES if name not in listing] == []


def test_a_bare_explain_lists_families_that_lead_to_every_rule():
    overview = printed("explain")
    assert len(overview.splitlines()) < 30
    families = re.findall(r"[\w-]+", " ".join(line for line in overview.splitlines() if line.startswith("  ")))
    assert not set(families) & set(catalog.RULES)
    listings = "".join(printed("explain", family) for family in set(families))
    assert [name for name in catalog.RULES if name not in listings] == []


def test_explain_gives_one_rules_reason_and_fix():
    words = " ".join(tapdiff("explain", "stream-buffered").stdout.split())
    assert catalog.RULES["stream-buffered"].summary in words
    assert catalog.RULES["stream-buffered"].fix in words


def test_explain_suggests_the_nearest_name():
    done = tapdiff("explain", "stream-bufered")
    assert (done.returncode, done.stdout) == (2, "")
    assert "did you mean stream-buffered?" in done.stderr
