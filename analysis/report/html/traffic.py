"""Fills the page with calls: the worst first, until its room is used up."""

import shlex
from collections.abc import Iterator, Sequence

from tapdiff.analysis.findings.finding import Finding
from tapdiff.analysis.findings.result import Result
from tapdiff.analysis.report.escaping import one_line
from tapdiff.analysis.report.html.calls import call_view
from tapdiff.analysis.report.html.cases import Case, Cases
from tapdiff.analysis.report.html.dialogue import dialogue
from tapdiff.analysis.report.html.entries import entry
from tapdiff.analysis.report.html.groups import groups
from tapdiff.analysis.report.html.interning import Pool, Texts, encode
from tapdiff.analysis.report.html.links import call_key, side_key
from tapdiff.analysis.report.html.marks import marks
from tapdiff.analysis.report.html.settings import settings
from tapdiff.analysis.report.html.view import Detail, Entry, FindingView, Row, SideView, Traffic
from tapdiff.tap.exchange import Exchange
from tapdiff.tap.model import Call

MOST_ENTRIES = 20_000
MOST_DETAILS = 1000
MOST_DEMANDED = 100
_MOST_BYTES_READ = 200_000_000  # of raw exchanges, which are all in memory at once
_MOST_MISFITS = 20
_EVENT_BYTES = 250
_SHORTEST_RUN = 6


def traffic(result: Result, findings: Sequence[Finding], first: Sequence[Call], room: int, content: bool) -> Traffic:
    """`room` is in bytes. The start of `first` gets its details whatever those take, and the rest comes next."""
    cases = Cases(result, findings)
    texts, rows, unpaired = Texts(content=content), Pool[Row](), set(result.unpaired)
    demanded = {cases.case_of[call] for call in first[:MOST_DEMANDED]}
    entries: dict[Case, Entry] = {}
    listed_findings = [FindingView(one.rule, one.severity, one.message, one.status) for one in findings]
    cell_groups = groups(result)
    room -= len(encode([listed_findings, cell_groups]))
    room_for_list = room // 2
    for case in cases.worst_first(first)[:MOST_ENTRIES]:
        entries[case] = entry(case, unpaired, texts)
        size = len(encode(entries[case])) + 1
        room, room_for_list = room - size, room_for_list - size
        if room_for_list < 0 and len(entries) >= len(demanded):
            break
    candidates = list(_affordable(list(entries), len(demanded)))
    details = _Details(result, findings, candidates, room, rows, texts)
    misfits = 0
    for case in candidates:
        detail = details.of(case)
        size = len(encode(detail)) + rows.new_bytes() + texts.pieces.new_bytes()
        fits = size <= room or case in demanded
        for pool in (rows, texts.pieces):
            pool.keep() if fits else pool.drop()
        if fits:
            entries[case].detail, room = detail, room - size
        elif (misfits := misfits + 1) > _MOST_MISFITS:
            break
    return Traffic(
        [SideView(side_key(side), side.label, show_command(side.capture.name)) for side in result.sides],
        listed_findings,
        cell_groups,
        [entries[case] for case in cases.in_order if case in entries],
        rows.values,
        texts.pieces.values,
        unlisted=len(cases.in_order) - len(entries),
        content=content,
        start=call_key(result, first[0]) if first else None,
    )


def show_command(capture: str) -> str:
    return f"tapdiff show {shlex.quote(one_line(capture))}"


def _affordable(cases: list[Case], demanded: int) -> Iterator[Case]:
    """The first of the cases, as many as can be read back from the log."""
    left = _MOST_BYTES_READ
    for count, case in enumerate(cases[:MOST_DETAILS]):
        for call in case.all_calls:
            sent = call.request.items if call.request else ()
            left -= sum([len(part.text) + (part.size or 0) for item in sent for part in item.parts])
            left -= call.stream.events * _EVENT_BYTES if call.stream else 0
        if left < 0 and count >= max(demanded, 1):
            return
        yield case


class _Details:
    def __init__(
        self, result: Result, findings: Sequence[Finding], cases: list[Case], room: int, rows: Pool[Row], texts: Texts
    ) -> None:
        self._result, self._rows, self._texts = result, rows, texts
        self._exchanges: list[dict[str, Exchange]] = [
            {one.id: one for one in side.capture.exchanges([call for case in cases for call in case.calls[n]])}
            for n, side in enumerate(result.sides)
        ]
        self._cited: dict[Call, set[int]] = {}
        for evidence in (evidence for finding in findings for hit in finding.hits for evidence in hit.evidence):
            if evidence.event is not None:
                self._cited.setdefault(evidence.call, set()).add(evidence.event)
        streams = sum(call.stream is not None for case in cases for call in case.all_calls)
        self._longest_run = max(room // 4 // _EVENT_BYTES // max(streams, 1), _SHORTEST_RUN)

    def of(self, case: Case) -> Detail:
        result, texts = self._result, self._texts
        calls = [
            [
                call_view(
                    call,
                    exchanges[call.id],
                    side.traffic.turn_of.get(call),
                    cited_events=self._cited.get(call, ()),
                    longest_run=self._longest_run,
                    prices=result.options.prices,
                    texts=texts,
                )
                for call in calls
            ]
            for side, exchanges, calls in zip(result.sides, self._exchanges, case.calls, strict=True)
        ]
        return Detail(
            [*dialogue(case, self._rows, texts), *settings(case, self._rows, texts)],
            calls,
            [call.number if call else None for call in case.shown],
            marks(case, result, content=texts.content),
        )
