"""A set of rules that are checked against the same kind of subject."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

from tapdiff.analysis.findings.finding import Hit, Hits, Party, Rule, Severity, Stage
from tapdiff.analysis.findings.message import declared

type Check[**Subject] = Callable[Subject, Iterable[Hit]]
type TableCheck[**Subject] = Callable[Subject, Iterable[tuple[str, Hit]]]  # each hit with the name of its rule

REGISTERED: dict[str, Rule] = {}  # the rules of every module imported so far, by name


@dataclass(frozen=True, slots=True)
class _Table[**Subject]:
    rules: dict[str, Rule]
    check: TableCheck[Subject]


class RuleSet[**Subject]:
    """Rules whose checks take the same arguments.

    `stage` is the default for its rules. `protocol_of` gives a subject's protocol, and is needed before a rule of
    the set may be limited to some protocols.
    """

    def __init__(self, stage: Stage | None = None, protocol_of: Callable[Subject, str | None] | None = None) -> None:
        self._stage = stage
        self._protocol_of = protocol_of
        self._checks: list[tuple[Rule, Check[Subject]]] = []
        self._by_protocol: dict[str | None, list[tuple[Rule, Check[Subject]]]] = {}  # filled as protocols turn up
        self._tables: list[_Table[Subject]] = []
        self.rules: list[Rule] = []

    def at(self, stage: Stage) -> Self:
        """Return a view of the same set with another default stage, for one module's rules."""
        view = copy(self)
        view._stage = stage
        return view

    def rule(
        self,
        severity: Severity,
        party: Party,
        *,
        title: str,
        fix: str,
        fixes: Mapping[str, str] | None = None,
        stage: Stage | None = None,
        protocols: tuple[str, ...] = (),
        root_cause: bool = False,
        symptom_of: tuple[Stage, ...] = (),
        explains: tuple[str | Stage, ...] = (),
    ) -> Callable[[Check[Subject]], Check[Subject]]:
        """Declare a rule. The function gives it its name, the docstring its explanation, and the module its family."""

        def register(check: Check[Subject]) -> Check[Subject]:
            rule = Rule(
                check.__name__.replace("_", "-"),
                severity,
                party,
                explanation=check.__doc__ or "",
                title=title,
                fix=fix,
                fixes=fixes or {},
                stage=stage,
                protocols=protocols,
                root_cause=root_cause,
                symptom_of=symptom_of,
                explains=explains,
            )
            self._checks.append((self._add(rule, check.__module__), check))
            return check

        return register

    def table(self, rules: Iterable[Rule]) -> Callable[[TableCheck[Subject]], TableCheck[Subject]]:
        """Declare rules that share one check. The function yields each hit with the name of its rule."""

        def register(check: TableCheck[Subject]) -> TableCheck[Subject]:
            self._tables.append(_Table({rule.name: self._add(rule, check.__module__) for rule in rules}, check))
            return check

        return register

    def evaluate(self, *args: Subject.args, **kwargs: Subject.kwargs) -> Hits:
        """Return the hits of the rules that apply to the subject's protocol, with nothing suppressed."""
        protocol = self._protocol_of(*args, **kwargs) if self._protocol_of else None
        if protocol not in self._by_protocol:
            self._by_protocol[protocol] = [(rule, check) for rule, check in self._checks if rule.applies_to(protocol)]
        hits = [(rule, hit) for rule, check in self._by_protocol[protocol] for hit in check(*args, **kwargs)]
        for table in self._tables:
            for name, hit in table.check(*args, **kwargs):
                rule = table.rules[name]
                if rule.applies_to(protocol):
                    hits.append((rule, hit))
        return [(rule, _with_fix(hit, rule.fixes.get(protocol or ""))) for rule, hit in hits] if hits else hits

    def _add(self, rule: Rule, module: str) -> Rule:
        if rule.protocols and self._protocol_of is None:
            raise ValueError(f"{rule.name} names protocols, but its rule set has no protocol_of")
        if rule.name in REGISTERED:
            raise ValueError(f"two rules are named {rule.name}")
        rule = replace(
            rule,
            explanation=inspect.cleandoc(rule.explanation),
            module=module,
            family=rule.family or module.rpartition(".")[2].replace("_", " "),
            stage=rule.stage or self._stage,
        )
        REGISTERED[rule.name] = rule
        self.rules.append(rule)
        self._by_protocol.clear()
        return rule


def _with_fix(hit: Hit, fix: str | None) -> Hit:
    return replace(hit, fix=declared(fix)) if fix and not hit.fix else hit
