"""Fills the page with turns: the worst first, until its room is used up."""

import shlex
from collections.abc import Iterator, Sequence

from tapdiff.analysis.findings.finding import Finding
from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.findings.result import Result
from tapdiff.analysis.report.escaping import one_line
from tapdiff.analysis.report.html.details import DetailWriter, evidence_views
from tapdiff.analysis.report.html.interning import PageTexts, encode
from tapdiff.analysis.report.html.links import call_key, cell_key, side_key
from tapdiff.analysis.report.html.turns import NumberedFindings, PageTurn, PageTurns, status_of
from tapdiff.analysis.report.html.view import (
    CellView,
    FindingView,
    PageView,
    SideView,
    TurnView,
)
from tapdiff.tap.exchange import Exchange
from tapdiff.tap.model import Call

MOST_TURNS = 20_000
MOST_DETAILS = 1000
MOST_REQUIRED = 100  # of the calls that the user chose, those that get details whatever the room
MOST_TABLE_ROWS = 300
_MOST_CELL_CALLS = 40_000  # over all cells
_MOST_BYTES_READ = 200_000_000  # of raw exchanges, which are all in memory at once
_MOST_TOO_LARGE = 20  # turns that did not fit, after which the page counts as full
_EVENT_BYTES = 250  # about what one delta takes
_SHORTEST_RUN = 6


def build_page_data(
    result: Result, findings: NumberedFindings, first: Sequence[Call], room: int, content: bool
) -> PageView:
    """Return data of about `room` bytes. The start of `first` gets its details whatever those take."""
    turns = PageTurns(result, findings)
    required = {turns.of_call[call] for call in first[:MOST_REQUIRED]}
    finding_views = {number: finding_view(finding) for number, finding in findings.items()}
    cells = cell_views(result)
    room -= len(encode([finding_views, cells]))

    views: dict[PageTurn, TurnView] = {}
    room_for_list = room // 2
    for turn in turns.worst_first(first)[:MOST_TURNS]:
        views[turn] = turns.view(turn, content)
        size = len(encode(views[turn])) + 1
        room, room_for_list = room - size, room_for_list - size
        if room_for_list < 0 and len(views) >= len(required):
            break

    candidates = list(_readable_at_once(list(views), len(required)))
    writer = _detail_writer(result, candidates, room, content)
    tables = writer.sections.rows.table, writer.sections.histories, writer.texts.pieces
    too_large = 0
    for turn in candidates:
        detail = writer.detail(turn)
        size = len(encode(detail)) + sum(table.new_bytes() for table in tables)
        if size <= room or turn in required:
            views[turn].detail, room = detail, room - size
            for table in tables:
                table.keep()
            continue
        for table in tables:
            table.drop()
        writer.sections.forget_last()
        writer.texts.forget()
        too_large += 1
        if too_large > _MOST_TOO_LARGE:
            break

    return PageView(
        [side_view(side.label, side.capture.name) for side in result.sides],
        finding_views,
        cells,
        [views[turn] for turn in turns.in_order if turn in views],
        writer.sections.rows.table.values,
        writer.sections.histories.values,
        writer.texts.pieces.values,
        unlisted=len(turns.in_order) - len(views),
        content=content,
        start=call_key(result, first[0]) if first else None,
        is_sample=result.is_sample,
    )


def side_view(label: str, capture: str) -> SideView:
    return SideView(side_key(label), label, show_command(capture))


def finding_view(finding: Finding) -> FindingView:
    return FindingView(finding.rule, finding.title, finding.severity, finding.message, status_of(finding))


def show_command(capture: str) -> str:
    return f"tapdiff show {shlex.quote(one_line(capture))}"


def cell_views(result: Result) -> dict[str, CellView]:
    """Return the cells of the tables that a link to one call does not cover."""
    cells = [
        (cell_key(table, n, column), f"{row[0].text}, {table.columns[column]}", cell)
        for table in result.tables
        for n, row in enumerate(table.rows[:MOST_TABLE_ROWS])
        for column, cell in enumerate(row)
        if len(cell.calls) > 1 or cell.evidence
    ]
    most = max(_MOST_CELL_CALLS // max(len(cells), 1), 2)
    return {
        key: CellView(
            f"{label}: the first {counted(len(cell.calls[:most]), 'call')}"
            if result.is_sample or len(cell.calls) > most
            else label,
            [call_key(result, call) for call in cell.calls[:most]],
            evidence_views(cell.evidence, result),
        )
        for key, label, cell in cells
    }


def _readable_at_once(turns: list[PageTurn], required: int) -> Iterator[PageTurn]:
    """Yield the first of the turns, as many as can be read back from the log into memory."""
    left = _MOST_BYTES_READ
    for count, turn in enumerate(turns[:MOST_DETAILS]):
        for call in turn.all_calls:
            sent = call.request.items if call.request else ()
            left -= sum([len(part.text) + (part.size or 0) for item in sent for part in item.parts])
            left -= call.stream.events * _EVENT_BYTES if call.stream else 0
        if left < 0 and count >= max(required, 1):
            return
        yield turn


def _detail_writer(result: Result, turns: list[PageTurn], room: int, content: bool) -> DetailWriter:
    exchanges: dict[Call, Exchange] = {}
    for n, side in enumerate(result.sides):
        calls = {call.id: call for turn in turns for call in turn.calls[n]}
        exchanges |= {calls[exchange.id]: exchange for exchange in side.capture.exchanges(calls.values())}
    streams = sum(call.stream is not None for turn in turns for call in turn.all_calls)
    longest_run = max(room // 4 // _EVENT_BYTES // max(streams, 1), _SHORTEST_RUN)
    return DetailWriter(result, turns, exchanges, PageTexts(content=content), longest_run)
