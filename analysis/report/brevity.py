"""What the terminal and the pull request comment leave out, unless the `details` option asks for it."""

from dataclasses import replace

from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.findings.message import Message
from tapdiff.analysis.findings.result import Result, Table
from tapdiff.analysis.metrics.measures import Measure

_DETAILED_TABLES = ("checklist", "models")
_GATEWAY_FIELDS = "fates"
_LEAST_TIMED_CALLS = 20  # with fewer, the 95th percentile is just the slowest call


def shown_tables(result: Result) -> list[Table]:
    if result.options.details:
        return result.tables
    tables = (table for table in result.tables if table.key not in _DETAILED_TABLES)
    return [_without_intact_fields(table) if table.key == _GATEWAY_FIELDS else table for table in tables]


def _without_intact_fields(table: Table) -> Table:
    rows = [row for row in table.rows if any(cell.value and cell.tone != "good" for cell in row)]
    if not (intact := len(table.rows) - len(rows)):
        return table
    left_out = Message("--details also lists the {} that arrived intact.", counted(intact, "field"))
    if not rows:
        return replace(table, rows=[], brief=Message("nothing was changed. {}", left_out))
    return replace(table, rows=rows, note=Message("{} {}", table.note, left_out))


def shown_measures(result: Result) -> list[Measure]:
    if result.options.details:
        return [measure for measure in result.measures if measure.key == "cost" or _is_known(measure)]
    return [measure for measure in result.measures if _is_known(measure) and _is_telling(measure)]


def _is_known(measure: Measure) -> bool:
    return any(value is not None for value in measure.values)


def _is_telling(measure: Measure) -> bool:
    if measure.unit == "ms" and min(map(len, measure.samples), default=0) < _LEAST_TIMED_CALLS:
        return False
    if len(measure.values) == 1:
        return bool(measure.values[0]) and measure.key != "calls"  # the verdict counts them
    return any(measure.values) and measure.text(0) != measure.text(1)
