"""Fills the page with turns: the worst first, until its room is used up."""

import shlex
from collections.abc import Iterator, Sequence
from itertools import groupby, islice

from tapdiff.analysis.findings.finding import ABSENT, Evidence, Finding
from tapdiff.analysis.findings.result import Result
from tapdiff.analysis.report.escaping import one_line
from tapdiff.analysis.report.html.calls import call_view
from tapdiff.analysis.report.html.interning import PageTexts, encode
from tapdiff.analysis.report.html.links import call_key, cell_key, side_key
from tapdiff.analysis.report.html.sections import SectionWriter
from tapdiff.analysis.report.html.turns import PageTurn, PageTurns
from tapdiff.analysis.report.html.view import (
    CallView,
    CellView,
    DetailView,
    EvidenceView,
    FindingView,
    HitView,
    PageView,
    SideView,
    TurnView,
)
from tapdiff.tap.exchange import Exchange
from tapdiff.tap.model import Call

MOST_TURNS = 20_000
MOST_DETAILS = 1000
MOST_REQUIRED = 100  # of the calls that the user chose, those that get details whatever the room
MOST_EVIDENCE = 12  # of one hit
MOST_TABLE_ROWS = 300
_MOST_HITS = 5  # of one finding in one turn
_MOST_CELL_CALLS = 40_000  # over all cells
_MOST_BYTES_READ = 200_000_000  # of raw exchanges, which are all in memory at once
_MOST_TOO_LARGE = 20  # turns that did not fit, after which the page counts as full
_EVENT_BYTES = 250  # about what one delta takes
_SHORTEST_RUN = 6


def build_page_data(
    result: Result, findings: Sequence[Finding], first: Sequence[Call], room: int, content: bool
) -> PageView:
    """Return data of about `room` bytes. The start of `first` gets its details whatever those take."""
    turns = PageTurns(result, findings)
    required = {turns.of_call[call] for call in first[:MOST_REQUIRED]}
    finding_views = [FindingView(one.rule, one.severity, one.message, one.status) for one in findings]
    cells = _cells(result)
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
    writer = _DetailWriter(result, findings, candidates, room, content)
    too_large = 0
    for turn in candidates:
        views[turn].detail = writer.detail(turn, required=turn in required)
        too_large += views[turn].detail is None
        if too_large > _MOST_TOO_LARGE:
            break

    return PageView(
        [SideView(side_key(side), side.label, show_command(side.capture.name)) for side in result.sides],
        finding_views,
        cells,
        [views[turn] for turn in turns.in_order if turn in views],
        writer.sections.rows.values,
        writer.sections.histories.values,
        writer.texts.pieces.values,
        unlisted=len(turns.in_order) - len(views),
        content=content,
        start=call_key(result, first[0]) if first else None,
    )


def show_command(capture: str) -> str:
    return f"tapdiff show {shlex.quote(one_line(capture))}"


def _cells(result: Result) -> dict[str, CellView]:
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
            label if len(cell.calls) <= most else f"{label}: the first {most:,} calls",
            [call_key(result, call) for call in cell.calls[:most]],
            _evidence_views(cell.evidence, result),
        )
        for key, label, cell in cells
    }


def _evidence_views(evidence: Sequence[Evidence], result: Result) -> list[EvidenceView]:
    return [
        EvidenceView(
            result.sides.index(result.side_of(one.call)),
            one.call.number,
            one.place,
            one.path,
            one.where,
            one.shown,
            absent=one.value == ABSENT,
            missing_event=_is_missing_event(one),
            event=one.event,
        )
        for one in evidence[:MOST_EVIDENCE]
    ]


def _is_missing_event(evidence: Evidence) -> bool:
    """Return whether a whole event is absent: one that is named, or the last, which would have held the field."""
    stream = evidence.call.stream
    return evidence.is_event or (evidence.value == ABSENT and stream is not None and evidence.event == stream.events)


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


class _DetailWriter:
    """Writes the details of some turns, for as long as they fit in `room` bytes."""

    def __init__(
        self, result: Result, findings: Sequence[Finding], turns: list[PageTurn], room: int, content: bool
    ) -> None:
        self.texts = PageTexts(content=content)
        self.sections = SectionWriter(self.texts, turns)
        self._result, self._room = result, room
        self._exchanges: list[dict[str, Exchange]] = [
            {one.id: one for one in side.capture.exchanges([call for turn in turns for call in turn.calls[n]])}
            for n, side in enumerate(result.sides)
        ]
        self._cited_events: dict[Call, set[int]] = {}
        for evidence in (evidence for finding in findings for hit in finding.hits for evidence in hit.evidence):
            if evidence.event is not None:
                self._cited_events.setdefault(evidence.call, set()).add(evidence.event)
        streams = sum(call.stream is not None for turn in turns for call in turn.all_calls)
        self._longest_run = max(room // 4 // _EVENT_BYTES // max(streams, 1), _SHORTEST_RUN)

    def detail(self, turn: PageTurn, *, required: bool) -> DetailView | None:
        """Return the turn's details, or None if they do not fit."""
        calls = [[self._call(call, side) for call in calls] for side, calls in enumerate(turn.calls)]
        detail = DetailView(calls, self.sections.alignments(turn), list(self._hits(turn)))
        tables = self.sections.rows, self.sections.histories, self.texts.pieces
        size = len(encode(detail)) + sum(table.new_bytes() for table in tables)
        if size > self._room and not required:
            for table in tables:
                table.drop()
            self.sections.forget()
            return None
        for table in tables:
            table.keep()
        self._room -= size
        return detail

    def _call(self, call: Call, side: int) -> CallView:
        return call_view(
            call,
            self._exchanges[side][call.id],
            self._result.sides[side].traffic.turn_of.get(call),
            side=side,
            cited_events=self._cited_events.get(call, ()),
            longest_run=self._longest_run,
            prices=self._result.options.prices,
            texts=self.texts,
        )

    def _hits(self, turn: PageTurn) -> Iterator[HitView]:
        for hits in (turn.hits, turn.cited_by):
            for _, of_one_finding in groupby(hits, lambda one: one.finding):
                for finding, hit in islice(of_one_finding, _MOST_HITS):
                    yield HitView(finding, hit.message, _evidence_views(hit.evidence, self._result))
