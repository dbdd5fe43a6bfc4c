"""The table of what the gateway did to each field, and that of the delay it added."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tapdiff.analysis.diff import Reason, Same
from tapdiff.analysis.findings.finding import SEVERITIES, Evidence, Severity
from tapdiff.analysis.findings.formatting import joined, listed
from tapdiff.analysis.findings.message import NOTHING, Message, Name, Shareable
from tapdiff.analysis.findings.result import Cell, Table, Tone
from tapdiff.analysis.findings.terms import title_of
from tapdiff.analysis.gateway.grading import GradedCall
from tapdiff.analysis.gateway.grading.graded import Aspect, Graded, Treatment
from tapdiff.analysis.gateway.messages import evidence, shareable_path, shown_values
from tapdiff.analysis.gateway.proxied_call import ProxiedCall
from tapdiff.analysis.gateway.timing import added_ms, added_to_first_token_ms
from tapdiff.analysis.metrics.measures import percentile, spell
from tapdiff.tap.model import Call

_TONES: dict[Severity | None, Tone] = {"error": "bad", "warning": "warning", "note": "plain", None: "plain"}
_WORST_FIRST = (*SEVERITIES, None)
_EQUIVALENCES: dict[Reason | Same | None, Message] = {
    Same.DEFAULT: Message("the default"),
    Same.EMPTY: Message("empty"),
    Same.SECOND_NAME: Message("another name for it"),
    Same.NO_TOOLS: Message("it had no effect"),
    Same.ALL_TOOLS: Message("it allows every tool"),
    Same.ALWAYS_ON: Message("the other protocol always reports usage"),
    Same.RESTATED: Message("another count has the same value"),
    Same.ID: Message("replaced, then restored"),
}
_MOST_REMARKS = 3  # in one row, which must fit a terminal
_DELAYS: dict[Message, Callable[[ProxiedCall], float | None]] = {
    Message("First token"): added_to_first_token_ms,
    Message("Whole call"): added_ms,
}


@dataclass
class _Count:
    """The calls in which a field got one treatment."""

    evidence: tuple[Evidence, ...]  # in the first of them
    calls: dict[Call, None] = field(default_factory=dict)
    worst: Severity | None = None


@dataclass
class _FieldCounts:
    name: Message
    counts: dict[Treatment, _Count] = field(default_factory=dict)
    remarks: set[Message] = field(default_factory=set)

    @property
    def rank(self) -> int:
        return min(_WORST_FIRST.index(count.worst) for count in self.counts.values())


class FieldTable:
    """Built a call at a time, so that no call's entries need be kept."""

    def __init__(self) -> None:
        self._fields: dict[tuple[bool, str], _FieldCounts] = {}

    def add(self, call: GradedCall) -> None:
        ignored = set(call.ignored)
        for entry in call.entries:
            if (row := self._fields.get(key := (entry.aspect.in_response, entry.field))) is None:
                name = shareable_path(entry, entry.field)
                row = self._fields[key] = _FieldCounts(
                    Message("response {}" if entry.aspect.in_response else "{}", name)
                )
            if (count := row.counts.get(entry.treatment)) is None:
                count = row.counts[entry.treatment] = _Count(tuple(evidence(call, entry)))
            count.calls[call.proxied.client] = None
            if entry.severity and entry not in ignored:
                count.worst = min(count.worst, entry.severity, key=_WORST_FIRST.index)
            row.remarks.add(Message("ignored") if entry in ignored else _remark(entry))

    def table(self) -> Table:
        ordered = sorted(self._fields.items(), key=lambda entry: (entry[0][0], entry[1].rank, entry[0][1]))
        rows = [
            (
                Cell(row.name),
                *(_cell(treatment, row.counts.get(treatment)) for treatment in Treatment),
                Cell(listed(sorted(row.remarks), most=_MOST_REMARKS), "muted"),
            )
            for _, row in ordered
        ]
        columns: tuple[Shareable, ...] = (
            Message("Field"),
            *(Name(treatment.value) for treatment in Treatment),
            Message("Remark"),
        )
        note = Message(
            "Each number is a count of calls. Echoed means that the field was dropped, but the response repeats it "
            "as if it had been applied."
        )
        return Table("fates", Message("What the gateway did to each field"), columns, rows, note)  # the key is released


def _remark(entry: Graded) -> Message:
    if entry.reason is Reason.NO_FORM and entry.target_protocol:
        return Message("no equivalent in {}", title_of(entry.target_protocol))
    if entry.aspect is Aspect.MODEL and entry.change:
        return joined(" sent as ", shown_values(entry.change))
    return NOTHING if entry.severity else entry.remark or _EQUIVALENCES.get(entry.reason, NOTHING)


def _cell(treatment: Treatment, count: _Count | None) -> Cell:
    if count is None:
        return Cell(NOTHING, value=0)
    tone = "good" if treatment.is_faithful else _TONES[count.worst]
    return Cell(Message("{:,}", len(count.calls)), tone, tuple(count.calls), len(count.calls), count.evidence)


def delay_table(proxied_calls: Sequence[ProxiedCall]) -> Table | None:
    rows, briefs = [], []
    for title, read in _DELAYS.items():
        if samples := [value for proxied in proxied_calls if (value := read(proxied)) is not None]:
            figures = [percentile(samples, share) or 0 for share in (0.5, 0.95, 1)]
            cells = [Cell(spell(figure, "ms"), value=figure) for figure in figures]
            rows.append((Cell(title), Cell(Message("{:,}", len(samples)), value=len(samples)), *cells))
            briefs.append(Message("{} {} (median)", title, cells[0].text))
    note = Message(
        "The time that the client waited, minus the time that the upstream took. Retried calls are left out."
    )
    columns = (Message("Until"), Message("Calls"), Message("p50"), Message("p95"), Message("Most"))
    title = Message("Delay added by the gateway")
    return Table("delay", title, columns, rows, note, joined(", ", briefs)) if rows else None
