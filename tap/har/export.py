"""A capture as HAR 1.2, with what HAR cannot hold under `_tapdiff`, so that importing it again loses nothing."""

import base64
import re
import sqlite3
import string
import tempfile
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime
from http.client import responses
from importlib.metadata import version
from itertools import accumulate, pairwise, zip_longest
from pathlib import Path
from typing import BinaryIO
from urllib.parse import parse_qsl, quote

import msgspec

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import Exchange, Headers, Notice, header
from tapdiff.tap.har import schema as har
from tapdiff.tap.protocols.routes import address
from tapdiff.tap.store.log import read_log

type _Object = dict[str, object]

_UNKNOWN_ORIGIN = "http://unknown.invalid"
_ORIGIN = re.compile(
    r"(?:http|ws)s?://(?:[\w%:.~-]*@)?(?:[\w-]{1,63}(?:\.[\w-]{1,63})*|\[[\da-f:.]+\])"
    r"(?::(?:[1-5]?\d{1,4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5]))?(?=[/?#]|$)",
    re.ASCII | re.IGNORECASE,
)
_COMMON_CODINGS = ("identity", "gzip", "deflate", "br", "zstd")


def export_har(
    capture: Path, out: BinaryIO, scratch: Path | None = None, on_progress: Callable[[int, int], None] | None = None
) -> int:
    """Write the entries in the capture's order, and return how many. They are sorted on disk, under `scratch`."""
    try:
        with (
            tempfile.TemporaryDirectory(prefix=".tapdiff-", dir=scratch) as folder,
            closing(sqlite3.connect(Path(folder, "entries"))) as database,
        ):
            count, notices = _collect(capture, database, on_progress)
            creator = msgspec.json.encode({"name": "tapdiff", "version": version("tapdiff")})
            extension = msgspec.json.encode(har.LogExtension(notices))
            out.write(b'{"log":{"version":"1.2","creator":%b,"_tapdiff":%b,"entries":[' % (creator, extension))
            for number, (entry,) in enumerate(database.execute("SELECT json FROM entries ORDER BY position, id")):
                out.write((b",\n" if number else b"\n") + entry)
            out.write(b"\n]}}\n")
    except sqlite3.OperationalError as error:
        raise TapdiffError(f"cannot export {capture}: {error}") from None
    return count


def _collect(
    capture: Path, database: sqlite3.Connection, on_progress: Callable[[int, int], None] | None
) -> tuple[int, list[Notice]]:
    """The log holds calls as they finished, in segments that overlap in time."""
    database.executescript(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
        "CREATE TABLE entries (position INTEGER, id TEXT, json BLOB); CREATE INDEX in_order ON entries (position, id)"
    )
    count, notices = 0, []
    for record in read_log(capture, on_progress):
        if isinstance(record, Notice):
            notices.append(record)
        else:
            entry = msgspec.json.encode(_entry(record))
            database.execute("INSERT INTO entries VALUES (?, ?, ?)", (record.order, record.id, entry))
            count += 1
    if not count:
        raise TapdiffError(f"{capture} holds no requests")
    return count, notices


def _entry(exchange: Exchange) -> _Object:
    url = _valid_url(exchange.url)
    wait = max(exchange.headers_ms if exchange.headers_ms is not None else exchange.total_ms or 0, 0)
    receive = max((exchange.total_ms or 0) - wait, 0)
    extension = har.Extension(**{name: getattr(exchange, name) for name in har.Extension.__struct_fields__})
    extension.url = None if url == exchange.url else exchange.url
    entry: _Object = {
        "startedDateTime": _date(exchange.started_at),
        "time": wait + receive,
        "request": _request(exchange, url),
        "response": _response(exchange),
        "cache": {},
        "timings": {"send": 0, "wait": wait, "receive": receive},
        "_tapdiff": extension,
    }
    if exchange.socket:
        entry |= {"_resourceType": "websocket", "_webSocketMessages": _messages(exchange)}
    return entry


def _request(exchange: Exchange, url: str) -> _Object:
    body = b"" if exchange.socket else exchange.request_body
    request = _message(exchange, exchange.request_headers) | {
        "method": exchange.method,
        "url": url,
        "queryString": _pairs(parse_qsl(address(url).query, keep_blank_values=True)),
        "bodySize": len(body),
    }
    if body:
        request["postData"] = _content(body, exchange.request_headers, "_encoding")
    return request


def _response(exchange: Exchange) -> _Object:
    body = b"" if exchange.socket else exchange.response_body
    response = _message(exchange, exchange.response_headers) | {
        "status": exchange.status or 0,
        "statusText": responses.get(exchange.status or 0, ""),
        "content": {"size": len(body)} | _content(body, exchange.response_headers, "encoding"),
        "redirectURL": header(exchange.response_headers, "location") or "",
        "bodySize": -1,  # the size on the wire, before the content encoding was undone
    }
    return response | {"_error": exchange.failure} if exchange.failure else response


def _message(exchange: Exchange, headers: Headers) -> _Object:
    # mitmproxy refuses a whole file for one content encoding that it cannot apply again.
    safe = [
        (har.RENAMED_PREFIX + name, value)
        if name.lower() == "content-encoding" and value.lower() not in _COMMON_CODINGS
        else (name, value)
        for name, value in headers
    ]
    return {"httpVersion": exchange.http_version or "", "cookies": [], "headers": _pairs(safe), "headersSize": -1}


def _pairs(pairs: Headers) -> list[_Object]:
    return [{"name": name, "value": value} for name, value in pairs]


def _content(body: bytes, headers: Headers, encoding_key: str) -> _Object:
    text, is_base64 = _text(body)
    content: _Object = {"mimeType": header(headers, "content-type") or "", "text": text}
    return content | {encoding_key: "base64"} if is_base64 else content


def _text(body: bytes) -> tuple[str, bool]:
    try:
        return body.decode(), False
    except UnicodeDecodeError:
        return base64.b64encode(body).decode(), True


def _messages(exchange: Exchange) -> list[har.SocketMessage]:
    def message(direction: str, content: bytes, offset_us: int | None) -> har.SocketMessage:
        text, is_base64 = _text(content)
        return har.SocketMessage(direction, (exchange.started_at or 0) + (offset_us or 0) / 1e6, 1 + is_base64, text)

    edges = pairwise([0, *accumulate(exchange.piece_sizes)])
    pieces = [exchange.response_body[start:end] for start, end in edges]
    sent = [message("send", exchange.request_body, 0)] if exchange.request_body else []
    timed = zip_longest(pieces, exchange.piece_times_us[: len(pieces)])
    return sent + [message("receive", piece, offset) for piece, offset in timed]


def _valid_url(url: str) -> str:
    """Readers refuse a whole file for one URL that is missing, or whose host a cassette has scrubbed."""
    origin = _ORIGIN.match(url)
    rest = url[origin.end() :] if origin else url[len(address(url).origin) :]
    rest = quote(rest, safe=string.punctuation)
    return origin[0] + rest if origin else f"{_UNKNOWN_ORIGIN}/{rest.removeprefix('/')}"


def _date(seconds: float | None) -> str:
    try:
        return datetime.fromtimestamp(seconds or 0, UTC).isoformat(timespec="milliseconds")
    except (ValueError, OverflowError):
        return _date(None)
