"""What every format's reader produces, and the functions that the readers share."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from tapdiff.tap.content_encoding import decode_pieces, is_text
from tapdiff.tap.exchange import Ending, Exchange, Gap, Headers, Record, header
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.responses.websocket import SocketSplitter

MAX_REPEATED_BYTES = 256 << 20  # what YAML aliases or claude-tap's blobs may add, so a small file cannot fill memory
SNAPSHOT_FILE = re.compile(rb"^tapdiff-snapshot:\W{0,8}([0-9]{1,9})", re.MULTILINE)  # with the format's version

# Reads one entry of a file. It is called separately for each, so that a failure loses no other. It takes the id to use.
type EntryReader = Callable[[str], Sequence[Record]]

type TimedMessage = tuple[bool, bytes, float | None]  # from the client, content, seconds since the epoch


class Unreadable(ValueError):
    """A file or an entry cannot be read. The message never quotes it, since it may hold secrets."""


class Damaged(Unreadable):
    """A file that must not be left out, so that the whole import fails."""


class NotTraffic(Unreadable):
    def __init__(self, reason: str = "not a HAR, flow file, cassette, request log or model response") -> None:
        super().__init__(reason)


_MAGIC = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
# The words of Chrome, Firefox, mitmproxy and the operating system. "peer closed connection" alone names no side.
_ENDINGS: list[tuple[Ending, str]] = [
    ("client-closed", r"client disconnected|ERR_ABORTED|NS_BINDING_ABORTED|cancell?ed"),
    ("interrupted", r"connection killed"),
    ("no-connection", r"refused|connect call failed|cannot connect|unreachable|certificate|ERR_CERT|ERR_SSL|handshake"),
    ("no-connection", r"NOT_RESOLVED|not known|name resolution|getaddrinfo|UNKNOWN_HOST|INTERNET_DISCONNECTED"),
    ("timeout", r"timed.?out|timeout"),
    ("upstream-closed", r"server closed|without sending complete|ERR_INCOMPLETE|ERR_EMPTY_RESPONSE|LENGTH_MISMATCH"),
    ("upstream-closed", r"ERR_CONNECTION_(?:RESET|CLOSED)|ERR_HTTP2_PROTOCOL|NET_RESET|NET_PARTIAL"),
]


def unreadable(problem: Unreadable) -> EntryReader:
    """Return the reader of an entry that is known to be unreadable, so that it is counted as any other."""

    def read(_id: str) -> Sequence[Record]:
        raise problem

    return read


def ending_of(failure: str | None) -> Ending:
    return next((ending for ending, words in _ENDINGS if failure and re.search(words, failure, re.I)), "unknown")


def compression_of(data: bytes) -> str | None:
    return next((coding for magic, coding in _MAGIC.items() if data.startswith(magic)), None)


def plain_body(body: bytes, headers: Headers) -> bytes:
    """Return the body decoded. Its bytes decide how.

    Recorders leave `content-encoding` on a decoded body, and scrub it from an encoded one.
    """
    declared = header(headers, "content-encoding")
    coding = declared or compression_of(body[:4]) or (None if headers else "br")
    if coding is None or is_text(body):
        return body
    decoded = decode_pieces([body], coding)
    if decoded.is_too_large:
        raise Unreadable(decoded.problem)
    return decoded.pieces[0] if decoded.pieces[0] and (declared or not decoded.problem) else body


def missing_bodies(exchange: Exchange) -> list[Gap]:
    """Return the gaps, for formats in which a lost body looks empty. Only the headers can show that it was."""
    gaps: list[Gap] = []
    if not exchange.request_body and exchange.method in ("POST", "PUT", "PATCH"):
        gaps += [] if header(exchange.request_headers, "content-length") == "0" else ["request-body"]
    if not exchange.response_body and exchange.method != "HEAD" and exchange.status not in (101, 204, 205, 304):
        is_explained = exchange.status is None and exchange.failure
        gaps += [] if is_explained or header(exchange.response_headers, "content-length") == "0" else ["response-body"]
    return gaps


def split_socket(
    handshake: Exchange, messages: Iterable[TimedMessage], ending: Ending, closed_at: float | None = None
) -> list[Exchange]:
    splitter = SocketSplitter(handshake)
    calls = [call for message in messages for call in splitter.feed(*message)] + splitter.close(ending, closed_at)
    return sorted(calls, key=lambda call: call.order) or [handshake]


def status_code(value: object) -> int | None:
    """Return the status, if any. Recorders write 0, -1 or nothing where no response came."""
    found = re.match(r"\s*([1-9]\d\d)\b", str(value), re.ASCII)
    return int(found[1]) if found else None


def http_method(value: object) -> str:
    method = as_text(value).strip().lstrip(":").upper()  # Ruby writes a symbol
    if not re.fullmatch(r"[A-Z_-]+", method):
        raise Unreadable("the request's method is not an HTTP method")
    return method


def epoch_seconds(date: object) -> float | None:
    """Parse ISO 8601 or an HTTP date. Return None for anything else, which is no reason to lose a call."""
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        try:
            moment = parse(str(date))
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except (ValueError, OverflowError):
            continue
    return None


def as_bytes(text: str) -> bytes:
    """Encode text with lone surrogates: Python's recorders write invalid bytes so, and JavaScript's split pairs."""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="surrogatepass")


def as_text(value: object) -> str:
    """Return a name, URL or header value as valid UTF-8, as the log requires."""
    if type(value) is str and value.isascii():
        return value
    raw = value if isinstance(value, bytes) else as_bytes("" if value is None else str(value))
    return raw.decode(errors="replace")


def json_bytes(value: object) -> bytes:
    """Return compact JSON. A lone surrogate stays an escape, as it was on the wire."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


def body_bytes(body: object) -> bytes:
    """Return a body that a file holds as JSON or as text."""
    return b"" if body is None else as_bytes(body) if isinstance(body, str) else json_bytes(body)


def header_list(headers: object) -> Headers:
    """Return headers that a file holds as an object."""
    return [(as_text(name), as_text(value)) for name, value in wire.mapping(headers).items()]


def frame_events(events: Iterable[tuple[str | None, object]]) -> bytes:
    """Return the SSE stream of these names and data. Parsers drop Chat's `[DONE]`, so a finished one gets it back."""
    frames, finished = [], False
    for name, data in events:
        lines = as_bytes(data).split(b"\n") if isinstance(data, str) else [json_bytes(data)]
        frames += [as_bytes(f"event: {name}\n")] if name else []
        frames += [*(b"data: " + line + b"\n" for line in lines), b"\n"]
        choices = wire.sequence(wire.mapping(data).get("choices"))
        finished = data != "[DONE]" and (finished or any(wire.mapping(one).get("finish_reason") for one in choices))
    return b"".join(frames) + (b"data: [DONE]\n\n" if finished else b"")
