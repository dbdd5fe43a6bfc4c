"""Traffic that other tools recorded, into a capture. docs/importing.md lists the formats."""

import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path

import msgspec

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import Exchange, Notice, Record
from tapdiff.tap.importers.entry import Damaged, NotTraffic, Unreadable
from tapdiff.tap.importers.formats import read_entries
from tapdiff.tap.importers.inputs import InputFile, find_inputs
from tapdiff.tap.importers.openai_batch import BatchLine, join_halves
from tapdiff.tap.protocols.registry import adapters
from tapdiff.tap.redact import Redactor
from tapdiff.tap.redact.scrub import remove_passwords
from tapdiff.tap.store.folder import is_capture, segments
from tapdiff.tap.store.log import SEGMENT_BYTES, LogWriter
from tapdiff.tap.store.new_capture import new_capture
from tapdiff.tap.store.parallel import in_parallel

__all__ = ["Imported", "import_files"]

MOST_NAMED_ENTRIES = 20  # unreadable entries of one file; further ones are only counted

_BLOCK_BYTES = 1 << 20
_SEGMENT_BYTES = SEGMENT_BYTES // 2  # tables are built a segment at a time, and smaller ones share the cores out better
_BATCH_BYTES = SEGMENT_BYTES // 8  # small files share a segment, yet a few megabytes already use every core


@dataclass
class Imported:
    files: int = 0  # that gave at least one exchange
    exchanges: int = 0
    skipped_files: int = 0  # found in a folder, and holding no traffic
    notices: list[Notice] = field(default_factory=list)
    batch_lines: list[BatchLine] = field(default_factory=list)  # they wait for their other halves
    passwords: set[str] = field(default_factory=set, repr=False)  # other calls may hold them with no name


def import_files(
    paths: Sequence[str],
    capture: Path,
    *,
    patterns: Sequence[re.Pattern[str]] = (),
    on_progress: Callable[[int, int], None] | None = None,
) -> Imported:
    """Create the capture and write its log. `on_progress` is given the bytes read so far and the bytes in all."""
    inputs = find_inputs(paths)
    batches = _batches(inputs)
    total, done, size = Imported(), 0, sum(file.size for file in inputs)
    with new_capture(capture):
        if on_progress:
            on_progress(done, size)
        parts = in_parallel(
            partial(_import_batch, capture, patterns), batches, _load_tables if size > _BATCH_BYTES else None
        )
        for part, batch in zip(parts, batches, strict=True):
            total.files += part.files
            total.exchanges += part.exchanges
            total.skipped_files += part.skipped_files
            total.notices += part.notices
            total.batch_lines += part.batch_lines
            total.passwords |= part.passwords
            done += sum(file.size for file in batch)
            if on_progress:
                on_progress(done, size)
        if total.batch_lines:
            exchanges = join_halves(total.batch_lines)
            total.exchanges, total.batch_lines = total.exchanges - len(total.batch_lines) + len(exchanges), []
            redactor = Redactor(patterns)
            _write(capture, map(redactor.redact, exchanges))
            total.passwords |= redactor.passwords
        if total.passwords:
            list(in_parallel(partial(remove_passwords, total.passwords), segments(capture)))
        if not total.exchanges:
            raise TapdiffError(_why_nothing(paths, total.notices))
    return total


def _load_tables() -> None:
    """Tables come next, and loading Arrow and the readers takes as long as reading a large file."""
    for module in ("store.tables", "protocols.read"):
        import_module(f"tapdiff.tap.{module}")
    adapters()


def _batches(inputs: list[InputFile]) -> list[list[InputFile]]:
    batches: list[list[InputFile]] = []
    room = 0
    for file in inputs:
        if room <= 0:
            batches.append([])
            room = _BATCH_BYTES
        batches[-1].append(file)
        room -= file.size
    return batches


def _import_batch(capture: Path, patterns: Sequence[re.Pattern[str]], files: list[InputFile]) -> Imported:
    imported, redactor = Imported(), Redactor(patterns)
    _write(capture, (record for file in files for record in _counted(read_file(file, redactor), imported)))
    imported.passwords = redactor.passwords
    return imported


