"""The page's data, kept up to date with the captures.

Checking a capture takes longer as it grows, so it runs on a thread of its own, on the calls that had ended when it
began. Meanwhile each new call is listed at once, as a turn of its own that is not checked yet. When the check is done,
its turns take the place of those. Listing a large capture takes seconds too, so until its first check is done, only the
calls that a browser asks for are listed.
"""

import re
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait

from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.report.html import render_page
from tapdiff.analysis.report.html.details import DetailWriter
from tapdiff.analysis.report.html.interning import PageTexts
from tapdiff.analysis.report.html.links import side_key
from tapdiff.analysis.report.html.page_data import side_view
from tapdiff.analysis.report.html.view import LoadedTurnView, PageView, UpdateView
from tapdiff.sources import CaptureFolder
from tapdiff.tap.model import Call
from tapdiff.view.checking import SIDE_LABELS, Checker, ListedTurn, Listing, Summary, ViewedCommand
from tapdiff.view.following import FollowedCapture, is_in_progress
from tapdiff.view.search import SearchIndex
from tapdiff.view.turn_list import TurnList

_HISTORY_CALLS = 100  # among which a new call's earlier turn is sought, until the whole capture is checked
_QUICK_CHECK_SECONDS = 0.2  # a check that is done by then is shown together with its calls
_REST_PER_SECOND_OF_CHECK = 2  # so that checking a running app takes at most a third of a core
_MOST_LISTED_AT_START = 5000  # calls
_LISTED_AROUND = 50  # on each side of a call that is asked for
_LONGEST_RUN = 20_000  # deltas that keep their data. More would make the browser slow


