"""A turn's details: its calls, their rows side by side, and its findings with their evidence."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, islice

from tapdiff.analysis.findings.finding import ABSENT, Evidence
from tapdiff.analysis.findings.result import Result
from tapdiff.analysis.report.html.calls import call_view
from tapdiff.analysis.report.html.interning import PageTexts
from tapdiff.analysis.report.html.sections import SectionWriter
from tapdiff.analysis.report.html.turns import PageTurn
from tapdiff.analysis.report.html.view import DetailView, EvidenceView, HitView
from tapdiff.tap.exchange import Exchange
from tapdiff.tap.model import Call

MOST_EVIDENCE = 12  # of one hit
_MOST_HITS = 5  # of one finding in one turn
_ABSENT_START = ABSENT.removesuffix(")")  # a remark may follow, as in "(absent, which means false)"


class DetailWriter:
    """Writes the details of any of `turns`. They refer to the tables in `sections` and `texts`."""

    def __init__(
        self,
        result: Result,
        turns: Sequence[PageTurn],
        exchanges: Mapping[Call, Exchange],
        texts: PageTexts,
        longest_run: int,
    ) -> None:
        self.texts = texts
        self.sections = SectionWriter(texts, turns)
        self._result, self._exchanges, self._longest_run = result, exchanges, longest_run

    def detail(self, turn: PageTurn) -> DetailView:
        cited = [one for _, hit in (*turn.hits, *turn.cited_by) for one in hit.evidence]
        calls = [
            [
                call_view(
                    call,
                    self._exchanges[call],
                    self._result.sides[side].traffic.turn_of.get(call),
                    side=side,
                    cited_events={one.event for one in cited if one.call is call and one.event is not None},
                    longest_run=self._longest_run,
                    prices=self._result.options.prices,
                    texts=self.texts,
                )
                for call in calls
            ]
            for side, calls in enumerate(turn.calls)
        ]
        return DetailView(calls, self.sections.alignments(turn), list(self._hits(turn)))

    def _hits(self, turn: PageTurn) -> Iterator[HitView]:
        for hits in (turn.hits, turn.cited_by):
            for _, of_one_finding in groupby(hits, lambda one: one.finding):
                for finding, hit in islice(of_one_finding, _MOST_HITS):
                    yield HitView(finding, hit.message, evidence_views(hit.evidence, self._result))


def evidence_views(evidence: Sequence[Evidence], result: Result) -> list[EvidenceView]:
    return [
        EvidenceView(
            result.sides.index(result.side_of(one.call)),
            one.call.number,
            one.place,
            one.path,
            one.where,
            one.shown,
            absent=one.value.startswith(_ABSENT_START),
            missing_event=_is_missing_event(one),
            event=one.event,
        )
        for one in evidence[:MOST_EVIDENCE]
    ]


def _is_missing_event(evidence: Evidence) -> bool:
    """Return whether a whole event is absent: one that is named, or the last, which would have held the field."""
    stream = evidence.call.stream
    return evidence.is_event or (evidence.value == ABSENT and stream is not None and evidence.event == stream.events)
