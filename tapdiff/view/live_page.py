"""The page's data, kept up to date with the captures.

Checking a capture takes longer as it grows, so it runs on a thread of its own, on the calls that had ended when it
began. Meanwhile each new call is listed at once, as a turn of its own that is not checked yet. When the check is done,
its turns take the place of those.

Every change has a version number. A browser asks for the changes since the last version that it saw.
"""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from itertools import count, takewhile
from typing import NamedTuple

from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.report.html import render_page
from tapdiff.analysis.report.html.details import DetailWriter
from tapdiff.analysis.report.html.interning import PageTexts
from tapdiff.analysis.report.html.links import call_key
from tapdiff.analysis.report.html.page_data import finding_view, side_view
from tapdiff.analysis.report.html.view import FindingView, LoadedTurnView, PageView, TurnView, UpdateView
from tapdiff.tap.model import Call
from tapdiff.tap.store.derive import Progress
from tapdiff.view.checking import SIDE_LABELS, Checker, ListedTurn, Listing, Summary, ViewedCommand
from tapdiff.view.following import FollowedCapture, is_in_progress
from tapdiff.view.search import SearchIndex

_HISTORY_CALLS = 100  # among which a new call's earlier turn is sought, until the whole capture is checked
_QUICK_CHECK_SECONDS = 0.2  # a check that is done by then is shown together with its calls
_REST_PER_SECOND_OF_CHECK = 2  # so that checking a running app takes at most a third of a core
_MOST_TURNS_IN_UPDATE = 20_000  # about 4 MB
_TURNS_IN_FIRST_UPDATE = 1000
_LONGEST_RUN = 20_000  # deltas that keep their data. More would make the browser slow


class _Change(NamedTuple):
    version: int
    view: TurnView | None  # None for a turn that is gone


