"""Addresses within the page. templates/script/route.js reads them."""

from urllib.parse import urlencode

from tapdiff.analysis.findings.finding import Evidence
from tapdiff.analysis.findings.result import Result, Side, Table
from tapdiff.tap.model import Call


def side_key(side: Side) -> str:
    return f"{side.label}-" if side.label else ""


def call_key(result: Result, call: Call) -> str:
    """Such as "after-4"."""
    return f"{side_key(result.side_of(call))}{call.number}"


def call_link(result: Result, call: Call) -> str:
    return "#" + urlencode({"call": call_key(result, call)})


def cell_key(table: Table, row: int, column: int) -> str:
    return f"{table.key}-{row}-{column}"


def cell_link(result: Result, table: Table, row: int, column: int) -> str:
    """To the cell's first call, with the list narrowed to its calls."""
    first, *others = table.rows[row][column].calls
    return call_link(result, first) + ("&" + urlencode({"show": cell_key(table, row, column)}) if others else "")


def evidence_link(result: Result, evidence: Evidence, finding: int) -> str:
    fields = {
        "call": call_key(result, evidence.call),
        "place": evidence.place,
        "path": evidence.path or None,
        "event": evidence.event,
        "finding": finding,
    }
    return "#" + urlencode({name: value for name, value in fields.items() if value is not None})
