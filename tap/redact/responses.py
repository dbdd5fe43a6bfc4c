"""Redacting a response, which may be an error, a stream, or a stream that is still open."""

import re

from msgspec.structs import replace

from tapdiff.tap.exchange import Exchange, header
from tapdiff.tap.redact.deltas import JoinedStream, join_roughly, logprob_spans, may_interleave
from tapdiff.tap.redact.fields import field_spans, message_field_spans
from tapdiff.tap.redact.headers import redact_headers, redact_urls
from tapdiff.tap.redact.resent import Body
from tapdiff.tap.redact.spans import Span, cut, resize
from tapdiff.tap.redact.strings import Found, whole_escapes
from tapdiff.tap.redact.texts import TextRedactor, marked_spans, plain_mark

# An error can also end a stream, come over a socket, or be pasted without its status.
_ERROR = re.compile(rb'"error"(?!\s*:\s*null)(?:"[^"\n]*"(?=\s*[,:}])|[^}\n]|\n\s)*+')
_ERROR_BYTES = 4096  # at the end of a response, in which one is sought
_TEXT_END_BYTES = 64  # more than any start of a secret that a search would miss
_MARGIN = 48  # pieces: more than lie between a secret and the name or the line that gives it away
_LINES_PER_EVENT = 2


def redact_response(exchange: Exchange, text: TextRedactor) -> None:
    failure = exchange.failure and redact_urls(exchange.failure, text.secrets)
    exchange.response_headers = redact_headers(exchange.response_headers, text.secrets)
    _redact_response_body(exchange, text)
    exchange.response_headers = text.redact_values(exchange.response_headers, is_error=(exchange.status or 0) >= 400)
    if failure:
        [(_, exchange.failure)] = text.redact_values([("", failure)], is_error=True)


def _redact_response_body(exchange: Exchange, text: TextRedactor) -> None:
    def apply(spans: list[Span]) -> bytes:
        exchange.response_body = cut(exchange.response_body, spans)
        exchange.piece_sizes = resize(exchange.piece_sizes, spans)
        return exchange.response_body

    body = exchange.response_body
    if exchange.socket:
        body = apply(message_field_spans(body, exchange.piece_sizes, text.secrets))
    else:
        body = apply(field_spans(Body(body), header(exchange.response_headers, "content-type"), text.secrets))
    if (exchange.status or 0) >= 400:
        apply(marked_spans(body, text.find(body, is_error=True), plain_mark))
        return
    if spans := _answer_spans(exchange, text):
        body = apply(logprob_spans(apply(spans)))
    if error := _ERROR.search(body, max(len(body) - _ERROR_BYTES, 0)):
        spans = marked_spans(quoted := b"{" + error[0], text.find(quoted, is_error=True), plain_mark)
        apply([Span(start + error.start() - 1, end + error.start() - 1, mark) for start, end, mark in spans])


def _answer_spans(exchange: Exchange, text: TextRedactor) -> list[Span]:
    body = exchange.response_body
    if not exchange.in_flight:
        if not (joined := join_roughly(body)):
            return marked_spans(body, text.find(body))
        if not may_interleave(body) and not text.holds_any(body + joined):
            return []
    stream = JoinedStream(body, exchange.piece_sizes if exchange.socket else None)
    found = text.find(stream.data)
    open_ends = stream.text_ends if exchange.in_flight else []
    for end in open_ends:
        start = max(end - _TEXT_END_BYTES, stream.data.rfind(b"\n", 0, end) + len(b'\n"'))
        if size := text.unfinished(stream.data[start:end]):
            found.append(Found(*whole_escapes(stream.data, end - size, end)))
    # A secret that is still growing gets no mark: those of its successive states would spell it out.
    spans = [
        span._replace(replacement=b"") if span.end in open_ends else span for span in marked_spans(stream.data, found)
    ]
    return [part for span in spans for part in stream.in_stream(span)]


class OpenStream:
    """The redacted start of a response. It ends where no secret is near, so that the rest can be searched alone."""

    def __init__(self) -> None:
        self._raw_bytes = 0
        self._body = bytearray()
        self._sizes: list[int] = []

    def redact(self, exchange: Exchange, text: TextRedactor) -> None:
        """Redact the response of a later state of the call, in place."""
        exchange.response_body = exchange.response_body[self._raw_bytes :]
        exchange.piece_sizes = exchange.piece_sizes[len(self._sizes) :]
        raw = replace(exchange)
        redact_response(exchange, text)
        body, sizes = b"".join([self._body, exchange.response_body]), self._sizes + exchange.piece_sizes
        if pieces := _settled_pieces(raw, exchange):
            self._raw_bytes += sum(raw.piece_sizes[:pieces])
            self._body += exchange.response_body[: sum(exchange.piece_sizes[:pieces])]
            self._sizes += exchange.piece_sizes[:pieces]
        exchange.response_body, exchange.piece_sizes = body, sizes


def _settled_pieces(raw: Exchange, clean: Exchange) -> int:
    """Return how many pieces need no further search: they end an event, and no secret follows them closely."""
    pieces = max(len(raw.piece_sizes) - 2 * _MARGIN, 0)
    body, start = raw.response_body, sum(raw.piece_sizes[:pieces])
    while pieces and not raw.socket and not body.endswith(b"\n", 0, start):
        pieces -= 1
        start -= raw.piece_sizes[pieces]
    margin = body[start : start + sum(raw.piece_sizes[pieces : pieces + _MARGIN])]
    holds_events = raw.socket or margin.count(b"\n") >= _LINES_PER_EVENT * (_MARGIN - 1)
    is_unchanged = clean.response_body.startswith(margin, sum(clean.piece_sizes[:pieces]))
    return pieces if holds_events and is_unchanged else 0
