"""HAR, as browsers, mitmproxy, Polly.js and `tapdiff export` write it."""

import base64
from collections.abc import Iterable, Iterator
from functools import partial
from urllib.parse import urlencode

import msgspec

from tapdiff.tap.exchange import Exchange, Headers, header
from tapdiff.tap.har import schema as har
from tapdiff.tap.importers.entry import (
    EntryReader,
    Unreadable,
    as_bytes,
    as_text,
    ending_of,
    epoch_seconds,
    http_method,
    missing_bodies,
    plain_body,
    split_socket,
    status_code,
)

_BROWSER_BODY_LIMIT = 1_000_000  # Firefox keeps a body's first megabyte, and still gives its whole size

_decode_entry = msgspec.json.Decoder(har.HarEntry, strict=False).decode


def read_har(entries: Iterable[object], creator: str, extension: har.LogExtension | None) -> Iterator[EntryReader]:
    for entry in entries:
        yield partial(_read_entry, entry, creator.startswith("mitmproxy"))
    if extension:
        yield lambda _: extension.notices


def _read_entry(raw: object, by_mitmproxy: bool, id: str) -> list[Exchange]:
    entry = _decode_entry(raw) if isinstance(raw, msgspec.Raw) else msgspec.convert(raw, har.HarEntry, strict=False)
    request, response = entry.request, entry.response or har.HarResponse()
    content = response.content or har.Content()
    posted = request.post_data or har.PostData()
    exchange = Exchange(
        id=id,
        order=0,
        started_at=epoch_seconds(entry.started_date_time),
        method=http_method(request.method),
        url=as_text(request.url).strip(),
        http_version=as_text(response.http_version or request.http_version) or None,
        request_headers=_headers(request.headers),
        request_body=_body(_posted_text(posted), posted.encoding, posted.mime_type, by_mitmproxy),
        status=status_code(response.status),
        response_headers=_headers(response.headers),
        response_body=_body(content.text, content.encoding, content.mime_type, by_mitmproxy),
    )
    if entry.extension:
        return [_restored(exchange, entry.extension, entry.socket_messages or [])]

    exchange.request_body = plain_body(exchange.request_body, exchange.request_headers)
    exchange.response_body = plain_body(exchange.response_body, exchange.response_headers)
    _add_content_type(exchange.request_headers, posted.mime_type)
    _add_content_type(exchange.response_headers, content.mime_type)
    exchange.failure = as_text(response.error or response.failure_text or "") or None
    exchange.ending = ending_of(exchange.failure)
    _add_times(exchange, entry)
    if entry.server_events and not exchange.response_body:
        _add_server_events(exchange, entry.server_events)
    exchange.gaps = missing_bodies(exchange)
    if _BROWSER_BODY_LIMIT <= len(exchange.request_body) < (request.body_size or 0):
        exchange.gaps.append("request-body")
    if _BROWSER_BODY_LIMIT <= len(exchange.response_body) < (content.size or 0):
        exchange.gaps.append("response-body")
    if entry.socket_messages:
        messages = [(sent.type == "send", _message_bytes(sent), _seconds(sent.time)) for sent in entry.socket_messages]
        return split_socket(exchange, messages, exchange.ending)
    return [exchange]


def _restored(exchange: Exchange, extension: har.Extension, messages: list[har.SocketMessage]) -> Exchange:
    """An entry of `tapdiff export`, which says for itself what others leave to be inferred."""
    facts = msgspec.structs.asdict(extension)
    del facts["id"], facts["source"]
    facts["url"] = exchange.url if extension.url is None else extension.url
    for side in ("request_headers", "response_headers"):
        facts[side] = [(name.removeprefix(har.RENAMED_PREFIX), value) for name, value in getattr(exchange, side)]
    if extension.socket:
        exchange.request_body = b"".join(_message_bytes(sent) for sent in messages if sent.type == "send")
        exchange.response_body = b"".join(_message_bytes(sent) for sent in messages if sent.type != "send")
    if sum(extension.piece_sizes) != len(exchange.response_body):  # the file was edited since
        sizes = [len(_message_bytes(sent)) for sent in messages if sent.type != "send"]
        facts |= {"piece_sizes": sizes, "piece_times_us": []}
    return msgspec.structs.replace(exchange, **facts)


