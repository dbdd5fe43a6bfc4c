"""The calls behind each cell of the tables, as filters for the list."""

from tapdiff.analysis.findings.result import Result
from tapdiff.analysis.report.html.links import call_key, cell_key
from tapdiff.analysis.report.html.view import Group

MOST_TABLE_ROWS = 300
_MOST_CALLS = 40_000  # over all cells


def groups(result: Result) -> dict[str, Group]:
    cells = [
        (cell_key(table, n, column), f"{row[0].text}, {table.columns[column]}", cell.calls)
        for table in result.tables
        for n, row in enumerate(table.rows[:MOST_TABLE_ROWS])
        for column, cell in enumerate(row)
        if len(cell.calls) > 1
    ]
    most = max(_MOST_CALLS // max(len(cells), 1), 2)
    return {
        key: Group(
            label if len(calls) <= most else f"{label}: the first {most:,} calls",
            [call_key(result, call) for call in calls[:most]],
        )
        for key, label, calls in cells
    }
