"""A set of rules that judge the same kind of subject."""

import inspect
from collections.abc import Callable, Iterable

from tapdiff.analysis.findings.finding import SEVERITIES, Hit, Party, Rule, Severity

type Check[**Subject] = Callable[Subject, Iterable[Hit]]
type Hits = list[tuple[Rule, Hit]]

REGISTERED: dict[str, Rule] = {}  # the rules of every module imported so far, by name


class RuleSet[**Subject]:
    def __init__(self) -> None:
        self._entries: list[tuple[Rule, Check[Subject]]] = []

    def rule(
        self, severity: Severity, party: Party, *, fix: str, explains: tuple[str, ...] = ()
    ) -> Callable[[Check[Subject]], Check[Subject]]:
        """The function gives the rule its name, its docstring the explanation, and its module the family."""

        def register(check: Check[Subject]) -> Check[Subject]:
            name, family = check.__name__.replace("_", "-"), check.__module__.rpartition(".")[2].replace("_", " ")
            REGISTERED[name] = Rule(name, family, severity, party, fix, inspect.getdoc(check) or "", explains)
            self._entries.append((REGISTERED[name], check))
            return check

        return register

    @property
    def rules(self) -> list[Rule]:
        return [rule for rule, _ in self._entries]

    def evaluate(self, *args: Subject.args, **kwargs: Subject.kwargs) -> Hits:
        return [(rule, hit) for rule, check in self._entries for hit in check(*args, **kwargs)]


def unexplained(hits: Hits, causes: Hits | None = None) -> Hits:
    """The hits that no cause of at least their own severity explains. By default, the causes are the hits."""
    explained = [
        (name, rank(rule, hit)) for rule, hit in (hits if causes is None else causes) for name in rule.explains
    ]
    return [
        (rule, hit)
        for rule, hit in hits
        if not any(name == rule.name and weight <= rank(rule, hit) for name, weight in explained)
    ]


def rank(rule: Rule, hit: Hit) -> int:
    """0 for an error, 1 for a warning and 2 for a note."""
    return SEVERITIES.index(hit.severity or rule.severity)
