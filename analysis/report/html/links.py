"""Addresses within the page. templates/script/route.js reads them."""

from urllib.parse import urlencode

from tapdiff.analysis.findings.finding import Evidence
from tapdiff.analysis.findings.result import Result, Table
from tapdiff.tap.model import Call


def side_key(label: str) -> str:
    return f"{label}-" if label else ""


def call_key(result: Result, call: Call) -> str:
    """Return a key such as "after-4"."""
    return f"{side_key(result.side_of(call).label)}{call.number}"


def call_link(result: Result, call: Call) -> str:
    return _link(call=call_key(result, call))


def cell_key(table: Table, row: int, column: int) -> str:
    return f"{table.key}-{row}-{column}"


def cell_link(result: Result, table: Table, row: int, column: int) -> str:
    """Return a link to the cell's evidence or else its first call, with the list narrowed to its calls."""
    cell, key = table.rows[row][column], cell_key(table, row, column)
    show = key if len(cell.calls) > 1 else None
    if cell.evidence:
        return _link(**_place(result, cell.evidence[0]), cell=key, show=show)
    return _link(call=call_key(result, cell.calls[0]), show=show)


def evidence_link(result: Result, evidence: Evidence, finding: int) -> str:
    return _link(**_place(result, evidence), finding=finding)


def _place(result: Result, evidence: Evidence) -> dict[str, str | int | None]:
    return {
        "call": call_key(result, evidence.call),
        "place": evidence.place,
        "path": evidence.path or None,
        "event": evidence.event,
    }


def _link(**fields: str | int | None) -> str:
    return "#" + urlencode({name: value for name, value in fields.items() if value is not None})