class LivePage:
    """One thread calls `refresh`. Any thread may call the other methods."""

    def __init__(
        self, command: ViewedCommand, sources: Sequence[str], options: Options, on_progress: Progress | None = None
    ) -> None:
        self._sources, self._options = sources, options
        self._checker = Checker(command, options)
        self._captures = [FollowedCapture(source, options, on_progress) for source in sources]
        self._lock = threading.Lock()
        self.version = 0
        self._changes: dict[str, _Change] = {}  # by the turn's key, oldest first
        self._findings: dict[int, FindingView] = {}
        self._summary_version = 0
        self._status, self._recording = "", False
        self._turns: dict[str, ListedTurn] = {}  # by their keys
        self._turn_with: dict[str, ListedTurn] = {}  # by the key of each of their calls
        self._conversations = count()
        self._start()

    def _start(self) -> None:
        self._is_starting = self._is_stale = True
        self._check: Future[tuple[Summary, Listing]] | None = None
        self._left_out: set[Call] = set()  # of the last check, since they were still open
        self._check_began = self._next_check = 0.0
        self._was_recording = False
        self._search_lock, self._search_index = threading.Lock(), SearchIndex()
        captures = [capture.with_calls([]) for capture in self._captures]
        self.summary = self._checker.no_verdict(captures, "Checking", "The calls are under Conversations.")
        self._summary_version = self.version = self.version + 1

    def refresh(self) -> None:
        """Read what the recorders have written, and take in a check that has ended."""
        if any(capture.was_replaced() for capture in self._captures):
            self._captures = [FollowedCapture(source, self._options) for source in self._sources]
            self._start()
        arrived = [capture.read_new() for capture in self._captures]
        recording = any(capture.is_recording for capture in self._captures)
        self._is_stale |= recording != self._recording or any(not call.in_flight for new in arrived for call in new)
        self._is_stale |= not all(map(is_in_progress, self._left_out))  # one has been silent for too long
        self._recording = recording
        if self._is_starting:
            self._publish_all(Listing())
        elif any(arrived):
            unchecked = self._unchecked(arrived)
            if not self._check_quickly():
                with self._lock:
                    self._publish(unchecked)
        self._is_starting = False
        self._check_quickly()
        self._publish_status()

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
        self._publish_all(listing, summary)
        now = time.monotonic()
        self._next_check = now + (now - self._check_began) * _REST_PER_SECOND_OF_CHECK
        return True

    def _publish_all(self, checked: Listing, summary: Summary | None = None) -> None:
        """List the checked turns and every other call, in place of all that was listed."""
        covered = {call for listed in checked.turns for call in listed.turn.all_calls}
        unchecked = self._unchecked([[call for call in one.calls if call not in covered] for one in self._captures])
        with self._lock:
            earlier, self._turns, self._turn_with = self._turns, {}, {}
            self._conversations = count(max((listed.view.conversation + 1 for listed in checked.turns), default=0))
            self._publish(checked, earlier)
            self._publish(unchecked, earlier)
            for key in earlier.keys() - self._turns.keys():
                self._record(key, None)
            if summary and summary != self.summary:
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

    def _publish(self, listing: Listing, earlier: dict[str, ListedTurn] | None = None) -> None:
        for number, finding in listing.findings.items():
            if earlier is not None or number not in self._findings:
                self._findings[number] = finding_view(finding)
        for listed in listing.turns:
            keys = listed.keys
            if listed.view.unchecked:
                self._join_conversation(listed)
            was = self._turns.get(keys[0]) or (earlier or {}).get(keys[0])
            self._turns[keys[0]] = listed
            self._turn_with.update(dict.fromkeys(keys, listed))
            if not (was and was.looks_like(listed)):
                self._record(keys[0], listed.view)

    def _join_conversation(self, listed: ListedTurn) -> None:
        """Put an unchecked turn in the conversation of the turn that it continues, or else in one of its own."""
        view = listed.view
        view.follows = next((call_key(listed.result, call) for call in listed.turn.continued_calls), None)
        related = self._turn_with.get(view.follows or "") or self._turns.get(listed.keys[0])
        view.conversation = related.view.conversation if related else next(self._conversations)

    def _record(self, key: str, view: TurnView | None) -> None:
        self.version += 1
        self._changes.pop(key, None)
        self._changes[key] = _Change(self.version, view)

    def _publish_status(self) -> None:
        calls = counted(sum(len(capture.calls) for capture in self._captures), "call")
        status = f"{calls}, recording" if self._recording else str(calls)
        if not any(capture.calls for capture in self._captures):
            status = "Waiting for the first call"
        elif self._check:
            status += ", checking"
        with self._lock:
            if (status, self._recording) != (self._status, self._was_recording):
                self._status, self._was_recording = status, self._recording
                self.version += 1

    def html(self) -> str:
        """Return the page, with no turns. Its script asks for them."""
        summary, command = self.summary, self._checker.command
        names = (capture.with_calls([]).name for capture in self._captures)
        sides = list(map(side_view, SIDE_LABELS[command], names))
        data = PageView(
            sides, {}, {}, [], [], [], [], 0, content=True, start=None, live=True, recording=self._recording
        )
        return render_page(command, summary.view.title, summary.view.verdict, summary.html, data, live=True)

    def update(self, since: int, wanted: str = "") -> UpdateView:
        """Return the changes after a version. The first update is small, and has the conversation of call `wanted`."""
        with self._lock:
            newer = takewhile(lambda entry: entry[1].version > since, reversed(self._changes.items()))
            changes = list(newer)[::-1]
            sent = changes[: _MOST_TURNS_IN_UPDATE if since else _TURNS_IN_FIRST_UPDATE]
            more = len(sent) < len(changes)
            turns = [change.view for _, change in sent if change.view]
            if more and not since and (listed := self._turn_with.get(wanted)):
                conversation = listed.view.conversation
                turns += [one.view for one in self._turns.values() if one.view.conversation == conversation]
            return UpdateView(
                sent[-1][1].version if more else self.version,
                more,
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
            listed = self._turn_with.get(key)
        if listed is None:
            return None
        of_side = zip(self._captures, listed.turn.calls, strict=True)
        exchanges = {call: capture.exchange(call) for capture, calls in of_side for call in calls}
        texts = PageTexts(content=True, interned=False)
        writer = DetailWriter(listed.result, [listed.turn], exchanges, texts, _LONGEST_RUN)
        detail = writer.detail(listed.turn)
        return LoadedTurnView(detail, writer.sections.rows.values, writer.sections.histories.values)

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
