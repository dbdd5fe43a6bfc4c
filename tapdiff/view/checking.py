"""The calls of one moment as turns of the page, with or without a verdict."""

import gc
import sys
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Literal

from tapdiff.analysis.check import check, evaluate_call
from tapdiff.analysis.compare import compare_captures
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.finding import Finding, gather
from tapdiff.analysis.findings.message import Message
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.findings.result import Result, Side
from tapdiff.analysis.gateway import gateway
from tapdiff.analysis.report.html import listed_findings, page_title, render_no_verdict, render_summary, verdict_word
from tapdiff.analysis.report.html.links import side_key
from tapdiff.analysis.report.html.page_data import cell_views
from tapdiff.analysis.report.html.turns import NumberedFindings, PageTurn, PageTurns, status_of
from tapdiff.analysis.report.html.view import SummaryView, TurnView
from tapdiff.sources import CaptureFolder, find_source
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.model import Call
from tapdiff.tap.store.capture import StoredCapture
from tapdiff.tap.store.folder import is_capture
from tapdiff.tap.store.gc import no_collections

type ViewedCommand = Literal["check", "compare", "gateway"]

SIDE_LABELS: dict[ViewedCommand, tuple[str, ...]] = {
    "check": ("",),
    "compare": ("before", "after"),
    "gateway": ("client", "upstream"),
}
_MOST_CHECKED_AT_ONCE = 200  # new calls. More would delay their showing
_THREAD_SWITCH_SECONDS = 0.0005  # a request waits this long for a running check, after each read or write
_COLLECTION_THRESHOLDS = 2000, 10, 1 << 30  # only young objects, since a pass over all can take seconds
_GROWTH_BETWEEN_COLLECTIONS = 1.5


def favour_requests() -> None:
    """Set the interpreter up so that a check on one thread does not hold up the requests on another."""
    sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
    gc.set_threshold(*_COLLECTION_THRESHOLDS)


def choose_command(capture: str, after: str | None, options: Options) -> tuple[ViewedCommand, list[CaptureFolder]]:
    """Return the command for the arguments of `view`, and its captures, which are not read yet."""
    if after is not None:
        return "compare", [find_source(capture, options), find_source(after, options)]
    sides = [Path(capture, label) for label in SIDE_LABELS["gateway"]]
    if all(map(is_capture, sides)):
        return "gateway", list(map(find_source, sides))
    return "check", [find_source(capture, options)]


@dataclass(frozen=True, slots=True, eq=False)
class ListedTurn:
    view: TurnView
    turn: PageTurn
    result: Result

    @property
    def keys(self) -> list[str]:
        """The names of its calls in links. The first one names the turn."""
        of_side = zip(self.result.sides, self.view.calls, strict=True)
        return [f"{side_key(side.label)}{number}" for side, numbers in of_side for number in numbers]

    def looks_like(self, other: "ListedTurn") -> bool:
        """Return whether a page that has drawn one of them need not draw the other."""
        return self.view == other.view and self.turn.calls == other.turn.calls and self._hits() == other._hits()

    def _hits(self) -> list[tuple[int, str]]:
        return [(number, hit.message) for number, hit in (*self.turn.hits, *self.turn.cited_by)]


@dataclass(frozen=True)
class Summary:
    html: str
    view: SummaryView


@dataclass(frozen=True)
class Listing:
    turns: list[ListedTurn] = field(default_factory=list)
    findings: NumberedFindings = field(default_factory=dict)


class Checker:
    """Runs one command again and again. A finding keeps its number from run to run, so that links to it last."""

    def __init__(self, command: ViewedCommand, options: Options) -> None:
        self.command, self._options = command, options
        self._numbers: dict[Hashable, int] = {}
        self._unused_numbers = count()
        self._blocks_in_use = 0  # of memory, when there was last no garbage

    @no_collections()
    def checked(self, captures: Sequence[StoredCapture]) -> tuple[Summary, Listing]:
        """Return the command's summary and turns. Where it refuses the captures, the summary says why."""
        if 0 < self._blocks_in_use * _GROWTH_BETWEEN_COLLECTIONS < sys.getallocatedblocks():
            gc.collect()  # what earlier checks left behind
            self._blocks_in_use = sys.getallocatedblocks()
        try:
            result = self._run(captures)
        except TapdiffError as error:
            return self.no_verdict([one.name for one in captures], "No verdict", f"{error}."), Listing()
        summary = SummaryView(page_title(result), verdict_word(result), cell_views(result))
        listing = self._listing(result)
        gc.freeze()  # these two make every object old, without a pass over them
        gc.unfreeze()
        html = render_summary(result, listing.findings)
        gc.collect(0)  # Jinja leaves a cycle that would keep the whole result
        self._blocks_in_use = self._blocks_in_use or sys.getallocatedblocks()
        return Summary(html, summary), listing

    def unchecked(self, captures: Sequence[StoredCapture], calls: Sequence[Call]) -> Listing:
        """Return a turn for each of `calls`. The captures need hold only those, and some earlier ones as history.

        Of one capture, a few ended calls get the findings that this much history shows.
        """
        sides = self._sides(captures)
        can_check = self.command == "check" and len(calls) <= _MOST_CHECKED_AT_ONCE
        ended = [call for call in calls if can_check and not call.in_flight]
        findings = gather(hit for call in ended for hit in evaluate_call(call, sides[0].traffic))
        return self._listing(Result(self.command, sides, self._options, Message(), findings), calls)

    def no_verdict(self, captures: Sequence[str], heading: str, reason: str) -> Summary:
        names = dict(zip(SIDE_LABELS[self.command], captures, strict=True))
        return Summary(render_no_verdict(heading, reason, names), SummaryView(f"{heading} · tapdiff view", "", {}))

    def _run(self, captures: Sequence[StoredCapture]) -> Result:
        if self.command == "check":
            return check(captures[0], self._options)
        if self.command == "compare":
            return compare_captures(captures[0], captures[1], self._options, baseline=None, as_canary=False)
        return gateway(captures[0], captures[1], self._options)

    def _sides(self, captures: Sequence[StoredCapture]) -> tuple[Side, ...]:
        labelled = zip(SIDE_LABELS[self.command], captures, strict=True)
        return tuple(Side(label, capture, Traffic(capture.calls)) for label, capture in labelled)

    def _listing(self, result: Result, only: Sequence[Call] | None = None) -> Listing:
        findings = self._numbered(listed_findings(result))
        turns = PageTurns(result, findings, only)
        return Listing([ListedTurn(turns.view(turn, content=True), turn, result) for turn in turns.in_order], findings)

    def _numbered(self, findings: Sequence[Finding]) -> NumberedFindings:
        numbered, seen = {}, Counter[Hashable]()
        for finding in findings:
            identity = finding.rule, finding.cause, finding.severity, status_of(finding)
            seen[identity] += 1
            numbered[self._numbers.setdefault((identity, seen[identity]), next(self._unused_numbers))] = finding
        return numbered
