"""Calls as they finish."""

from collections.abc import Iterable, Iterator

from rich.text import Text

from tapdiff.analysis.findings.finding import Finding
from tapdiff.analysis.report.escaping import one_line
from tapdiff.show.columns import Columns
from tapdiff.show.lines import Line, hanging, plain
from tapdiff.show.listing import call_cells
from tapdiff.show.verdicts import finding_title
from tapdiff.tap.model import Call

# A call's number is its place by start time, so it is not known while an earlier call may still be running.
_WIDTHS = {"id": 16, "utc": 8, "api": 9, "model": 18, "status": 6, "in": 7, "out": 6, "took": 7, "answered": 60}
_NUMBERS = ("in", "out", "took")
_ON_A_NARROW_TERMINAL = ("id", "utc", "status", "took", "answered")
_NARROW = 110


class Feed:
    def __init__(self, width: int | None) -> None:
        titles = _ON_A_NARROW_TERMINAL if width and width < _NARROW else list(_WIDTHS)
        widths = [_WIDTHS[title] for title in titles]
        self._columns = Columns(titles, widths, [n for n, title in enumerate(titles) if title in _NUMBERS])
        if width:
            self._columns.shrink(width, narrowest=_WIDTHS["model"])

    def head(self) -> Line:
        return Line(self._columns.head())

    def lines(self, call: Call, findings: Iterable[Finding]) -> Iterator[Line]:
        cells = {"id": (one_line(call.id), "dim")} | call_cells(call)
        if not cells["answered"][0] and not call.generates:
            cells["answered"] = cells["asked"]
        yield Line(self._columns.row([cells[title] for title in self._columns.titles]))
        for finding in findings:
            yield hanging(Text("  "), Text("  ").join([finding_title(finding), plain(finding.message)]))
