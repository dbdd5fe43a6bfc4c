"""Which format a file has, going by its content alone."""

import gzip
import io
import json
import mmap
import re
import zlib
from collections.abc import Iterator

from tapdiff.tap.importers import cassettes, pasted
from tapdiff.tap.importers.entry import SNAPSHOT_FILE, EntryReader, NotTraffic, Unreadable, compression_of
from tapdiff.tap.importers.json_files import read_json, read_whole_har
from tapdiff.tap.zstd import zstd

MAX_UNPACKED_BYTES = 512 << 20  # of a compressed file, which could otherwise fill memory
_HEAD_BYTES = 1000  # a comment or a merge conflict's marker may stand before a snapshot's first line

_FLOWS = re.compile(rb"\d{2,12}:\d{1,3}:[a-z_]+[;,]")
_JSON = re.compile(rb'\s*(?:\{\s*["}]|\[\s*[{\]])')
_JSON_LINE = re.compile(rb"^[{\[]\s*[\"{]", re.MULTILINE)
_CASSETTE = re.compile(rb"""^["']?(?:http_|ws_)?interactions["']?:|^requests:\s+- body:""", re.MULTILINE)
_TOML_CASSETTE = re.compile(rb"^\[\[interactions\]\]", re.MULTILINE)
_OTHER_FILES = {
    b"PK\x03\x04": "a zip archive: unpack it first",
    b"SQLite format 3": "an SQLite database: if it is claude-tap's, import what `claude-tap export` writes",
    b"\xd4\xc3\xb2\xa1": "a packet capture, which tapdiff does not read",
    b"\x0a\x0d\x0d\x0a": "a packet capture, which tapdiff does not read",
}


def read_entries(data: bytes | mmap.mmap, may_be_prose: bool) -> Iterator[EntryReader]:
    """Raises Unreadable, at once or after the entries that are whole.

    With `may_be_prose`, traffic is also sought inside other text, such as a bug report.
    """
    if isinstance(data, mmap.mmap):
        if entries := read_whole_har(data):
            yield from entries
            return
        data = data[:]
    damage = None
    if coding := compression_of(data[:4]):
        data, damage = _unpacked(data, coding)
    try:
        yield from _read_unpacked(data, may_be_prose)
    except Unreadable:
        if not damage:
            raise
    if damage:
        raise Unreadable(damage)


def _read_unpacked(data: bytes, may_be_prose: bool) -> Iterator[EntryReader]:
    for magic, what in _OTHER_FILES.items():
        if data.startswith(magic):
            raise NotTraffic(what)
    if data[257:263] in (b"ustar\0", b"ustar ") and b"\0" in data[:257]:
        raise NotTraffic("a tar archive: unpack it first")
    if (encoding := json.detect_encoding(data)) != "utf-8":
        data = data[3:] if encoding == "utf-8-sig" else data.decode(encoding, errors="replace").encode()
    if not data or data.isspace():
        raise NotTraffic("the file is empty")
    if SNAPSHOT_FILE.search(data, 0, _HEAD_BYTES):
        from tapdiff.tap.snapshot.files import read_snapshot

        return read_snapshot(data)
    if _FLOWS.match(data):
        from tapdiff.tap.importers.flows import read_flows

        return read_flows(data)
    if b"\n" not in data:
        data = data.replace(b"\r", b"\n")
    if may_be_prose and not _JSON.match(data) and not pasted.begins_as_output(data):
        data = pasted.without_markup(data)
    return _read_text(data, may_be_prose)


def _read_text(text: bytes, may_be_prose: bool) -> Iterator[EntryReader]:
    if _JSON.match(text):
        return read_json(text)
    if _CASSETTE.search(text):
        from tapdiff.tap.importers.plain_yaml import listed_under

        return cassettes.read_lists(listed_under(text, cassettes.LISTS))
    if _TOML_CASSETTE.search(text):
        return cassettes.read_toml(text)
    if (may_be_prose or pasted.begins_as_output(text)) and pasted.holds_output(text):
        return pasted.read_text(text)
    if may_be_prose and (line := _JSON_LINE.search(text)):  # after a comment, or the command that printed it
        return read_json(b"\n" * text.count(b"\n", 0, line.start()) + text[line.start() :])
    raise NotTraffic


def _unpacked(data: bytes, coding: str) -> tuple[bytes, str | None]:
    """As much as can be unpacked, and what is wrong with the rest."""
    packed, unpacked = io.BytesIO(data), io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=packed) if coding == "gzip" else zstd.ZstdFile(packed) as file:
            while part := file.read1(1 << 20):
                if unpacked.tell() + len(part) > MAX_UNPACKED_BYTES:
                    raise Unreadable(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB: unpack it first")
                unpacked.write(part)
    except EOFError:
        return unpacked.getvalue(), f"the {coding} file is truncated"
    except (gzip.BadGzipFile, zlib.error, zstd.ZstdError):
        raise Unreadable(f"the {coding} file is damaged") from None
    return unpacked.getvalue(), None
