"""Calls grouped as the page lists them: a turn with its retries and polls, beside the same turn on the other side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from tapdiff.analysis.conversation.canonical import calls_answered
from tapdiff.analysis.diff import DEFAULT, Equivalence
from tapdiff.analysis.findings.finding import SEVERITIES, Finding, Hit
from tapdiff.analysis.findings.formatting import clipped, joined, short_name
from tapdiff.analysis.findings.message import Message, Name
from tapdiff.analysis.findings.outcomes import request_line
from tapdiff.analysis.findings.result import Result
from tapdiff.analysis.report.differences import ShownCall, answers_differ
from tapdiff.analysis.report.html.answers import listed_answers
from tapdiff.analysis.report.html.calls import outcome_label
from tapdiff.analysis.report.html.links import call_key
from tapdiff.analysis.report.html.view import TurnView
from tapdiff.tap.model import Call
from tapdiff.tap.outcome import failed

_TITLE_LENGTH = 90

type NumberedFindings = Mapping[int, Finding]  # by the number that names each in the page's links


def status_of(finding: Finding) -> str | None:
    """Return "new", "existing", "fixed" or "accepted" for a finding of a comparison."""
    return "accepted" if finding.accepted else finding.status


class FindingHit(NamedTuple):
    finding: int  # its number
    hit: Hit


@dataclass(eq=False, slots=True)
class PageTurn:
    """Each of `calls`, `shown` and `others` has an entry for each side."""

    calls: list[list[Call]]
    shown: list[ShownCall | None] = field(default_factory=list)  # the last attempt
    others: list[list[ShownCall]] = field(default_factory=list)  # earlier attempts, and polls
    conversation: int = 0
    parent: "PageTurn | None" = None
    matched_by: str = ""
    equivalence: Equivalence = DEFAULT
    hits: list[FindingHit] = field(default_factory=list)
    cited_by: list[FindingHit] = field(default_factory=list)  # other turns' hits, with evidence in this one

    @property
    def all_calls(self) -> list[Call]:
        return [call for calls in self.calls for call in calls]

    @property
    def all_shown(self) -> list[ShownCall]:
        return [*filter(None, self.shown), *(one for others in self.others for one in others)]

    @property
    def finals(self) -> list[Call]:
        """The calls that hold the answers."""
        return [shown.final for shown in self.shown if shown]

    @property
    def continued_calls(self) -> list[Call]:
        """On each side that has one, the call whose conversation this turn continues."""
        return [shown.turn.parent.call for shown in self.shown if shown and shown.turn and shown.turn.parent]


class PageTurns:
    """All the turns of a result, with their findings."""

    def __init__(self, result: Result, findings: NumberedFindings, only: Sequence[Call] | None = None) -> None:
        """With `only`, each of those calls is a turn, and the result's other calls are just their history."""
        self._result, self._findings = result, findings
        self._turn_of = {call: turn for side in result.sides for call, turn in side.traffic.turn_of.items()}
        self._probe_of = _probe_names(result)
        self._unpaired = set(result.unpaired)
        self.of_call: dict[Call, PageTurn] = {}
        self._answer_change = {answer.after: round(1 - answer.similarity, 2) for answer in result.answers}
        turns = self._group() if only is None else list(map(self._alone, only))
        for turn in turns:
            self._choose_shown(turn)
        self._link(turns)
        self.in_order = sorted(turns, key=lambda turn: turn.conversation)
        for number, finding in findings.items():
            for hit in finding.hits:
                at_fault = set(map(self.of_call.get, hit.subjects))
                for turn in filter(None, at_fault | {self.of_call.get(evidence.call) for evidence in hit.evidence}):
                    (turn.hits if turn in at_fault else turn.cited_by).append(FindingHit(number, hit))

    def worst_first(self, first: Sequence[Call]) -> list[PageTurn]:
        """Return what the summary links to, then faults by severity, then their conversations, then all else."""
        findings = self._findings
        cells = [cell for table in self._result.tables for row in table.rows for cell in row]
        linked = [
            *first,
            *(evidence.call for finding in findings.values() for evidence in finding.evidence),
            *(call for cell in cells for call in (*cell.calls[:1], *(evidence.call for evidence in cell.evidence))),
            *(answer.after for answer in listed_answers(self._result)),
        ]
        # Findings of one severity take turns, so that a common one leaves room for a rare one.
        faults = sorted(
            (SEVERITIES.index(finding.severity), status_of(finding) not in (None, "new"), n, index)
            for index, finding in findings.items()
            for n in range(len(finding.hits))
        )
        serious: list[Call] = []
        minor: list[Call] = []
        for *_, n, index in faults:
            hit = findings[index].hits[n]
            calls = (*hit.subjects, *(evidence.call for evidence in hit.evidence))
            (serious if findings[index].at_least("warning") else minor).extend(calls)
        failures = [call for turn in self.in_order for call in turn.finals if call.protocol and failed(call)]
        worst = [self.of_call[call] for call in (*linked, *serious, *failures, *self._result.unpaired)]
        conversations = {turn.conversation for turn in worst}
        around = [turn for turn in self.in_order if turn.conversation in conversations]
        return list(dict.fromkeys([*worst, *around, *(self.of_call[call] for call in minor), *self.in_order]))

    def view(self, turn: PageTurn, content: bool) -> TurnView:
        """Return the turn's line in the list, with no details."""
        finals, shown = turn.finals, [one.call for one in turn.shown if one]
        last, usage = finals[-1], finals[-1].response.usage
        title = self._probe_of.get(shown[0]) or _title(turn, content) or request_line(last)
        return TurnView(
            turn.conversation,
            [[call.number for call in sorted(calls, key=lambda call: call not in shown)] for calls in turn.calls],
            clipped(title, _TITLE_LENGTH),
            joined(" → ", dict.fromkeys(map(outcome_label, finals))),
            findings=list(dict.fromkeys(one.finding for one in turn.hits)),
            model=joined(" → ", dict.fromkeys(short_name(call.model) for call in finals if call.model)),
            failed=any(map(failed, turn.all_calls)),
            differs=len(finals) > 1 and answers_differ(finals[0], finals[1]),
            unpaired=not self._unpaired.isdisjoint(shown),
            streamed=any(call.stream for call in turn.all_calls),
            ms=round(last.total_ms) if last.total_ms else None,
            tokens=usage.total if usage else None,
            matched_by=turn.matched_by,
            follows=call_key(self._result, turn.parent.all_calls[0]) if turn.parent else None,
            tests=list(dict.fromkeys(call.test for call in shown if call.test)),
            call_sites=list(dict.fromkeys(call.call_site for call in shown if call.call_site)),
            answer_change=self._answer_change.get(last, 0),
        )

    def _last_attempt(self, call: Call) -> Call:
        """Return the call that stands for this one's turn. One probe is no retry of another with the same prompt."""
        turn = self._turn_of.get(call)
        return turn.call if turn and self._probe_of.get(call) == self._probe_of.get(turn.call) else call

    def _group(self) -> list[PageTurn]:
        sides = self._result.sides
        pair_of = {pair.after: pair for pair in reversed(self._result.pairs)}
        pair_of = {self._last_attempt(call): pair for call, pair in pair_of.items()} | pair_of
        turns: dict[Call, PageTurn] = {}
        for index, side in enumerate(sides):
            for call in side.traffic.calls:
                pair = pair_of.get(call) or pair_of.get(self._last_attempt(call))
                key = self._last_attempt(pair.before if pair else call)
                turn = turns.get(key) or turns.setdefault(key, PageTurn([[] for _ in sides]))
                turn.calls[index].append(call)
                if pair:
                    turn.matched_by, turn.equivalence = pair.matched_by, pair.equivalence
                self.of_call[call] = turn
        return list(turns.values())

    def _alone(self, call: Call) -> PageTurn:
        own_side = self._result.side_of(call)
        self.of_call[call] = PageTurn([[call] if side is own_side else [] for side in self._result.sides])
        return self.of_call[call]

    def _choose_shown(self, turn: PageTurn) -> None:
        for calls in turn.calls:
            shown = [ShownCall.of(call, self._turn_of.get(call)) for call in calls]
            attempts = [one for one in shown if one.call.generates] or shown
            turn.shown.append(attempts[-1] if attempts else None)
            turn.others.append([one for one in shown if one is not turn.shown[-1]])

    def _link(self, turns: list[PageTurn]) -> None:
        conversations = count()
        linked: set[PageTurn] = set()
        for turn in turns:
            parents = map(self.of_call.get, turn.continued_calls)
            turn.parent = next((parent for parent in parents if parent in linked), None)
            turn.conversation = turn.parent.conversation if turn.parent else next(conversations)
            linked.add(turn)


def _probe_names(result: Result) -> dict[Call, str]:
    """Return a name such as "tools, Chat" for each call in the matrix of `probe`."""
    names: dict[Call, str] = {}
    for table in result.tables if result.command == "probe" else ():
        for row in table.rows:
            for column, cell in zip(table.columns, row, strict=True):
                names = dict.fromkeys(cell.calls, joined(", ", [row[0].text, column])) | names
    return names


def _title(page_turn: PageTurn, content: bool) -> str:
    """Return what is new in the turn, in a few words."""
    turn = next((shown.turn for shown in page_turn.shown if shown and shown.turn), None)
    if turn is None:
        return ""
    last = next((item for item in reversed(turn.new_items) if item.kind == "tool_result" or item.role == "user"), None)
    if last is None:
        return "Continued" if turn.parent else ""
    if last.kind == "tool_result":
        earlier = (*(turn.parent.output if turn.parent else ()), *turn.new_items)
        tools = dict.fromkeys(Name(call.name) for call in calls_answered(earlier).values() if call and call.name)
        return Message("Result of {}" if tools else "Result of a tool", joined(", ", tools))
    words = " ".join(last.text[: _TITLE_LENGTH * 3].split()) if content else ""
    return words or Message("User message")
