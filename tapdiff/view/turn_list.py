"""The turns that the page lists. Each change has a version, and a browser asks for those since the last that it saw."""

import threading
import time
from itertools import batched, count, takewhile
from typing import NamedTuple

from tapdiff.analysis.report.html.links import call_key
from tapdiff.analysis.report.html.page_data import finding_view
from tapdiff.analysis.report.html.view import FindingView, TurnView, UpdateView
from tapdiff.view.checking import ListedTurn, Listing, Summary

_MOST_TURNS_IN_UPDATE = 20_000  # about 4 MB
_TURNS_IN_FIRST_UPDATE = 1000
_TURNS_REPLACED_AT_ONCE = 500  # while requests wait


class _Change(NamedTuple):
    version: int
    view: TurnView | None  # None for a turn that is gone


class TurnList:
    """Any thread may call its methods."""

    def __init__(self, summary: Summary) -> None:
        self.lock = threading.RLock()
        self.version = self._summary_version = 1
        self.summary = summary
        self.is_whole = False  # whether every call is listed
        self.status, self.recording = "", False
        self._turns: dict[str, ListedTurn] = {}  # by their keys
        self._turn_with: dict[str, ListedTurn] = {}  # by the key of each of their calls
        self._changes: dict[str, _Change] = {}  # by the turn's key, oldest first
        self._findings: dict[int, FindingView] = {}
        self._conversations = count()

    def turn_with(self, call: str) -> ListedTurn | None:
        return self._turn_with.get(call)

    def by_key(self) -> dict[str, ListedTurn]:
        with self.lock:
            return dict(self._turns)

    def add(self, unchecked: Listing, keep_conversations: bool = True) -> None:
        """Each turn joins the conversation of the turn that it continues, or else has one of its own."""
        with self.lock:
            for number in unchecked.findings.keys() - self._findings.keys():
                self._findings[number] = finding_view(unchecked.findings[number])
            for listed in unchecked.turns:
                view = listed.view
                view.follows = next((call_key(listed.result, call) for call in listed.turn.continued_calls), None)
                was = self._turns.get(listed.keys[0]) if keep_conversations else None
                related = self._turn_with.get(view.follows or "") or was
                view.conversation = related.view.conversation if related else next(self._conversations)
                self._put(listed)

    def replace(self, checked: Listing, unchecked: Listing, summary: Summary, is_whole: bool) -> None:
        """List these turns in place of all that was listed."""
        with self.lock:
            self._findings |= {number: finding_view(finding) for number, finding in checked.findings.items()}
        for some in batched(checked.turns, _TURNS_REPLACED_AT_ONCE):
            with self.lock:
                for listed in some:
                    self._put(listed)
            time.sleep(0)  # or this thread would take the lock again before a request could
        keys = {listed.keys[0] for listed in checked.turns + unchecked.turns}
        conversations = max((listed.view.conversation + 1 for listed in checked.turns), default=0)
        with self.lock:
            for key in self._turns.keys() - keys:
                self._remove(key)
            self._conversations = count(conversations)
            self.add(unchecked, keep_conversations=False)
            self.is_whole = is_whole
            if summary != self.summary:
                self.summary = summary
                self._summary_version = self.version = self.version + 1

    def set_status(self, status: str, recording: bool) -> None:
        with self.lock:
            if (status, recording) != (self.status, self.recording):
                self.status, self.recording = status, recording
                self.version += 1

    def update(self, since: int, wanted: ListedTurn | None) -> UpdateView:
        """Return the changes after a version. Where they do not all fit, the conversation of `wanted` is there."""
        with self.lock:
            changes = list(takewhile(lambda entry: entry[1].version > since, reversed(self._changes.items())))[::-1]
            most = _MOST_TURNS_IN_UPDATE if since else _TURNS_IN_FIRST_UPDATE
            sent, later = changes[:most], changes[most:]
            turns = [view for _, (_, view) in sent if view]
            if wanted:
                turns += [view for _, (_, view) in later if view and view.conversation == wanted.view.conversation]
            return UpdateView(
                sent[-1][1].version if later else self.version,
                bool(later) or not self.is_whole,
                turns,
                [key for key, change in sent if not change.view],
                dict(self._findings),
                self.status,
                self.recording,
                self.summary.view if self._summary_version > since else None,
            )

    def _put(self, listed: ListedTurn) -> None:
        keys = listed.keys
        was, self._turns[keys[0]] = self._turns.get(keys[0]), listed
        self._turn_with.update(dict.fromkeys(keys, listed))
        if not (was and was.looks_like(listed)):
            self._record(keys[0], listed.view)

    def _remove(self, key: str) -> None:
        gone = self._turns.pop(key)
        for own in gone.keys:
            if self._turn_with.get(own) is gone:
                del self._turn_with[own]
        self._record(key, None)

    def _record(self, key: str, view: TurnView | None) -> None:
        self.version += 1
        self._changes.pop(key, None)
        self._changes[key] = _Change(self.version, view)
