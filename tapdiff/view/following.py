"""A capture's calls, kept up to date by reading the end of its log."""

import threading
import time
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import msgspec

from tapdiff.sources import CaptureFolder
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import Exchange, Notice
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.read import read_call
from tapdiff.tap.store.calls_file import Interner
from tapdiff.tap.store.capture import StoredCapture, open_capture
from tapdiff.tap.store.folder import is_capture, segments
from tapdiff.tap.store.log import SegmentReader, is_closed

# A recorder that was killed leaves its log open. One that is silent for as long as the SDKs wait counts as that.
SILENT_SECONDS = 600
_CACHED_BYTES = 64 << 20  # of raw exchanges
_NEIGHBOURS = 10  # on each side of a call. They are read from the log with it, since they are often opened next


class FollowedCapture:
    """One thread calls `read_new`, and any thread may call `exchange`. A `Call` never changes once it is listed."""

    def __init__(self, folder: CaptureFolder) -> None:
        self.folder = folder
        self._closed = set(filter(is_closed, segments(folder.path)))  # first, since one may close while it is opened
        self._stored = open_capture(folder.path, name=folder.name, tables=False)
        self.calls = list(self._stored.calls)
        self.is_recording = False
        self._notices = self._stored.notices
        self._by_id = {call.id: call for call in self.calls}
        self._readers: dict[Path, SegmentReader] = {}
        self._interner = Interner()
        self._cache = _ExchangeCache()

    def was_replaced(self) -> bool:
        """Return whether the folder holds a capture that lacks a segment of this one, as after a new recording."""
        path = self._stored.path
        return is_capture(path) and not set(segments(path)).issuperset([*self._closed, *self._readers])

    def read_new(self) -> list[Call]:
        """Return the calls that are new, have grown or ended, or have a new number."""
        arrived: dict[str, Call] = {}
        in_flight: dict[str, tuple[Exchange, str]] = {}
        for exchange, segment in self._new_exchanges():
            known = arrived.get(exchange.id) or self._by_id.get(exchange.id)
            if known and not known.in_flight:
                continue
            if exchange.in_flight:
                in_flight[exchange.id] = exchange, segment  # only the last of them is worth parsing
            else:
                in_flight.pop(exchange.id, None)
                arrived[exchange.id] = self._interner.share(self._read(exchange, segment))
        arrived |= {id_: self._read(*found) for id_, found in in_flight.items()}
        self.is_recording = any(map(_was_written_lately, self._readers)) or not (self._closed or self._readers)
        return self._insert(list(arrived.values()))

    def with_calls(self, calls: list[Call]) -> StoredCapture:
        """Return the capture as if it held only these calls. An open log is no fault while it is being written."""
        was_killed = self._readers and not self.is_recording
        notices = [notice for notice in self._notices if was_killed or notice.kind != "unfinished-log"]
        return replace(self._stored, calls=calls, notices=notices)

    def exchange(self, call: Call) -> Exchange:
        if exchange := self._cache.get(call.id):
            return exchange
        near = self.calls[max(call.number - 1 - _NEIGHBOURS, 0) : call.number + _NEIGHBOURS]
        wanted = {one.id: one for one in near if one.segment == call.segment and not one.in_flight} | {call.id: call}
        found = None
        with suppress(FileNotFoundError):
            for exchange in islice(self._stored.exchanges(wanted.values()), len(wanted)):
                if not exchange.in_flight:  # the cache may have a later state of it by now
                    self._cache.add(exchange)
                found = exchange if exchange.id == call.id else found
        if found is None:
            raise TapdiffError(f"call #{call.number} is no longer in {self._stored.name}")
        return found

    def _new_exchanges(self) -> Iterator[tuple[Exchange, str]]:
        """Yield each exchange that was written since the last time, with its segment's name."""
        for path in segments(self._stored.path):
            if path in self._closed:
                continue
            reader = self._readers.get(path) or self._readers.setdefault(path, SegmentReader(path))
            with suppress(FileNotFoundError):  # `record` removes a capture that stayed empty
                for record in reader.read_new():
                    if not isinstance(record, Notice):
                        yield record, path.name
                    elif record not in self._stored.notices:
                        self._notices = [*self._notices, record]
            if reader.finished:
                self._closed.add(path)
                del self._readers[path]

    def _read(self, exchange: Exchange, segment: str) -> Call:
        self._cache.add(exchange)
        return msgspec.structs.replace(read_call(exchange), segment=segment)

    def _insert(self, arrived: Sequence[Call]) -> list[Call]:
        """Put the calls in order and number them. A call can be written after one that began later."""
        if not arrived:
            return []
        start = bisect_left(self.calls, min(map(_sort_key, arrived)), key=_sort_key)
        tail = {call.id: call for call in (*self.calls[start:], *arrived)}
        numbered = [
            call if call.number == number else msgspec.structs.replace(call, number=number)
            for number, call in enumerate(sorted(tail.values(), key=_sort_key), start + 1)
        ]
        changed = [call for call in numbered if self._by_id.get(call.id) is not call]
        self._by_id.update((call.id, call) for call in changed)
        self.calls[start:] = numbered
        return changed


def is_in_progress(call: Call) -> bool:
    last_seen = (call.started_at or 0) + (call.total_ms or 0) / 1000
    return call.in_flight and time.time() - last_seen < SILENT_SECONDS


def _sort_key(call: Call) -> tuple[int, str]:
    return call.order, call.id


def _was_written_lately(segment: Path) -> bool:
    try:
        return time.time() - segment.stat().st_mtime < SILENT_SECONDS
    except FileNotFoundError:
        return False


class _ExchangeCache:
    """The exchanges that were read last, up to a total size."""

    def __init__(self) -> None:
        self._exchanges: OrderedDict[str, Exchange] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, id_: str) -> Exchange | None:
        return self._exchanges.get(id_)

    def add(self, exchange: Exchange) -> None:
        with self._lock:
            if earlier := self._exchanges.pop(exchange.id, None):
                self._bytes -= _size(earlier)
            self._exchanges[exchange.id] = exchange
            self._bytes += _size(exchange)
            while self._bytes > _CACHED_BYTES:
                self._bytes -= _size(self._exchanges.popitem(last=False)[1])


def _size(exchange: Exchange) -> int:
    return len(exchange.request_body) + len(exchange.response_body)
