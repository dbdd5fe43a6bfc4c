"""Several captures into a new one."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import Exchange, Notice, Record
from tapdiff.tap.store.folder import add_to_manifest, create_private, missing_segments, segments
from tapdiff.tap.store.log import LogWriter, read_segment, without_bodies, written_size
from tapdiff.tap.store.new_capture import new_capture

type _Identity = str | tuple[str, float | None] | Notice


@dataclass
class Merged:
    exchanges: int = 0
    repeated: int = 0  # exchanges that more than one capture held, and that were kept once


def merge_captures(
    captures: Sequence[Path], target: Path, on_progress: Callable[[int, int], None] | None = None
) -> Merged:
    """Segments are copied as they are, unless they repeat what is already there. What a capture lacks stays known."""
    missing = {name for capture in captures for name in missing_segments(capture)}
    # Of two copies of a segment, the longer was taken later.
    sources = sorted((part for capture in captures for part in segments(capture)), key=lambda p: -p.stat().st_size)
    repeated = 0
    seen: set[_Identity] = set()
    call_ids: set[str] = set()
    taken: dict[str, int] = {}  # each segment's name, with the size of its longest copy
    with new_capture(target), LogWriter(target) as log:
        for done, source in enumerate(sources, 1):
            copy = target / "log" / source.name
            is_second_copy = source.name in taken
            if not is_second_copy:
                with source.open("rb") as original, create_private(copy) as file:
                    shutil.copyfileobj(original, file)
                    taken[source.name] = file.tell()
            # The copy is what is read, since a running recorder may have added to the original by now.
            segment = source if is_second_copy else copy
            records = list(map(without_bodies, read_segment(segment)))
            if is_second_copy and written_size(source) <= taken[source.name]:  # the longer copy has all that it lost
                records = [record for record in records if not _describes_segment(record)]
            fresh = [record for record in records if _identity(record) not in seen]
            seen.update(map(_identity, fresh))
            call_ids.update(record.id for record in fresh if isinstance(record, Exchange))
            repeated_here = _count_finished(records) - _count_finished(fresh)
            if fresh and (repeated_here or is_second_copy):
                _write_whole(fresh, segment, log)
            if repeated_here and not is_second_copy:
                copy.unlink()
            repeated += repeated_here
            if on_progress:
                on_progress(done, len(sources))
        if not call_ids:
            raise TapdiffError("the captures hold no requests")
        add_to_manifest(target, (missing - taken.keys()) | {segment.name for segment in segments(target)})
    return Merged(len(call_ids), repeated)


def _write_whole(records: list[Record], segment: Path, log: LogWriter) -> None:
    """Write some of a segment's records, with their bodies."""
    wanted = set(map(_identity, records))
    for record in read_segment(segment):
        if _identity(record) in wanted:
            log.write([record])


def _identity(record: Record) -> _Identity:
    if isinstance(record, Notice):
        return record
    return (record.id, record.total_ms) if record.in_flight else record.id


def _describes_segment(record: Record) -> bool:
    return isinstance(record, Notice) and record.kind in ("unfinished-log", "damaged-log")


def _count_finished(records: list[Record]) -> int:
    return sum(isinstance(record, Exchange) and not record.in_flight for record in records)
