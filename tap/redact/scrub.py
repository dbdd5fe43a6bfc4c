"""Redacting a stored capture again: into a new one, or in place for the passwords that were recognised late."""

import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import Exchange, Record
from tapdiff.tap.redact import Redactor
from tapdiff.tap.store.folder import create_capture, segments
from tapdiff.tap.store.log import LogWriter, SegmentReader, is_closed, read_log
from tapdiff.tap.store.new_capture import new_capture


@dataclass
class Scrubbed:
    exchanges: int = 0
    changed: int = 0


def scrub_capture(
    source: Path,
    target: Path,
    patterns: Sequence[re.Pattern[str]] = (),
    on_progress: Callable[[int, int], None] | None = None,
) -> Scrubbed:
    """Create the target and write its log. Notices are copied, so what the source lacks stays known."""
    if target.resolve().is_relative_to(source.resolve()):
        raise TapdiffError(f"the new capture must be outside {source}, which keeps its secrets")
    redactor, exchanges, changed = Redactor(patterns), 0, set()
    with new_capture(target):
        with LogWriter(target) as log:
            for record in read_log(source, on_progress):
                clean = record
                if isinstance(record, Exchange):
                    exchanges += 1
                    if (clean := redactor.redact(record)) != record:
                        changed.add(record.id)
                log.write([clean])
        if not exchanges:
            raise TapdiffError(f"{source} holds no requests")
        for segment in segments(target):
            changed |= remove_passwords(redactor.passwords, segment)
    return Scrubbed(exchanges, len(changed))


def remove_passwords(passwords: Collection[str], segment: Path) -> set[str]:
    """Replace the passwords wherever a closed segment holds them, and return the ids of the calls that changed.

    A call may hold a password before a later one shows that it is one. After this, their order makes no difference.
    """
    if not passwords or not is_closed(segment):
        return set()
    redactor = Redactor(passwords=passwords)
    exchanges = (record for record in SegmentReader(segment).read_new() if isinstance(record, Exchange))
    changed = {exchange.id for exchange in exchanges if redactor.redact(exchange) != exchange}
    if changed:
        _replace_segment(segment, _redacted(SegmentReader(segment).read_new(), redactor))
    return changed


def _redacted(records: Iterable[Record], redactor: Redactor) -> Iterator[Record]:
    return (redactor.redact(record) if isinstance(record, Exchange) else record for record in records)


def _replace_segment(segment: Path, records: Iterable[Record]) -> None:
    """Write the records beside the log, and then put them in the segment's place in one step."""
    with TemporaryDirectory(prefix=".redacting-", dir=segment.parent.parent) as folder:
        create_capture(scratch := Path(folder, "capture"))
        with LogWriter(scratch, segment_bytes=sys.maxsize) as log:
            for record in records:
                log.write([record])
        [written] = segments(scratch)
        written.replace(segment)
