"""The findings of one case, each with its own evidence."""

from collections.abc import Iterator
from itertools import groupby, islice
from operator import itemgetter

from tapdiff.analysis.findings.finding import ABSENT, Evidence, Hit
from tapdiff.analysis.findings.result import Result
from tapdiff.analysis.report.html.cases import Case
from tapdiff.analysis.report.html.view import Mark, Proof
from tapdiff.tap.protocols.responses.events import EVENTS
from tapdiff.tap.protocols.sse import DONE

MOST_EVIDENCE = 12  # of one hit
_MOST_HITS = 5  # of one finding
_EVENT_NAMES = {*EVENTS, DONE, "delta.role"}


def marks(case: Case, result: Result, *, content: bool) -> list[Mark]:
    return [
        Mark(place, hit.message, [_proof(one, result, content) for one in hit.evidence[:MOST_EVIDENCE]], elsewhere)
        for hits, elsewhere in ((case.hits, False), (case.cited, True))
        for place, hit in _first_few(hits)
    ]


def _first_few(hits: list[tuple[int, Hit]]) -> Iterator[tuple[int, Hit]]:
    for _, of_one_finding in groupby(hits, itemgetter(0)):
        yield from islice(of_one_finding, _MOST_HITS)


def _proof(evidence: Evidence, result: Result, content: bool) -> Proof:
    call, absent = evidence.call, evidence.value == ABSENT
    past_the_end = call.stream is not None and evidence.event == call.stream.events
    return Proof(
        result.sides.index(result.side_of(call)),
        call.number,
        evidence.place,
        evidence.path,
        evidence.where,
        evidence.shown(content=content),
        absent=absent,
        missing_event=absent and evidence.place == "event" and (past_the_end or evidence.path in _EVENT_NAMES),
        event=evidence.event,
    )