def _headers(pairs: Iterable[har.Header] | None) -> Headers:
    named = (pair if isinstance(pair, tuple) else (pair.name, pair.value) for pair in pairs or ())
    return [
        (as_text(name), as_text(value))
        for name, values in named
        for value in (values if isinstance(values, list) else [values])
    ]


def _add_content_type(headers: Headers, mime_type: str | None) -> None:
    if mime_type and "/" in mime_type and header(headers, "content-type") is None:
        headers.append(("content-type", as_text(mime_type)))


def _posted_text(posted: har.PostData) -> str | None:
    if not posted.text and posted.params and "urlencoded" in (posted.mime_type or ""):
        return urlencode(_headers(posted.params))
    return posted.text


def _body(text: str | None, encoding: str | None, mime_type: str | None, by_mitmproxy: bool) -> bytes:
    if not text:
        return b""
    if encoding == "base64":
        # Polly.js writes a compressed body as a JSON array of chunks.
        chunks = msgspec.json.decode(text, type=list[str]) if text.startswith("[") else [text]
        return b"".join(map(_from_base64, chunks))
    if by_mitmproxy and not text.isascii() and _read_as_latin_1(mime_type or ""):
        try:
            return text.encode("latin-1")
        except UnicodeEncodeError:
            return as_bytes(text)
    return as_bytes(text)


def _read_as_latin_1(mime_type: str) -> bool:
    """mitmproxy's fallback, which applies to a `text/event-stream` that names no charset."""
    return not any(word in mime_type.lower() for word in ("charset", "json", "html", "xml", "script", "css"))


def _from_base64(text: str) -> bytes:
    digits = "".join(text.split()).rstrip("=")
    try:
        return base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)
    except ValueError:
        raise Unreadable("a body that is marked as base64 is not base64") from None


def _message_bytes(message: har.SocketMessage) -> bytes:
    return _from_base64(message.data) if message.opcode == 2 else as_bytes(message.data)


def _seconds(time: float | None) -> float | None:
    """No specification gives the unit of a message's time, but seconds since the epoch never come to 1e11."""
    return time / 1000 if time and abs(time) > 1e11 else time


def _add_times(exchange: Exchange, entry: har.HarEntry) -> None:
    timings = entry.timings or har.Timings()
    before = sum(max(part or 0, 0) for part in (timings.dns, timings.connect, timings.send, timings.wait))
    if (timings.receive or 0) > 0 and timings.wait is not None and timings.wait >= 0 and exchange.status:
        exchange.headers_ms, exchange.total_ms = before, before + (timings.receive or 0)
    else:  # Polly.js puts all the time in `wait`, so a `receive` of 0 does not say when the headers came
        exchange.total_ms = max(entry.time or 0, before) or None


def _add_server_events(exchange: Exchange, events: list[har.ServerEvent]) -> None:
    """Chrome lists a stream's events beside a body that it did not keep."""
    frames = []
    for event in events:
        if event.data is None:
            return
        name = "" if event.event_name in ("", "message") else f"event: {event.event_name}\n"
        frames.append(as_bytes(name + "".join(f"data: {line}\n" for line in event.data.split("\n")) + "\n"))
    exchange.response_body = b"".join(frames)
    times = [time for event in events if (time := _seconds(event.time)) is not None]
    if exchange.started_at is not None and len(times) == len(events):
        exchange.piece_sizes = [len(frame) for frame in frames]
        exchange.piece_times_us = [max(0, round((time - exchange.started_at) * 1e6)) for time in times]
