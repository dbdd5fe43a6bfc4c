"""One file of a snapshot."""

import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import Any

import msgspec
from msgspec import Struct

from tapdiff.tap.exchange import Exchange
from tapdiff.tap.importers.entry import SNAPSHOT_FILE, Damaged, EntryReader, Unreadable
from tapdiff.tap.importers.plain_yaml import listed_under
from tapdiff.tap.snapshot.calls import SnapshotCall, exchange_of
from tapdiff.tap.snapshot.yaml_writer import write_records

VERSION = 1  # raise it when this release's reader would misread or refuse what a later one writes

_CONFLICT = re.compile(rb"^(?:<{7}|={7}|>{7})", re.MULTILINE)  # all content is indented, so none can look like this

_fields = cache(msgspec.structs.fields)


def write_file(calls: Iterable[SnapshotCall]) -> bytes:
    return f"tapdiff-snapshot: {VERSION}\ncalls:\n{write_records(map(_given_fields, calls))}".encode()


def _given_fields(struct: Struct) -> dict[str, Any]:
    """Return what `msgspec.to_builtins` does, but with the bodies shared and not copied."""
    given: dict[str, Any] = {}
    for field in _fields(type(struct)):
        value = getattr(struct, field.name)
        default = field.default_factory() if callable(field.default_factory) else field.default
        if value is msgspec.UNSET or value == default:
            continue
        if isinstance(value, Struct):
            value = _given_fields(value)
        given[field.encode_name] = b64encode(value).decode() if type(value) is bytes else value
    return given


def read_calls(data: bytes) -> list[SnapshotCall]:
    """Return a file's calls. A damaged file gives none, since part of a baseline would pass for the whole."""
    if conflict := _CONFLICT.search(data):
        line = data.count(b"\n", 0, conflict.start()) + 1
        raise Damaged(f"line {line} has a merge conflict: take either side of the file, and update the snapshot")
    if (found := SNAPSHOT_FILE.search(data)) and int(found[1]) > VERSION:
        raise Damaged(f"its snapshot format {int(found[1])} is newer than this tapdiff reads: upgrade tapdiff")
    try:
        if calls := [call for _, call in listed_under(data, ("calls",), limit_each=True)]:
            return msgspec.convert(calls, list[SnapshotCall])
        raise Unreadable("it has no list of calls")
    except (Unreadable, msgspec.ValidationError) as error:
        raise Damaged(f"{error}. Restore the file, or delete it and update the snapshot") from None


def read_snapshot(data: bytes) -> Iterator[EntryReader]:
    return (partial(_read_entry, call) for call in read_calls(data))


def _read_entry(call: SnapshotCall, exchange_id: str) -> list[Exchange]:
    return [exchange_of(call, exchange_id)]
