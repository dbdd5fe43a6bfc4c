"""The result for programs, written piece by piece. docs/reports.md describes the keys."""

from collections.abc import Iterator

import msgspec

from tapdiff.analysis.batches.summary import KEPT_HITS
from tapdiff.analysis.diff.json_values import parsed
from tapdiff.analysis.findings.difference import Difference
from tapdiff.analysis.findings.finding import Evidence, Finding
from tapdiff.analysis.findings.result import CallRef, Result, Table
from tapdiff.analysis.report.messages import accept_command, tests_of
from tapdiff.analysis.report.sharing import for_report

_encode = msgspec.json.Encoder(enc_hook=str).encode


def json_pieces(result: Result, *, content: bool = True) -> Iterator[str]:
    result = for_report(result, content=content)

    def finding(one: Finding) -> dict[str, object]:
        return _finding(one, result, content=content)

    report = {
        "command": result.command,
        "passed": result.passed,
        "scope": result.scope,
        "sides": [{"label": side.label, "capture": side.capture.name} for side in result.sides],
        "findings": map(finding, result.findings),
        "accepted": (finding(one) | {"reason": one.accepted} for one in result.accepted),
        "ignored": (finding(one) | {"ignored_by": one.ignored_by} for one in result.ignored),
        "not_checked": result.not_checked,
        "measures": {
            m.key: {"unit": m.unit, "values": m.values, "comparable": m.comparable, "note": m.note}
            for m in result.measures
        },
        "tables": {table.key: table_rows(table) for table in result.tables},
        "pairs": result.pair_rows(),
        "unpaired": map(_call, result.unpaired_calls()),
    }
    yield from _pieces(report, "\n")
    yield "\n"


def _pieces(value: object, newline: str) -> Iterator[str]:
    """Yield indented JSON. An iterator becomes a list, of which only one member is in memory at a time."""
    inner = newline + "  "
    if isinstance(value, Iterator):
        is_empty = True
        for member in value:
            yield ("[" if is_empty else ",") + inner
            yield from _pieces(member, inner)
            is_empty = False
        yield "[]" if is_empty else newline + "]"
    elif isinstance(value, dict) and any(hasattr(member, "__next__") for member in value.values()):
        for position, (key, member) in enumerate(value.items()):
            yield f'{"," if position else "{"}{inner}"{key}": '
            yield from _pieces(member, inner)
        yield newline + "}"
    else:
        yield msgspec.json.format(_encode(value), indent=2).decode().replace("\n", newline)


def _finding(finding: Finding, result: Result, *, content: bool) -> dict[str, object]:
    return {
        "id": finding.id,
        "rule": finding.rule,
        "title": finding.title,
        "severity": finding.severity,
        "status": finding.status,
        "at_fault": finding.party,
        "message": finding.message,
        "hint": finding.hint,
        "tests": tests_of(finding, content=content),
        "call_sites": finding.call_sites,
        "evidence": [_evidence(evidence, result, content=content) for evidence in finding.evidence],
        "differences": map(_difference, finding.differences[:KEPT_HITS]),
        "accept": accept_command([finding], result, content=content) or None,
        "exchanges": (call.id for call in result.calls_of(finding)),
    }


def _difference(difference: Difference) -> dict[str, object]:
    return {"field": difference.field, "diff": difference.diff, "before": difference.before, "after": difference.after}


def _evidence(evidence: Evidence, result: Result, *, content: bool) -> dict[str, object]:
    place = {"place": evidence.place, "event": evidence.event, "path": evidence.path}
    whole = _whole_value(evidence) if content else None
    call = CallRef(result.side_of(evidence.call), evidence.call.number, evidence.call.id)
    return _call(call) | place | {"value": evidence.shown, "whole": whole}


def _whole_value(evidence: Evidence) -> object:
    """Return the text, arguments, setting or tool at the evidence's path, or else its own value if that was cut."""
    call, path = evidence.call, evidence.path
    request = call.request if evidence.place == "request" else None
    for setting in request.settings if request else ():
        if setting.path == path:
            return setting.value
    for tool in request.tools if request else ():
        if tool.path == path:
            return {"name": tool.label, "description": tool.description, "parameters": parsed(tool.parameters)}
    for item in request.items if request else call.response.items if evidence.place == "response" else ():
        if path in (item.path, item.path_of("arguments")) and (text := item.arguments or item.text):
            return text
        if part := next((part for part in item.parts if part.path == path and part.text), None):
            return part.text
    return None if evidence.value == evidence.shown else evidence.value


def _call(call: CallRef) -> dict[str, object]:
    return {"side": call.side.label, "exchange": call.id, "seq": call.number}


def table_rows(table: Table) -> list[dict[str, object]]:
    return [
        {name: cell.text if cell.value is None else cell.value for name, cell in zip(table.columns, row, strict=True)}
        for row in table.rows
    ]
