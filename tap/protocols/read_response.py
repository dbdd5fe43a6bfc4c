"""A response body, read as whatever it turns out to be."""

import re
from collections.abc import Iterator, Sequence
from operator import sub
from typing import Any, NamedTuple

from msgspec.structs import replace

from tapdiff.tap.exchange import Exchange, header
from tapdiff.tap.model import Protocol, Response, Stream
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import Adapter, StreamContent
from tapdiff.tap.protocols.errors import error_from, read_error
from tapdiff.tap.protocols.registry import adapter, adapters
from tapdiff.tap.protocols.sse import Event, Framed, frame_sse, read_messages
from tapdiff.tap.protocols.steps import error_in, type_of, unreadable_step

_HTML = re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?:!doctype|html|head|body|title|h1|script|meta|div|!--)", re.IGNORECASE)
_SAME_BURST_MS = 2.0  # events this close together came in one read of the socket
_LOGPROB = b'"logprob"'  # inside a string, the quotes would be escaped


class ResponseBody(NamedTuple):
    response: Response
    stream: Stream | None = None
    events: tuple[Event, ...] = ()


def read_response(exchange: Exchange, expected: Protocol | None) -> ResponseBody:
    """Return the body in neutral form. `expected` is the route's protocol, which is tried first."""
    read = _read_body(exchange, adapter(expected) if expected else None)
    if _LOGPROB in exchange.response_body:
        return read._replace(response=replace(read.response, has_logprobs=True))
    return read


def _read_body(exchange: Exchange, expected: Adapter | None) -> ResponseBody:
    body = exchange.response_body
    if not body or body.isspace():
        return ResponseBody(Response("empty"))
    if framed := _frame(exchange, expected):
        return _read_stream(exchange, framed, expected)
    parsed = wire.parse(body)
    if parsed is wire.NOT_JSON:
        content_type = (header(exchange.response_headers, "content-type") or "").lower()
        is_html = _HTML.match(body) or ("html" in content_type and b"<" in body)
        return ResponseBody(Response("html" if is_html else "text", excerpt=wire.excerpt(body)))
    return ResponseBody(_read_json(parsed, body, expected, failed=(exchange.status or 0) >= 400))


def stream_events(exchange: Exchange, expected: Protocol | None) -> Sequence[Event]:
    """Return a stream's events without their `type`, which is much faster than reading them."""
    framed = _frame(exchange, adapter(expected) if expected else None)
    return framed.events if framed else ()


def _frame(exchange: Exchange, expected: Adapter | None) -> Framed | None:
    if exchange.socket:
        return read_messages(exchange.response_body, exchange.piece_sizes, exchange.piece_times_us)
    if expected:
        return expected.frame_stream(exchange)
    if (framed := frame_sse(exchange)) or exchange.url:
        return framed
    for candidate in adapters():  # a pasted response can be in any protocol's framing
        if (framed := candidate.frame_stream(exchange)) and any(map(candidate.recognises_event, framed.events)):
            return framed
    return None


def _candidates(expected: Adapter | None) -> Iterator[Adapter]:
    if expected:
        yield expected
    yield from (other for other in adapters() if other is not expected)


def _read_json(parsed: Any, body: bytes, expected: Adapter | None, *, failed: bool) -> Response:
    # Google's compatible endpoint wraps its errors in a list.
    fields = wire.mapping(parsed[0] if failed and type(parsed) is list and parsed else parsed)
    for candidate in _candidates(expected):
        if response := candidate.read_response(fields, failed=failed):
            return response
    error = read_error(fields)
    extra = wire.extra(fields, {"error": wire.ANY, "id": wire.TEXT}) if error else None
    if error is None and (failed or "error" in (fields.get("object"), fields.get("type"))):
        error = error_from(fields or parsed, "")
    return Response(
        "error" if error else "json",
        id=wire.text(fields.get("id")),
        error=error,
        extra=extra,
        keys=wire.keys(fields),
        excerpt=wire.excerpt(body),
    )


def _read_stream(exchange: Exchange, framed: Framed, expected: Adapter | None) -> ResponseBody:
    events = framed.events
    recognised = next((one for event in events for one in _candidates(expected) if one.recognises_event(event)), None)
    reader = recognised or expected
    response, steps, texts = reader.read_stream(events) if reader else _read_unknown_stream(events)
    if recognised is None:
        error = response.error
        response = Response("error" if error else "text", error=error, excerpt=wire.excerpt(exchange.response_body))
    stream = Stream(len(events), tuple(steps), tuple(texts), tuple(framed.errors), _bursts(events), framed.is_array)
    return ResponseBody(response, stream, tuple(events))


def _read_unknown_stream(events: Sequence[Event]) -> StreamContent:
    """Return the types and the first error of a stream in no known protocol."""
    steps, error = [], None
    for position, event in enumerate(events):
        step = unreadable_step(position, event)
        if type(fields := event.payload) is dict:
            step.type = type_of(event, fields)
            step.kind, step.keys = "error" if step.type == "error" else "other", wire.keys(fields)
            if step.kind == "error":
                error = error or error_in(fields, position)
        event.type = step.type
        steps.append(step)
    return StreamContent(Response("text", error=error), steps, [])


def _bursts(events: list[Event]) -> int | None:
    times = [event.ms for event in events if event.ms is not None]
    return 1 + sum(map(_SAME_BURST_MS.__lt__, map(sub, times[1:], times))) if times else None
