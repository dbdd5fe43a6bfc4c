"""Several captures into a new one."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import Exchange, Notice, Record
from tapdiff.tap.store.folder import create_private, segments
from tapdiff.tap.store.log import LogWriter, read_segment
from tapdiff.tap.store.new_capture import new_capture


@dataclass
class Merged:
    exchanges: int = 0
    repeated: int = 0  # exchanges that more than one capture held, and that were kept once


def merge_captures(
    captures: Sequence[Path], target: Path, on_progress: Callable[[int, int], None] | None = None
) -> Merged:
    """Segments are copied as they are, unless they repeat what is already there."""
    # Of two copies of a segment, the longer was taken later.
    sources = sorted((part for capture in captures for part in segments(capture)), key=lambda p: -p.stat().st_size)
    merged = Merged()
    seen: set[str | Notice] = set()
    with new_capture(target), LogWriter(target) as log:
        for done, source in enumerate(sources, 1):
            copy = target / "log" / source.name
            is_second_copy = copy.exists()
            if not is_second_copy:
                with source.open("rb") as original, create_private(copy) as file:
                    shutil.copyfileobj(original, file)
            # The copy is what is read, since a running recorder may have added to the original by now.
            records = list(read_segment(source if is_second_copy else copy))
            if is_second_copy:  # how that copy ends says nothing of the longer one
                records = [record for record in records if not _describes_segment(record)]
            fresh = [record for record in records if _identity(record) not in seen]
            seen.update(map(_identity, fresh))
            repeated = _count(records) - _count(fresh)
            if repeated and not is_second_copy:
                copy.unlink()
            if fresh and (repeated or is_second_copy):
                log.write(fresh)
            merged.exchanges += _count(fresh)
            merged.repeated += repeated
            if on_progress:
                on_progress(done, len(sources))
        if not merged.exchanges:
            raise TapdiffError("the captures hold no requests")
    return merged


def _identity(record: Record) -> str | Notice:
    return record.id if isinstance(record, Exchange) else record


def _describes_segment(record: Record) -> bool:
    return isinstance(record, Notice) and record.kind in ("unfinished-log", "damaged-log")


def _count(records: list[Record]) -> int:
    return sum(isinstance(record, Exchange) for record in records)
