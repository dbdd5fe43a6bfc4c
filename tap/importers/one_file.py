"""One file into redacted records, with a notice for each part that cannot be read."""

import re
import zlib
from collections.abc import Iterator, Sequence

import msgspec

from tapdiff.tap.exchange import Exchange, Notice, Record
from tapdiff.tap.importers.entry import NotTraffic, Unreadable
from tapdiff.tap.importers.formats import read_entries
from tapdiff.tap.importers.inputs import Input
from tapdiff.tap.importers.limits import MOST_NAMED_ENTRIES
from tapdiff.tap.redact import redact


def read_file(file: Input, patterns: Sequence[re.Pattern[bytes]]) -> Iterator[Record]:
    """Nothing at all for a file that was only found in a folder and holds no traffic."""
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
                yield redact(record, patterns) if isinstance(record, Exchange) else record
        if not exchanges and not failures and file.was_named:
            yield _notice(f"{file.source}: it holds no HTTP requests")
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
