"""The result for programs. docs/reports.md describes the keys."""

import msgspec

from tapdiff.analysis.findings.finding import Evidence, Finding
from tapdiff.analysis.findings.result import Result, Table
from tapdiff.analysis.report.sharing import for_report
from tapdiff.tap.model import Call


def render_json(result: Result, *, content: bool = True) -> str:
    result = for_report(result, content=content)
    report = {
        "command": result.command,
        "passed": result.passed,
        "scope": result.scope,
        "sides": [{"label": side.label, "capture": side.capture.name} for side in result.sides],
        "findings": [_finding(finding, result) for finding in result.findings],
        "ignored": [_finding(one, result) | {"ignored_by": one.ignored_by} for one in result.ignored],
        "not_checked": result.not_checked,
        "measures": {
            m.key: {"unit": m.unit, "values": m.values, "comparable": m.comparable, "note": m.note}
            for m in result.measures
        },
        "tables": {table.key: table_rows(table) for table in result.tables},
        "pairs": list(result.pair_rows()),
        "unpaired": [_call(call, result) for call in result.unpaired],
    }
    return msgspec.json.format(msgspec.json.encode(report, enc_hook=str), indent=2).decode() + "\n"


def _finding(finding: Finding, result: Result) -> dict[str, object]:
    return {
        "rule": finding.rule,
        "severity": finding.severity,
        "status": finding.status,
        "at_fault": finding.party,
        "message": finding.message,
        "hint": finding.hint,
        "evidence": [_evidence(evidence, result) for evidence in finding.evidence],
        "exchanges": [call.id for call in finding.calls],
    }


def _evidence(evidence: Evidence, result: Result) -> dict[str, object]:
    place = {"place": evidence.place, "event": evidence.event, "path": evidence.path}
    return _call(evidence.call, result) | place | {"value": evidence.shown}


def _call(call: Call, result: Result) -> dict[str, object]:
    return {"side": result.side_of(call).label, "exchange": call.id, "seq": call.number}


def table_rows(table: Table) -> list[dict[str, object]]:
    return [
        {name: cell.text if cell.value is None else cell.value for name, cell in zip(table.columns, row, strict=True)}
        for row in table.rows
    ]
