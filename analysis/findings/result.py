"""The one object that every command produces and every report writer renders."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.diff.equivalence import DEFAULT, Equivalence
from tapdiff.analysis.findings.finding import SEVERITIES, Evidence, Finding, worst_first
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.metrics.measures import Measure
from tapdiff.tap.model import Call
from tapdiff.tap.store.capture import StoredCapture

type Command = Literal["check", "compare", "gateway", "probe"]
type Tone = Literal["plain", "good", "warning", "bad", "muted"]


@dataclass(frozen=True, eq=False)
class Side:
    label: str  # "before", "after", "client" or "upstream"; empty where there is only one
    capture: StoredCapture
    traffic: Traffic

    @property
    def is_of_gateway(self) -> bool:
        return self.label in ("client", "upstream")

    @property
    def where(self) -> str:
        """Words that follow a noun, such as " after" or " on the client side"."""
        return f" on the {self.label} side" if self.is_of_gateway else f" {self.label}".rstrip()


@dataclass(frozen=True, slots=True)
class Pair:
    before: Call  # for a gateway, the client's side
    after: Call
    matched_by: str
    equivalence: Equivalence = DEFAULT  # by which the command compared the two requests


@dataclass(frozen=True, slots=True)
class AnswerPair:
    """The answers to one user message in two runs: the last call of each side's tool loop."""

    before: Call
    after: Call
    similarity: float  # the share of their words that they have in common; 1 only if they are the same

    @property
    def differs(self) -> bool:
        return self.similarity < 1


@dataclass(frozen=True, slots=True)
class Cell:
    """Its text says everything that its tone does."""

    text: str
    tone: Tone = "plain"
    calls: tuple[Call, ...] = ()  # that show it
    value: float | None = None  # the number behind the text, for JSON
    evidence: tuple[Evidence, ...] = ()  # where its first call shows it, on each side


@dataclass(frozen=True)
class Table:
    """A checklist, a field table or a capability matrix."""

    key: str
    title: str
    columns: tuple[str, ...]
    rows: list[tuple[Cell, ...]]
    note: str = ""
    brief: str = ""  # where set, the terminal and Markdown may show this line in place of the rows


@dataclass(eq=False)
class Result:
    command: Command
    sides: tuple[Side, ...]
    options: Options
    scope: str  # how much was checked or compared, as one sentence
    all_findings: list[Finding]  # the ignored ones too
    measures: list[Measure] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)
    unpaired: list[Call] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)  # what the captures could not show, a sentence each
    answers: list[AnswerPair] = field(default_factory=list)

    @cached_property
    def findings(self) -> list[Finding]:
        return worst_first(
            finding for finding in self.all_findings if not (self._is_ignored(finding) or finding.accepted)
        )

    @cached_property
    def accepted(self) -> list[Finding]:
        return worst_first(
            finding for finding in self.all_findings if finding.accepted and not self._is_ignored(finding)
        )

    @cached_property
    def ignored(self) -> list[Finding]:
        return worst_first(finding for finding in self.all_findings if self._is_ignored(finding))

    def _is_ignored(self, finding: Finding) -> bool:
        return bool(finding.ignored_by) or finding.rule in self.options.ignore

    def fails(self, finding: Finding) -> bool:
        return (
            self.options.fail_on != "never"
            and finding.at_least(self.options.fail_on)
            and finding.status not in ("existing", "fixed")
        )

    @property
    def passed(self) -> bool:
        return not any(map(self.fails, self.findings))

    @property
    def tally(self) -> str:
        """Such as "2 errors, 1 note, 1 already there, 3 ignored"."""
        counts = Counter(f.status if f.status in ("existing", "fixed") else f.severity for f in self.findings)
        parts = [f"{count:,} {name}{'s' * (count > 1)}" for name in SEVERITIES if (count := counts[name])]
        others = {
            "already there": counts["existing"],
            "fixed": counts["fixed"],
            "accepted": len(self.accepted),
            "ignored": len(self.ignored),
        }
        return ", ".join(parts + [f"{count} {name}" for name, count in others.items() if count]) or "no findings"

    @cached_property
    def _sides(self) -> dict[Call, Side]:
        return {call: side for side in self.sides for call in side.traffic.calls}

    def side_of(self, call: Call) -> Side:
        return self._sides[call]

    def name_of(self, call: Call) -> str:
        """Return such as "after #4"."""
        return f"{self.side_of(call).label} #{call.number}".lstrip()
