"""The matrix of capability by protocol."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tapdiff.analysis.findings.finding import Hit, Rule
from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.findings.result import Cell, Table, Tone
from tapdiff.probe.capabilities.reporting import usage
from tapdiff.probe.probe_run import Outcome, ProbeRun
from tapdiff.probe.verdict import State, Verdict
from tapdiff.tap.model import Protocol
from tapdiff.tap.protocols.fieldmap import PROTOCOLS, TITLES

_TONES: dict[State, Tone] = {
    "works": "good",
    "rejected": "warning",
    "silently ignored": "bad",
    "faulty": "bad",
    "inconclusive": "plain",
    "skipped": "muted",
}


def matrix(probe_run: ProbeRun, general: Sequence[tuple[Rule, Hit]]) -> Table:
    """`general` is what the rules of `check` found. A capability whose calls break one of them does not just work."""
    broken = _rules_broken(probe_run, general)
    rows = []
    for name, outcomes in probe_run.outcomes.items():
        verdicts = {p: _with_rules(outcome.verdict, broken[name, p]) for p, outcome in outcomes.items()}
        cells = (
            _cell(verdicts[p], outcomes[p], bool(broken[name, p])) if p in outcomes else Cell("n/a", "muted")
            for p in PROTOCOLS
        )
        rows.append((Cell(name), *cells, Cell(_why(verdicts), "muted")))
    left = len(probe_run.left_behind)
    note = f"The server did not delete {counted(left, 'response')} that it may have stored." if left else ""
    return Table("capabilities", "Capabilities", ("capability", *TITLES.values(), "why"), rows, note, _brief(probe_run))


def _brief(probe_run: ProbeRun) -> str:
    """One line in place of a matrix that is all skipped."""
    verdicts = {TITLES[protocol]: route.verdict for protocol, route in probe_run.routes.items()}
    if any(verdict.state == "works" for verdict in verdicts.values()):
        return ""
    ends = ", ".join(f"{title}: {verdict.detail}" for title, verdict in verdicts.items())
    return f"skipped, as neither route works ({ends})."


def _rules_broken(
    probe_run: ProbeRun, general: Sequence[tuple[Rule, Hit]]
) -> dict[tuple[str, Protocol], dict[str, bool]]:
    """For each cell, rule names and whether they spoil an answer. A rule counts in the first row that breaks it."""
    broken: dict[tuple[str, Protocol], dict[str, bool]] = defaultdict(dict)
    placed: set[tuple[str, Protocol]] = set()
    for name, outcomes in probe_run.outcomes.items():
        for protocol, outcome in outcomes.items():
            for rule, hit in general:
                severity = hit.severity or rule.severity
                if severity == "note" or (rule.name, protocol) in placed or set(hit.subjects).isdisjoint(outcome.calls):
                    continue
                placed.add((rule.name, protocol))
                row = usage.name if rule.family == usage.name and usage.name in probe_run.outcomes else name
                broken[row, protocol][rule.name] = severity == "error" and any(call.answered for call in hit.subjects)
    return broken


def _with_rules(verdict: Verdict, broken: dict[str, bool]) -> Verdict:
    state = "faulty" if verdict.state in ("works", "inconclusive") and any(broken.values()) else verdict.state
    return replace(verdict, state=state, detail=", ".join(filter(None, [verdict.detail, *broken])))


def _cell(verdict: Verdict, outcome: Outcome, warned: bool) -> Cell:
    if verdict.state == "works" and warned:
        return Cell("works, with a warning", "warning", outcome.calls)
    return Cell(verdict.state, _TONES[verdict.state], outcome.calls)


def _why(verdicts: dict[Protocol, Verdict]) -> str:
    details = {protocol: verdict.detail for protocol, verdict in verdicts.items()}
    if len(set(details.values())) == 1:
        return details["responses"]
    return ". ".join(f"{TITLES[protocol]}: {detail}" for protocol, detail in details.items() if detail)
