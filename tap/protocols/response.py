"""A response body, read as whatever it turns out to be."""

import re
from operator import sub
from typing import Any, NamedTuple

from msgspec.structs import replace

from tapdiff.tap.exchange import Exchange, header
from tapdiff.tap.model import Protocol, Response, Stream
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.chat.reader import read_completion
from tapdiff.tap.protocols.chat.stream import TOKEN_STEPS, ChatStreamReader
from tapdiff.tap.protocols.outcome import error_from, read_error
from tapdiff.tap.protocols.responses.reader import read_response
from tapdiff.tap.protocols.responses.stream import ResponsesStreamReader
from tapdiff.tap.protocols.sse import Event, is_stream, read_events, read_messages

_HTML = re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?:!doctype|html|head|body|title|h1|script|meta|div|!--)", re.IGNORECASE)
_SAME_MOMENT_MS = 2.0
_LOGPROB = b'"logprob"'  # inside a string, the quotes would be escaped


class Reply(NamedTuple):
    response: Response
    stream: Stream | None = None
    events: tuple[Event, ...] = ()


def read_reply(exchange: Exchange, expected: Protocol | None) -> Reply:
    reply = _read_body(exchange, expected)
    if _LOGPROB in exchange.response_body:
        return reply._replace(response=replace(reply.response, has_logprobs=True))
    return reply


def _read_body(exchange: Exchange, expected: Protocol | None) -> Reply:
    body = exchange.response_body
    content_type = (header(exchange.response_headers, "content-type") or "").lower()
    if not body or body.isspace():
        return Reply(Response("empty"))
    if exchange.socket or is_stream(body, content_type):
        return _read_stream(exchange, expected)
    parsed = wire.parse(body)
    if parsed is wire.NOT_JSON:
        shape_is_html = _HTML.match(body) or ("html" in content_type and b"<" in body)
        return Reply(Response("html" if shape_is_html else "text", excerpt=wire.excerpt(body)))
    return Reply(_read_json(parsed, body, failed=(exchange.status or 0) >= 400))


def _read_json(parsed: Any, body: bytes, failed: bool) -> Response:
    # Google's compatible endpoint wraps its errors in a list.
    fields = wire.mapping(parsed[0] if failed and type(parsed) is list and parsed else parsed)
    kind = fields.get("object")
    if kind in ("response", "response.compaction") or (type(fields.get("output")) is list and not failed):
        return read_response(fields)
    if kind == "chat.completion" or (fields.get("choices") and kind != "text_completion"):
        return read_completion(fields)
    error = read_error(fields)
    if error is None and (failed or "error" in (kind, fields.get("type"))):
        error = error_from(fields or parsed, "")
    return Response(
        "error" if error else "json",
        id=wire.text(fields.get("id")),
        error=error,
        keys=wire.keys(fields),
        excerpt=wire.excerpt(body),
    )


def _read_stream(exchange: Exchange, expected: Protocol | None) -> Reply:
    read = read_messages if exchange.socket else read_events
    events, framing_errors = read(exchange.response_body, exchange.piece_sizes, exchange.piece_times_us)
    spoken = next(filter(None, map(_protocol_of, events)), None)
    reader = ChatStreamReader() if (spoken or expected) == "chat" else ResponsesStreamReader()
    answer, steps, texts = reader.read(events)
    if spoken is None:
        error = answer.error
        answer = Response("error" if error else "text", error=error, excerpt=wire.excerpt(exchange.response_body))
    stream = Stream(len(events), tuple(steps), tuple(texts), tuple(framing_errors), _bursts(events))
    return Reply(answer, stream, tuple(events))


def _bursts(events: list[Event]) -> int | None:
    times = [event.ms for event in events if event.ms is not None]
    return 1 + sum(map(_SAME_MOMENT_MS.__lt__, map(sub, times[1:], times))) if times else None


def _protocol_of(event: Event) -> Protocol | None:
    fields = wire.mapping(event.payload)
    if (wire.text(fields.get("type")) or event.name or "").startswith("response."):
        return "responses"
    return "chat" if "choices" in fields and fields.get("object") != "text_completion" else None


def carries_tokens(step_type: str) -> bool:
    return step_type.endswith(".delta") or step_type in TOKEN_STEPS
