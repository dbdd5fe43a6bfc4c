"""Calls grouped as the page shows them: a turn with its retries and polls, beside the same turn on the other side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count

from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.finding import SEVERITIES, Finding, Hit
from tapdiff.analysis.findings.result import Result
from tapdiff.analysis.metrics.measures import failed
from tapdiff.tap.model import Call


@dataclass(eq=False, slots=True)
class Case:
    calls: list[list[Call]]  # for each side
    turns: list[Turn | None] = field(default_factory=list)  # for each side, the one that is shown
    thread: int = 0
    parent: "Case | None" = None
    matched_by: str = ""
    hits: list[tuple[int, Hit]] = field(default_factory=list)  # each with its finding's place in the list
    cited: list[tuple[int, Hit]] = field(default_factory=list)  # other cases' hits, with evidence in this one

    @property
    def all_calls(self) -> list[Call]:
        return [call for calls in self.calls for call in calls]

    @property
    def shown(self) -> list[Call | None]:
        """For each side, the call that asked."""
        return [turn.call if turn else calls[-1] if calls else None for turn, calls in self._sides()]

    @property
    def finals(self) -> list[Call]:
        """The calls that hold the answers."""
        return [turn.final if turn else calls[-1] for turn, calls in self._sides() if calls]

    def _sides(self) -> Iterator[tuple[Turn | None, list[Call]]]:
        return zip(self.turns, self.calls, strict=True)


class Cases:
    def __init__(self, result: Result, findings: Sequence[Finding]) -> None:
        self._result, self._findings = result, findings
        self._turn_of = {call: turn for side in result.sides for call, turn in side.traffic.turn_of.items()}
        self.case_of: dict[Call, Case] = {}
        cases = self._group()
        self._link(cases)
        self.in_order = sorted(cases, key=lambda case: case.thread)
        for place, finding in enumerate(findings):
            for hit in finding.hits:
                at_fault = {self.case_of[call] for call in hit.subjects}
                for case in at_fault | {self.case_of[evidence.call] for evidence in hit.evidence}:
                    (case.hits if case in at_fault else case.cited).append((place, hit))

    def worst_first(self, first: Sequence[Call]) -> list[Case]:
        """What the summary links to, then faults by severity, then the rest of their conversations, then all else."""
        findings, case_of = self._findings, self.case_of
        cells = [cell for table in self._result.tables for row in table.rows for cell in row]
        linked = [
            *first,
            *(evidence.call for finding in findings for evidence in finding.evidence),
            *(call for cell in cells for call in cell.calls[:1]),
        ]
        # Findings of one severity take turns, so that a common one leaves room for a rare one.
        faults = sorted(
            (SEVERITIES.index(finding.severity), finding.status in ("existing", "fixed"), n, place)
            for place, finding in enumerate(findings)
            for n in range(len(finding.hits))
        )
        grave: list[Call] = []
        slight: list[Call] = []
        for *_, n, place in faults:
            hit = findings[place].hits[n]
            (grave if findings[place].at_least("warning") else slight).extend(
                (*hit.subjects, *(evidence.call for evidence in hit.evidence))
            )
        failures = [call for case in self.in_order for call in case.finals if call.protocol and failed(call)]
        worst = [case_of[call] for call in (*linked, *grave, *failures, *self._result.unpaired)]
        threads = {case.thread for case in worst}
        around = [case for case in self.in_order if case.thread in threads]
        return list(dict.fromkeys([*worst, *around, *(case_of[call] for call in slight), *self.in_order]))

    def _lead(self, call: Call) -> Call:
        return turn.call if (turn := self._turn_of.get(call)) else call

    def _group(self) -> list[Case]:
        sides = self._result.sides
        partners = {pair.after: pair for pair in reversed(self._result.pairs)}
        partners = {self._lead(call): pair for call, pair in partners.items()} | partners
        by_lead: dict[Call, Case] = {}
        for index, side in enumerate(sides):
            for call in side.traffic.calls:
                pair = partners.get(call) or partners.get(self._lead(call))
                lead = self._lead(pair.before if pair else call)
                case = by_lead.get(lead) or by_lead.setdefault(lead, Case([[] for _ in sides]))
                case.calls[index].append(call)
                case.matched_by = pair.matched_by if pair else case.matched_by
                self.case_of[call] = case
        for case in by_lead.values():
            case.turns = [self._last_turn(calls) for calls in case.calls]
        return list(by_lead.values())

    def _last_turn(self, calls: list[Call]) -> Turn | None:
        call = next((call for call in reversed(calls) if call.generates), None)
        if call is None:
            return None
        if (turn := self._turn_of[call]).call is call:
            return turn
        # A gateway's retry was paired with another call of the client, so this attempt stands alone.
        return Turn(call, call, turn.sent, link=turn.link, parent=turn.parent, new_items=turn.new_items)

    def _link(self, cases: list[Case]) -> None:
        threads = count()
        linked: set[Case] = set()
        for case in cases:
            parents = (self.case_of[turn.parent.call] for turn in case.turns if turn and turn.parent)
            case.parent = next((parent for parent in parents if parent in linked), None)
            case.thread = case.parent.thread if case.parent else next(threads)
            linked.add(case)
