"""The page's data, kept up to date with the captures.

Checking a capture takes longer as it grows, so it runs on a thread of its own, on the calls that had ended when it
began. Meanwhile each new call is listed at once, as a turn of its own that is not checked yet. When the check is done,
its turns take the place of those. Listing a large capture takes seconds too, so until its first check is done, only the
calls that a browser asks for are listed.

Every change has a version number. A browser asks for the changes since the last version that it saw.
"""

import re
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from itertools import batched, count, takewhile
from typing import NamedTuple

from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.report.html import render_page
from tapdiff.analysis.report.html.details import DetailWriter
from tapdiff.analysis.report.html.interning import PageTexts
from tapdiff.analysis.report.html.links import call_key, side_key
from tapdiff.analysis.report.html.page_data import finding_view, side_view
from tapdiff.analysis.report.html.view import FindingView, LoadedTurnView, PageView, TurnView, UpdateView
from tapdiff.sources import CaptureFolder
from tapdiff.tap.model import Call
from tapdiff.view.checking import SIDE_LABELS, Checker, ListedTurn, Listing, Summary, ViewedCommand
from tapdiff.view.following import FollowedCapture, is_in_progress
from tapdiff.view.search import SearchIndex

_HISTORY_CALLS = 100  # among which a new call's earlier turn is sought, until the whole capture is checked
_QUICK_CHECK_SECONDS = 0.2  # a check that is done by then is shown together with its calls
_REST_PER_SECOND_OF_CHECK = 2  # so that checking a running app takes at most a third of a core
_MOST_TURNS_IN_UPDATE = 20_000  # about 4 MB
_TURNS_IN_FIRST_UPDATE = 1000
_MOST_LISTED_AT_START = 5000  # calls
_LISTED_AROUND = 50  # on each side of a call that is asked for
_TURNS_PUBLISHED_AT_ONCE = 500  # while requests wait
_LONGEST_RUN = 20_000  # deltas that keep their data. More would make the browser slow


class _Change(NamedTuple):
    version: int
    view: TurnView | None  # None for a turn that is gone