def _counted(records: Iterable[Record], imported: Imported) -> Iterator[Record]:
    """Yield the records of one file that are ready to be written, and count them all."""
    exchanges, notices = imported.exchanges, len(imported.notices)
    for record in records:
        if isinstance(record, Exchange):
            imported.exchanges += 1
        else:
            imported.notices.append(record)
        if isinstance(record, BatchLine):
            imported.batch_lines.append(record)
        else:
            yield record
    imported.files += imported.exchanges > exchanges
    imported.skipped_files += imported.exchanges == exchanges and len(imported.notices) == notices


def _write(capture: Path, records: Iterable[Record]) -> None:
    block: list[Record] = []
    block_bytes = 0
    with LogWriter(capture, _SEGMENT_BYTES) as log:
        for record in records:
            block.append(record)
            if isinstance(record, Exchange):
                block_bytes += 1024 + len(record.request_body) + len(record.response_body)
            if block_bytes >= _BLOCK_BYTES:
                log.write(block)
                block, block_bytes = [], 0
        if block:
            log.write(block)


def read_file(file: InputFile, redactor: Redactor) -> Iterator[Record]:
    """Yield a file's redacted exchanges, and a notice for each part that cannot be read.

    A file that was only found in a folder, and holds no traffic, yields nothing.
    """
    number = exchanges = failures = 0
    try:
        data = file.read()
        # The checksum keeps ids apart when captures that were imported separately are merged.
        prefix = f"{zlib.crc32(data):08x}-{file.number}"
        for number, entry in enumerate(read_entries(data, file.was_named), 1):
            try:
                records = entry(f"{prefix}-{number}")
            except (ValueError, RecursionError) as error:
                failures += 1
                if failures <= MOST_NAMED_ENTRIES:
                    yield _notice(f"{file.source}, entry {number}: {_reason(error)}")
                continue
            for record in records:
                if isinstance(record, Exchange):
                    record.order, record.source = file.number << 32 | exchanges, file.source
                    exchanges += 1
                yield redactor.redact(record) if type(record) is Exchange else record  # a `BatchLine` is, once whole
        if not exchanges and not failures and file.was_named:
            yield _notice(f"{file.source}: it holds no HTTP requests")
    except Damaged as error:
        raise TapdiffError(f"cannot read {file.source}: {error}") from None
    except (ValueError, RecursionError) as error:
        if file.was_named or not isinstance(error, NotTraffic):
            message = f"{file.source}{f', after entry {number}' if number else ''}: {_reason(error)}"
            # What was only found in a folder, and gave no entry, may never have been traffic.
            yield Notice("unreadable-file", message) if file.was_named or number else _notice(message)
    if (unnamed := failures - MOST_NAMED_ENTRIES) > 0:
        yield _notice(f"{file.source}: {unnamed} more entries cannot be read", unnamed)


def _notice(message: str, count: int = 1) -> Notice:
    return Notice("unreadable-entry", message, count)


def _reason(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it nests too deeply"
    if isinstance(error, UnicodeDecodeError) or str(error).startswith("Invalid UTF-8"):  # the latter is msgspec's
        return "it is not UTF-8: save the file as UTF-8"
    # Other errors may quote the content, which has not been redacted.
    return str(error) if isinstance(error, Unreadable | msgspec.DecodeError) else "it is malformed"


def _why_nothing(paths: Sequence[str], notices: list[Notice]) -> str:
    if not notices:
        if inside := [str(child) for path in paths for child in sorted(Path(path).glob("*")) if is_capture(child)]:
            return f"found only captures, and they are read one at a time: name one, such as {inside[0]}"
        return f"found no HAR, flow file, cassette or other traffic in {', '.join(map(str, paths))}"
    others = sum(notice.count for notice in notices) - 1
    return f"cannot read {notices[0].message}" + (f" (nor {others} more)" if others else "")