class LivePage:
    """One thread calls `refresh`. Any thread may call the other methods."""

    def __init__(self, command: ViewedCommand, folders: Sequence[CaptureFolder], options: Options) -> None:
        self._checker = Checker(command, options)
        self._names = [folder.name for folder in folders]
        self._checking = self._checker.no_verdict(self._names, "Checking", "The calls are under Conversations.")
        self.turns = TurnList(self._checking)
        self._open(folders)

    def _open(self, folders: Sequence[CaptureFolder]) -> None:
        captures = list(map(FollowedCapture, folders))
        for capture in captures:
            capture.read_new()
        self._is_stale = True
        self._check: Future[tuple[Summary, Listing]] | None = None
        self._left_out: set[Call] = set()  # of the last check, since they were still open
        self._check_began = self._next_check = 0.0
        self._search_lock, self._search_index = threading.Lock(), SearchIndex()
        self._captures = captures
        is_small = sum(len(capture.calls) for capture in captures) <= _MOST_LISTED_AT_START
        calls = [capture.calls if is_small else capture.calls[-_LISTED_AROUND:] for capture in captures]
        self.turns.replace(Listing(), self._unchecked(calls), self._checking, is_whole=is_small)

    def refresh(self) -> None:
        """Read what the recorders have written, and take in a check that has ended."""
        if any(capture.was_replaced() for capture in self._captures):
            self._open([capture.folder for capture in self._captures])
        arrived = [capture.read_new() for capture in self._captures]
        self._is_stale |= any(not call.in_flight for new in arrived for call in new)
        self._is_stale |= self._is_recording() != self.turns.recording
        self._is_stale |= not all(map(is_in_progress, self._left_out))  # one has been silent for too long
        if not self._check_quickly() and any(arrived):
            self.turns.add(self._unchecked(arrived))
        self.turns.set_status(self._status(), self._is_recording())

    def _is_recording(self) -> bool:
        return any(capture.is_recording for capture in self._captures)

    def _check_quickly(self) -> bool:
        """Begin a check if one is due, and wait a moment for it. Return whether one has ended, and is now shown."""
        if self._check is None and self._is_stale and time.monotonic() >= self._next_check:
            self._is_stale, self._check_began = False, time.monotonic()
            self._left_out = {call for capture in self._captures for call in capture.calls if is_in_progress(call)}
            ended = [one.with_calls([c for c in one.calls if c not in self._left_out]) for one in self._captures]
            self._check = _in_background(lambda: self._checker.checked(ended))
            wait([self._check], _QUICK_CHECK_SECONDS)
        if self._check is None or not self._check.done():
            return False
        summary, listing = self._check.result()
        self._check = None
        covered = {call for listed in listing.turns for call in listed.turn.all_calls}
        others = [[call for call in capture.calls if call not in covered] for capture in self._captures]
        self.turns.replace(listing, self._unchecked(others), summary, is_whole=True)
        now = time.monotonic()
        self._next_check = now + (now - self._check_began) * _REST_PER_SECOND_OF_CHECK
        return True

    def _unchecked(self, calls: Sequence[Sequence[Call]]) -> Listing:
        """Return turns for some calls of each capture."""
        captures = []
        for capture, own in zip(self._captures, calls, strict=True):
            numbers = set[int]()
            reach = 0
            for call in own:
                numbers.update(range(max(call.number - _HISTORY_CALLS, reach + 1), call.number + 1))
                reach = call.number
            captures.append(capture.with_calls([capture.calls[number - 1] for number in sorted(numbers)]))
        listing = self._checker.unchecked(captures, [call for own in calls for call in own])
        for listed in listing.turns:
            listed.view.unchecked = True
            listed.view.in_progress = is_in_progress(listed.turn.all_calls[0])
        return listing

    def _find(self, key: str) -> ListedTurn | None:
        """Return the turn that has a call. If the list is not whole yet, list that call and those around it."""
        with self.turns.lock:
            if not (self.turns.is_whole or self.turns.turn_with(key)):
                around = []
                for label, capture in zip(SIDE_LABELS[self._checker.command], self._captures, strict=True):
                    prefix = side_key(label)
                    number = int(found[1]) if (found := re.fullmatch(prefix + "([0-9]{1,18})", key)) else 0
                    calls = capture.calls[max(number - _LISTED_AROUND, 0) : number + _LISTED_AROUND] if number else []
                    around.append([call for call in calls if not self.turns.turn_with(f"{prefix}{call.number}")])
                self.turns.add(self._unchecked(around))
            return self.turns.turn_with(key)

    def _status(self) -> str:
        if not (calls := sum(len(capture.calls) for capture in self._captures)):
            return "Waiting for the first call"
        states = {"recording": self._is_recording(), "checking": self._check or self._is_stale}
        return ", ".join([counted(calls, "call"), *filter(states.get, states)])

    def html(self) -> str:
        """Return the page, with no turns. Its script asks for them."""
        summary, command = self.turns.summary, self._checker.command
        sides = list(map(side_view, SIDE_LABELS[command], self._names))
        data = PageView(
            sides, {}, {}, [], [], [], [], 0, content=True, start=None, live=True, recording=self._is_recording()
        )
        return render_page(command, summary.view.title, summary.view.verdict, summary.html, data, live=True)

    def update(self, since: int, wanted: str = "") -> UpdateView:
        """Return the changes after a version. The turn that has the call `wanted` is among the first."""
        return self.turns.update(since, self._find(wanted))

    def turn(self, key: str) -> LoadedTurnView | None:
        """Return the details of the turn that has a call, or None if none has."""
        listed = self._find(key)
        if listed is None:
            return None
        of_side = zip(self._captures, listed.turn.calls, strict=True)
        exchanges = {call: capture.exchange(call) for capture, calls in of_side for call in calls}
        texts = PageTexts(content=True, interned=False)
        writer = DetailWriter(listed.result, [listed.turn], exchanges, texts, _LONGEST_RUN)
        detail = writer.detail(listed.turn)
        return LoadedTurnView(detail, writer.sections.rows.table.values, writer.sections.histories.values)

    def search(self, phrase: str) -> list[str]:
        """Return the keys of the turns whose details have the phrase."""
        turns = self.turns.by_key().items()
        growing = SearchIndex()  # each state of an open call would stay in the lasting index
        with self._search_lock:
            lasting = self._search_index
            for _, listed in turns:
                for shown in listed.turn.all_shown:
                    if shown.call not in lasting.calls:
                        (growing if shown.call.in_flight else lasting).add(shown)
            found = lasting.find(phrase) | growing.find(phrase)
        return [key for key, listed in turns if not found.isdisjoint(listed.turn.all_calls)]


def _in_background[Value](work: Callable[[], Value]) -> Future[Value]:
    """Run on a thread that, unlike an executor's, does not keep the program from ending."""
    future = Future[Value]()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
