"""Every rule of every command."""

import difflib
from importlib import import_module

from tapdiff.analysis.findings.finding import Rule
from tapdiff.analysis.findings.result import Command
from tapdiff.analysis.findings.ruleset import REGISTERED
from tapdiff.tap.errors import TapdiffError

# Importing each of these registers a command's rules, which are declared in it or below it.
_MODULES: dict[Command, str] = {
    "check": "tapdiff.analysis.check",
    "compare": "tapdiff.analysis.compare",
    "gateway": "tapdiff.analysis.gateway",
    "probe": "tapdiff.probe.rules",
}


def _rules_in(module: str) -> list[Rule]:
    import_module(module)
    rules = [rule for rule in REGISTERED.values() if rule.module.startswith(module)]
    return sorted(rules, key=lambda rule: rule.family)


RULES_BY_COMMAND = {command: _rules_in(module) for command, module in _MODULES.items()}
RULES = {rule.name: rule for rules in RULES_BY_COMMAND.values() for rule in rules}


def rule_named(name: str) -> Rule:
    if name not in RULES:
        nearest = difflib.get_close_matches(name, RULES, n=1)
        advice = f"did you mean {nearest[0]}?" if nearest else "`tapdiff explain --all` lists them"
        raise TapdiffError(f"there is no rule named {name}: {advice}")
    return RULES[name]
