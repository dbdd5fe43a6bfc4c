"""The one object that every command produces and every report writer renders."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Literal, NamedTuple, Protocol

from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.diff.equivalence import DEFAULT, Equivalence
from tapdiff.analysis.findings.finding import SEVERITIES, Evidence, Finding, worst_first
from tapdiff.analysis.findings.message import NOTHING, Message, Name, Shareable
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.metrics.measures import Measure, Readings, read
from tapdiff.tap.model import MOST_SIDES, Call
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
    def where(self) -> Message:
        """Words that follow a noun, such as " after" or " on the client side"."""
        if not self.label:
            return Message()
        return Message(" on the {} side" if self.is_of_gateway else " {}", Name(self.label))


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

    text: Shareable
    tone: Tone = "plain"
    calls: tuple[Call, ...] = ()  # that show it
    value: float | None = None  # the number behind the text, for JSON
    evidence: tuple[Evidence, ...] = ()  # where its first call shows it, on each side


@dataclass(frozen=True)
class Table:
    """A checklist, a field table or a capability matrix."""

    key: str
    title: Message
    columns: tuple[Shareable, ...]
    rows: list[tuple[Cell, ...]]
    note: Message = NOTHING
    brief: Message = NOTHING  # where set, the terminal and Markdown may show this line in place of the rows


class CallRef(NamedTuple):
    """Names a call that need not be in memory."""

    side: Side
    number: int
    id: str


class PairedCall(NamedTuple):
    id: str
    number: int
    readings: Readings  # of the call that holds its answer


class Unsampled(Protocol):
    """All of a large run, read from its captures on demand."""

    @property
    def unpaired(self) -> Sequence[int]: ...
    @property
    def tests(self) -> Iterable[str | None]: ...
    def id_of(self, key: int) -> str: ...
    def pairs(self) -> Iterator[tuple[PairedCall, PairedCall, str]]: ...
    def answers(self) -> Iterator[AnswerPair]: ...


@dataclass(eq=False)
class Result:
    """What a command found.

    Every `Call` in it is whole, and is in a side's traffic. Where the captures took several batches, the sides, pairs,
    answers, hits and cells hold only a sample: the first calls of each finding, with their conversations and partners.
    Counts, measures and the methods that yield references always cover the whole run.
    """

    command: Command
    sides: tuple[Side, ...]
    accept_options: tuple[str, ...] = field(default=(), kw_only=True)  # with these, `accept` sees the same findings
    options: Options
    scope: Message  # how much was checked or compared, as one sentence
    all_findings: list[Finding]  # the ignored ones too
    measures: list[Measure] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)
    unpaired: list[Call] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    not_checked: list[Message] = field(default_factory=list)  # what the captures could not show, a sentence each
    answers: list[AnswerPair] = field(default_factory=list)
    unsampled: Unsampled | None = None

    @property
    def is_sample(self) -> bool:
        return self.unsampled is not None

    @property
    def tests(self) -> list[str]:
        """The name of every test that made a call, sorted."""
        held = (call.test for side in self.sides for call in side.traffic.calls)
        return sorted(set(filter(None, self.unsampled.tests if self.unsampled else held)))

    def calls_of(self, finding: Finding) -> Iterator[CallRef]:
        """Yield all the calls that have a finding."""
        return (
            self._references(finding.call_keys)
            if self.unsampled
            else map(self._reference, sorted(finding.calls, key=attrgetter("key")))
        )

    def unpaired_calls(self) -> Iterator[CallRef]:
        return self._references(self.unsampled.unpaired) if self.unsampled else map(self._reference, self.unpaired)

    def all_answers(self) -> Iterator[AnswerPair]:
        """Yield every pair of answers. In a large run their calls are loaded on the way, and are in no side."""
        return self.unsampled.answers() if self.unsampled else iter(self.answers)

    def pair_rows(self) -> Iterator[dict[str, object]]:
        """Yield a row for every pair, with both sides' tokens, cost and times."""
        for before, after, matched_by in self.unsampled.pairs() if self.unsampled else self._paired_calls():
            row: dict[str, object] = {"before": before.id, "after": after.id, "matched_by": matched_by}
            for label, call in (("before", before), ("after", after)):
                row[f"{label}_seq"] = call.number
                row.update({f"{label}_{name}": value for name, value in call.readings._asdict().items()})
            yield row

    def _paired_calls(self) -> Iterator[tuple[PairedCall, PairedCall, str]]:
        for pair in self.pairs:
            before, after = (
                PairedCall(call.id, call.number, read(side.traffic.final(call), self.options.prices))
                for side, call in zip(self.sides, (pair.before, pair.after), strict=True)
            )
            yield before, after, pair.matched_by

    def _reference(self, call: Call) -> CallRef:
        return CallRef(self.side_of(call), call.number, call.id)

    def _references(self, keys: Iterable[int]) -> Iterator[CallRef]:
        assert self.unsampled
        for key in keys:
            number, side = divmod(key, MOST_SIDES)
            yield CallRef(self.sides[side], number, self.unsampled.id_of(key))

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
