"""A capture, opened for reading."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import Exchange, Notice
from tapdiff.tap.model import Call
from tapdiff.tap.store.calls_file import CallsFile, Interner
from tapdiff.tap.store.derive import (
    Progress,
    SegmentCalls,
    can_refresh,
    current_parts,
    never_finished,
    refresh,
    shortened_segments,
)
from tapdiff.tap.store.folder import is_capture, missing_segments, require_known_format, segments
from tapdiff.tap.store.gc import no_collections
from tapdiff.tap.store.log import cut_notice, read_segment


@dataclass(frozen=True, eq=False)
class StoredCapture:
    path: Path
    name: str  # what the user called it, which for an imported file is not `path`
    calls: list[Call]  # in order: every exchange, or those that were chosen from an index
    notices: list[Notice]

    def exchanges(self, calls: Iterable[Call]) -> Iterator[Exchange]:
        """Yield the raw exchanges of some calls, in the log's order. Pass all at once: each segment is read once."""
        for segment, wanted in groupby(sorted(calls, key=attrgetter("segment")), attrgetter("segment")):
            ids = {call.id for call in wanted}
            records = read_segment(self.path / "log" / segment)
            yield from (record for record in records if isinstance(record, Exchange) and record.id in ids)


def require_capture(path: Path) -> None:
    """Refuses all but a whole capture in a format that this release reads."""
    require_readable(path)
    if shortened := shortened_segments(path):
        raise TapdiffError(
            f"{path} is only partly there, as log/{shortened[0]} is cut short or missing: copy it again, or "
            f"delete {path / 'derived'} to use the calls that remain"
        )


def require_readable(path: Path) -> None:
    if not is_capture(path):
        raise TapdiffError(f"{path} is not a capture" if path.exists() else f"{path} does not exist")
    require_known_format(path)


def open_capture(
    path: Path, *, name: str | None = None, tables: bool = True, on_progress: Progress | None = None
) -> StoredCapture:
    """Return all of a capture. Stale tables are rebuilt on the way, unless `tables` is off or it is read-only."""
    require_readable(path)
    shortened = shortened_segments(path)  # the tables may then be all that is left of some calls, and are kept
    if tables and not shortened and can_refresh(path):
        refresh(path, on_progress)
    calls, notices = _read_calls(path)
    calls.sort(key=attrgetter("order", "id"))
    for number, call in enumerate(calls, 1):
        call.number = number
    return StoredCapture(path, name or shown_name(path), calls, with_cut_segments(path, notices, shortened))


def shown_name(path: Path) -> str:
    return os.fsencode(path).decode(errors="replace")


def with_cut_segments(path: Path, notices: Iterable[Notice], shortened: Iterable[str] = ()) -> list[Notice]:
    """Return a notice for each segment that is missing or `shortened`, and then the others."""
    cut = list(map(cut_notice, sorted({*shortened, *missing_segments(path)})))
    return cut + [notice for notice in notices if notice not in cut]


@no_collections()
def _read_calls(path: Path) -> tuple[list[Call], list[Notice]]:
    """Read each segment from its derived calls where those are up to date, and else from the log."""
    calls: list[Call] = []
    notices: list[Notice] = []
    in_flight: dict[str, list[Exchange]] = {}
    parts, interner = current_parts(path), Interner()
    for segment in segments(path):
        if (part := parts.get(segment.stem)) and (stored := CallsFile.if_readable(path, segment.stem)):
            calls += stored.calls(interner)
            notices += part.notices
            in_flight[segment.name] = stored.in_flight
        else:
            log = SegmentCalls(segment)
            calls += [interner.share(read.call) for read in log]
            notices += log.notices
            in_flight[segment.name] = log.in_flight
    if any(in_flight.values()):
        calls += [read.call for read in never_finished(in_flight, {call.id for call in calls})]
    return calls, notices
