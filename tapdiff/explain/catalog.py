"""Every rule of every command."""

import difflib

from tapdiff.analysis import compare
from tapdiff.analysis.check import rules
from tapdiff.analysis.findings.finding import Rule
from tapdiff.analysis.findings.result import Command
from tapdiff.analysis.gateway import rules as gateway_rules
from tapdiff.probe.rules import PROBE_RULES
from tapdiff.tap.errors import TapdiffError

RULES_BY_COMMAND: dict[Command, list[Rule]] = {
    "check": rules.RULES,
    "compare": compare.RULES,
    "gateway": gateway_rules.RULES,
    "probe": PROBE_RULES.rules,
}
RULES = {rule.name: rule for group in RULES_BY_COMMAND.values() for rule in group}


def rule_named(name: str) -> Rule:
    if name not in RULES:
        nearest = difflib.get_close_matches(name, RULES, n=1)
        advice = f"did you mean {nearest[0]}?" if nearest else "`tapdiff explain` lists them"
        raise TapdiffError(f"there is no rule named {name}: {advice}")
    return RULES[name]
