"""The table of fields against fates, and that of delays."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from tapdiff.analysis.findings.finding import Severity
from tapdiff.analysis.findings.formatting import listed
from tapdiff.analysis.findings.result import Cell, Table, Tone
from tapdiff.analysis.gateway.grading.trace import FATES, WAY_BACK, Fate, Trace
from tapdiff.analysis.gateway.proxied_call import ProxiedCall
from tapdiff.analysis.gateway.timing import added_ms, added_to_first_token_ms
from tapdiff.analysis.metrics.measures import percentile, spell
from tapdiff.tap.model import Call

_TONES: dict[Severity | None, Tone] = {"error": "bad", "warning": "warning", "note": "plain", None: "plain"}
_RANKS: dict[Severity | None, int] = {"error": 0, "warning": 1, "note": 2, None: 3}
_DELAYS: dict[str, Callable[[ProxiedCall], float | None]] = {
    "First token": added_to_first_token_ms,
    "Whole call": added_ms,
}


@dataclass
class _Row:
    calls: dict[Fate, dict[Call, None]] = field(default_factory=lambda: defaultdict(dict))
    worst: dict[Fate, Severity | None] = field(default_factory=dict)
    remarks: dict[str, None] = field(default_factory=dict)

    @property
    def rank(self) -> int:
        return min(_RANKS[severity] for severity in self.worst.values())


class FateTally:
    def __init__(self) -> None:
        self._rows: dict[tuple[bool, str], _Row] = defaultdict(_Row)

    def add(self, call: Call, traces: Iterable[Trace]) -> None:
        for trace in set(traces):
            row = self._rows[trace.topic in WAY_BACK, trace.field]
            row.calls[trace.fate][call] = None
            row.worst[trace.fate] = min(row.worst.get(trace.fate), trace.severity, key=_RANKS.__getitem__)
            if remark := _remark(trace):
                row.remarks[remark] = None

    def table(self) -> Table:
        ordered = sorted(self._rows.items(), key=lambda entry: (entry[0][0], entry[1].rank, entry[0][1]))
        rows = [
            (
                Cell(f"response {name}" if back else name),
                *(_count(row, fate) for fate in FATES),
                Cell(listed(sorted(row.remarks), most=3), "muted"),
            )
            for (back, name), row in ordered
        ]
        columns = ("Field", *map(str.capitalize, FATES), "Remark")
        note = "Each number counts calls. Echoed is dropped, but repeated in the response as if applied."
        return Table("fates", "What the gateway did to each field", columns, rows, note)


def _remark(trace: Trace) -> str:
    if trace.ignored:
        return "ignored"
    if trace.remark.endswith("no form for it"):
        return f"no form in {trace.remark.partition(' ')[0]}"
    if trace.topic == "model" and trace.source and trace.target:
        return f"{trace.source.value} as {trace.target.value}"
    if trace.severity is None and trace.remark:
        return trace.remark
    renamed = trace.fate == "translated" and trace.topic in ("field", "finish") and trace.target
    return f"as {trace.target.path}" if renamed and trace.target and trace.target.path != trace.field else ""


def _count(row: _Row, fate: Fate) -> Cell:
    if not (calls := row.calls.get(fate)):
        return Cell("", value=0)
    tone = "good" if fate in ("kept", "translated") else _TONES[row.worst[fate]]
    return Cell(f"{len(calls):,}", tone, tuple(calls), len(calls))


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