class LivePage:
    """One thread calls `refresh`. Any thread may call the other methods."""

    summary: Summary

    def __init__(self, command: ViewedCommand, folders: Sequence[CaptureFolder], options: Options) -> None:
        self._checker = Checker(command, options)
        self._lock = threading.Lock()
        self.version = 0
        self._changes: dict[str, _Change] = {}  # by the turn's key, oldest first
        self._findings: dict[int, FindingView] = {}
        self._status, self._recording = "", False
        self._turns: dict[str, ListedTurn] = {}  # by their keys
        self._turn_with: dict[str, ListedTurn] = {}  # by the key of each of their calls
        self._conversations = count()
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
        with self._lock:
            self._captures = captures
            self.is_listed = sum(len(capture.calls) for capture in captures) <= _MOST_LISTED_AT_START
        empty = [capture.with_calls([]) for capture in captures]
        summary = self._checker.no_verdict(empty, "Checking", "The calls are under Conversations.")
        calls = [capture.calls if self.is_listed else capture.calls[-_LISTED_AROUND:] for capture in captures]
        self._replace_all(Listing(), self._unchecked(calls), summary)

    def refresh(self) -> None:
        """Read what the recorders have written, and take in a check that has ended."""
        if any(capture.was_replaced() for capture in self._captures):
            self._open([capture.folder for capture in self._captures])
        arrived = [capture.read_new() for capture in self._captures]
        self._is_stale |= any(not call.in_flight for new in arrived for call in new)
        self._is_stale |= self._is_recording() != self._recording
        self._is_stale |= not all(map(is_in_progress, self._left_out))  # one has been silent for too long
        if not self._check_quickly() and any(arrived):
            unchecked = self._unchecked(arrived)
            with self._lock:
                self._publish(unchecked)
        self._publish_status()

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
        self._replace_all(listing, self._unchecked(others), summary, is_whole=True)
        now = time.monotonic()
        self._next_check = now + (now - self._check_began) * _REST_PER_SECOND_OF_CHECK
        return True

    def _replace_all(self, checked: Listing, unchecked: Listing, summary: Summary, is_whole: bool = False) -> None:
        """List these turns in place of all that was listed. `is_whole` says that they hold every call."""
        with self._lock:
            self._findings |= {number: finding_view(finding) for number, finding in checked.findings.items()}
        for some in batched(checked.turns, _TURNS_PUBLISHED_AT_ONCE):
            with self._lock:
                self._publish(Listing(list(some)))
            time.sleep(0)  # or this thread would take the lock again before a request could
        keys = {listed.keys[0] for listed in checked.turns + unchecked.turns}
        conversations = max((listed.view.conversation + 1 for listed in checked.turns), default=0)
        with self._lock:
            for key in self._turns.keys() - keys:
                gone = self._turns.pop(key)
                for own in gone.keys:
                    if self._turn_with.get(own) is gone:
                        del self._turn_with[own]
                self._record(key, None)
            self._conversations = count(conversations)
            self._publish(unchecked, is_renumbered=True)
            self.is_listed |= is_whole
            if not is_whole or summary != self.summary:
                self.summary = summary
                self._summary_version = self.version = self.version + 1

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

    def _publish(self, listing: Listing, is_renumbered: bool = False) -> None:
        """Add or change some turns. `is_renumbered` says that the earlier numbers of conversations no longer hold."""
        for number in listing.findings.keys() - self._findings.keys():
            self._findings[number] = finding_view(listing.findings[number])
        for listed in listing.turns:
            keys, view = listed.keys, listed.view
            was = self._turns.get(keys[0])
            if view.unchecked:  # it joins the conversation of the turn that it continues, or else has its own
                view.follows = next((call_key(listed.result, call) for call in listed.turn.continued_calls), None)
                related = self._turn_with.get(view.follows or "") or (None if is_renumbered else was)
                view.conversation = related.view.conversation if related else next(self._conversations)
            self._turns[keys[0]] = listed
            self._turn_with.update(dict.fromkeys(keys, listed))
            if not (was and was.looks_like(listed)):
                self._record(keys[0], view)

    def _find(self, key: str) -> ListedTurn | None:
        """Return the turn that has a call. If the list is not whole yet, list that call and those around it."""
        if key not in self._turn_with and not self.is_listed:
            around = []
            for label, capture in zip(SIDE_LABELS[self._checker.command], self._captures, strict=True):
                prefix = side_key(label)
                number = int(found[1]) if (found := re.fullmatch(prefix + "([0-9]{1,18})", key)) else 0
                calls = capture.calls[max(number - _LISTED_AROUND, 0) : number and number + _LISTED_AROUND]
                around.append([call for call in calls if f"{prefix}{call.number}" not in self._turn_with])
            self._publish(self._unchecked(around))
        return self._turn_with.get(key)

    def _record(self, key: str, view: TurnView | None) -> None:
        self.version += 1
        self._changes.pop(key, None)
        self._changes[key] = _Change(self.version, view)

    def _publish_status(self) -> None:
        calls = counted(sum(len(capture.calls) for capture in self._captures), "call")
        recording = self._is_recording()
        status = f"{calls}, recording" if recording else str(calls)
        if not any(capture.calls for capture in self._captures):
            status = "Waiting for the first call"
        elif self._check or self._is_stale:
            status += ", checking"
        with self._lock:
            if (status, recording) != (self._status, self._recording):
                self._status, self._recording = status, recording
                self.version += 1

    def html(self) -> str:
        """Return the page, with no turns. Its script asks for them."""
        summary, command = self.summary, self._checker.command
        names = (capture.with_calls([]).name for capture in self._captures)
        sides = list(map(side_view, SIDE_LABELS[command], names))
        data = PageView(
            sides, {}, {}, [], [], [], [], 0, content=True, start=None, live=True, recording=self._is_recording()
        )
        return render_page(command, summary.view.title, summary.view.verdict, summary.html, data, live=True)

    def update(self, since: int, wanted: str = "") -> UpdateView:
        """Return the changes after a version. Where they do not all fit, the conversation of call `wanted` is there."""
        with self._lock:
            listed = self._find(wanted)
            newer = takewhile(lambda entry: entry[1].version > since, reversed(self._changes.items()))
            changes = list(newer)[::-1]
            sent = changes[: _MOST_TURNS_IN_UPDATE if since else _TURNS_IN_FIRST_UPDATE]
            more = len(sent) < len(changes)
            turns = [change.view for _, change in sent if change.view]
            if more and listed:
                later = (change.view for _, change in changes[len(sent) :])
                turns += [view for view in later if view and view.conversation == listed.view.conversation]
            return UpdateView(
                sent[-1][1].version if more else self.version,
                more or not self.is_listed,
                turns,
                [key for key, change in sent if not change.view],
                dict(self._findings),
                self._status,
                self._recording,
                self.summary.view if self._summary_version > since else None,
            )

    def turn(self, key: str) -> LoadedTurnView | None:
        """Return the details of the turn that has a call, or None if none has."""
        with self._lock:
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
        with self._lock:
            turns = list(self._turns.items())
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
