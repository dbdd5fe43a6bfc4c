"""Which format a file has, going by its content alone."""

import json
import re
from collections.abc import Iterator

from tap.content_encoding import decode_pieces
from tap.importers import cassettes, pasted
from tap.importers.entry import Entry, NotTraffic, Unreadable, compression_of
from tap.importers.json_files import read_json
from tap.importers.limits import MAX_UNPACKED_BYTES

_FLOWS = re.compile(rb"\d{2,12}:\d{1,3}:[a-z_]+[;,]")
_JSON = re.compile(rb'\s*(?:\{\s*["}]|\[\s*[{\]])')
_CASSETTE = re.compile(rb"""^["']?(?:http_)?interactions["']?:""", re.MULTILINE)
_OTHER_FILES = {
    b"PK\x03\x04": "a zip archive: unpack it first",
    b"SQLite format 3": "an SQLite database: if it is claude-tap's, import what `claude-tap export` writes",
    b"\xd4\xc3\xb2\xa1": "a packet capture, which tapdiff does not read",
    b"\x0a\x0d\x0d\x0a": "a packet capture, which tapdiff does not read",
}


def read_entries(data: bytes) -> Iterator[Entry]:
    """Raises Unreadable, at once or after the entries that are whole."""
    if coding := compression_of(data[:4]):
        data = _unpacked(data, coding)
    for magic, what in _OTHER_FILES.items():
        if data.startswith(magic):
            raise NotTraffic(what)
    if data[257:262] == b"ustar":
        raise NotTraffic("a tar archive: unpack it first")
    if (encoding := json.detect_encoding(data)) != "utf-8":
        data = data[3:] if encoding == "utf-8-sig" else data.decode(encoding, errors="replace").encode()
    if not data or data.isspace():
        raise NotTraffic("the file is empty")
    if _FLOWS.match(data):
        from tap.importers.flows import read_flows

        return read_flows(data)
    if _JSON.match(data):
        return read_json(data)
    if _CASSETTE.search(data):
        from tap.importers.plain_yaml import listed_under

        return cassettes.read_cassette(listed_under(data, cassettes.LISTS))
    text = pasted.without_markup(data)
    return read_json(text) if _JSON.match(text) else pasted.read_text(text)


def _unpacked(data: bytes, coding: str) -> bytes:
    decoded = decode_pieces([data], coding, MAX_UNPACKED_BYTES)
    if decoded.is_too_large:
        raise Unreadable(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB: unpack it first")
    if decoded.problem:
        raise Unreadable(f"its {coding} compression is damaged")
    return decoded.pieces[0]
