"""The table of what the gateway did to each field, and that of the delay it added."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tapdiff.analysis.diff import Reason, Same
from tapdiff.analysis.findings.finding import Evidence, Severity
from tapdiff.analysis.findings.formatting import listed
from tapdiff.analysis.findings.result import Cell, Table, Tone
from tapdiff.analysis.gateway.grading import GradedCall
from tapdiff.analysis.gateway.grading.graded import Aspect, Graded, Treatment
from tapdiff.analysis.gateway.messages import evidence, shown_values
from tapdiff.analysis.gateway.proxied_call import ProxiedCall
from tapdiff.analysis.gateway.timing import added_ms, added_to_first_token_ms
from tapdiff.analysis.metrics.measures import percentile, spell
from tapdiff.tap.model import Call

_TONES: dict[Severity | None, Tone] = {"error": "bad", "warning": "warning", "note": "plain", None: "plain"}
_RANKS: dict[Severity | None, int] = {"error": 0, "warning": 1, "note": 2, None: 3}
_EQUIVALENCES: dict[Reason | Same | None, str] = {
    Same.DEFAULT: "the default",
    Same.EMPTY: "empty",
    Same.SECOND_NAME: "a second name for it",
    Same.NO_TOOLS: "it had no effect",
    Same.ALL_TOOLS: "it allows every tool",
    Same.ALWAYS_ON: "the other protocol always reports usage",
    Same.RESTATED: "another count says the same",
    Same.ID: "replaced, and restored",
}
_MOST_REMARKS = 3  # in one row, which must fit a terminal
_DELAYS: dict[str, Callable[[ProxiedCall], float | None]] = {
    "First token": added_to_first_token_ms,
    "Whole call": added_ms,
}


@dataclass
class _Count:
    """The calls in which a field got one treatment."""

    evidence: tuple[Evidence, ...]  # in the first of them
    calls: dict[Call, None] = field(default_factory=dict)
    worst: Severity | None = None


@dataclass
class _FieldCounts:
    counts: dict[Treatment, _Count] = field(default_factory=dict)
    remarks: set[str] = field(default_factory=set)

    @property
    def rank(self) -> int:
        return min(_RANKS[count.worst] for count in self.counts.values())


class FieldTable:
    """Built a call at a time, so that no call's entries need be kept."""

    def __init__(self) -> None:
        self._fields: dict[tuple[bool, str], _FieldCounts] = defaultdict(_FieldCounts)

    def add(self, call: GradedCall) -> None:
        ignored = set(call.ignored)
        for entry in call.entries:
            row = self._fields[entry.aspect.in_response, entry.field]
            if (count := row.counts.get(entry.treatment)) is None:
                count = row.counts[entry.treatment] = _Count(tuple(evidence(call, entry)))
            count.calls[call.proxied.client] = None
            if entry.severity and entry not in ignored:
                count.worst = min(count.worst, entry.severity, key=_RANKS.__getitem__)
            row.remarks.add("ignored" if entry in ignored else _remark(entry))

    def table(self) -> Table:
        ordered = sorted(self._fields.items(), key=lambda entry: (entry[0][0], entry[1].rank, entry[0][1]))
        rows = [
            (
                Cell(f"response {name}" if in_response else name),
                *(_cell(treatment, row.counts.get(treatment)) for treatment in Treatment),
                Cell(listed(sorted(row.remarks - {""}), most=_MOST_REMARKS), "muted"),
            )
            for (in_response, name), row in ordered
        ]
        columns = ("Field", *(treatment.value for treatment in Treatment), "Remark")
        note = "Each number counts calls. Echoed is dropped, but repeated in the response as if applied."
        return Table("fates", "What the gateway did to each field", columns, rows, note)  # the key is released


def _remark(entry: Graded) -> str:
    if entry.reason is Reason.NO_FORM and entry.target_protocol:
        return f"no form in {entry.target_protocol.title}"
    if entry.aspect is Aspect.MODEL and entry.change:
        return " as ".join(shown_values(entry.change))
    return "" if entry.severity else entry.remark or _EQUIVALENCES.get(entry.reason, "")


def _cell(treatment: Treatment, count: _Count | None) -> Cell:
    if count is None:
        return Cell("", value=0)
    tone = "good" if treatment.is_faithful else _TONES[count.worst]
    return Cell(f"{len(count.calls):,}", tone, tuple(count.calls), len(count.calls), count.evidence)


def delay_table(proxied_calls: Sequence[ProxiedCall]) -> Table | None:
    rows, briefs = [], []
    for title, read in _DELAYS.items():
        if samples := [value for proxied in proxied_calls if (value := read(proxied)) is not None]:
            figures = [percentile(samples, share) or 0 for share in (0.5, 0.95, 1)]
            cells = [Cell(spell(figure, "ms"), value=figure) for figure in figures]
            rows.append((Cell(title), Cell(f"{len(samples):,}", value=len(samples)), *cells))
            briefs.append(f"{title.lower()} {cells[0].text} (p95 {cells[1].text})")
    note = "The client's wait less the upstream's, for calls that went upstream once."
    columns = ("Until", "Calls", "p50", "p95", "Most")
    return Table("delay", "Delay added by the gateway", columns, rows, note, ", ".join(briefs)) if rows else None
