"""Credentials out of an exchange, before it reaches the disk. docs/secrets.md says what counts as one.

First the places that are meant for credentials are emptied: headers, URLs and a body's own fields. Then all text is
searched, for the table in patterns.py, for the user's patterns and for echoes of what was found.

A request is redacted without a look at its response, and a text gets the same marks however it is escaped or split
into deltas. So equal requests stay equal, and an answer stays equal to its copy in the next request.
"""

import re
from collections.abc import Callable, Sequence
from urllib.parse import quote, unquote

from msgspec.structs import replace

from tapdiff.tap.exchange import LABEL_HEADERS, Exchange, Headers, header
from tapdiff.tap.redact.deltas import JoinedStream, join_roughly, logprob_spans, may_interleave
from tapdiff.tap.redact.echoes import Secrets
from tapdiff.tap.redact.fields import field_spans, message_field_spans
from tapdiff.tap.redact.headers import redact_headers, redact_url, redact_urls
from tapdiff.tap.redact.patterns import credential_search
from tapdiff.tap.redact.spans import Span, cut, merged, resize
from tapdiff.tap.redact.strings import Found, Search, search_body, unescaped
from tapdiff.tap.redact.user_patterns import compile_patterns, pattern_search
from tapdiff.tap.redact.values import MARK, digest_mark

__all__ = ["MARK", "compile_patterns", "redact", "shown_url"]

# An error can also end a stream, come over a socket, or be pasted without its status.
_ERROR = re.compile(rb'"error"(?!\s*:\s*null)(?:"[^"\n]*"(?=\s*[,:}])|[^}\n]|\n\s)*+')
_ERROR_BYTES = 4096  # at the end of a response, in which one is sought


def redact(exchange: Exchange, patterns: Sequence[re.Pattern[str]] = ()) -> Exchange:
    """Return a copy with a mark for each credential, each echo of one and each match of `patterns`."""
    clean, secrets = replace(exchange), Secrets()
    text = _TextRedactor(secrets, patterns)

    clean.url = redact_url(exchange.url, secrets, has_ids=True)
    clean.request_headers = redact_headers(exchange.request_headers, secrets)
    body = exchange.request_body
    body = cut(body, field_spans(body, header(exchange.request_headers, "content-type"), secrets))
    clean.request_body = cut(body, _spans(body, text.find(body), digest_mark))
    (_, clean.url), *clean.request_headers = text.redact_values([("", clean.url), *clean.request_headers])

    clean.request_headers = _with_labels(clean.request_headers, exchange.request_headers, text)

    clean.failure = exchange.failure and redact_urls(exchange.failure, secrets)
    clean.response_headers = redact_headers(exchange.response_headers, secrets)
    _redact_response_body(clean, secrets, text)
    clean.response_headers = text.redact_values(clean.response_headers, is_error=(exchange.status or 0) >= 400)
    if clean.failure:
        [(_, clean.failure)] = text.redact_values([("", clean.failure)], is_error=True)

    clean.redacted = list(dict.fromkeys([*exchange.redacted, *_changes(exchange, clean)]))
    return clean


def shown_url(url: str) -> str:
    """Return a URL as a capture would hold it."""
    return redact(Exchange(id="", order=0, method="GET", url=url)).url


class _TextRedactor:
    """Searches the texts of one exchange. A secret that it finds is sought in the later texts too."""

    def __init__(self, secrets: Secrets, patterns: Sequence[re.Pattern[str]]) -> None:
        self._secrets = secrets
        self._user_searches = [pattern_search(tuple(patterns))] if patterns else []

    def find(self, data: bytes, *, is_error: bool = False) -> list[Found]:
        if not data:
            return []
        found = search_body(data, credential_search())
        for raw in {data[one.start : one.end] for one in found if one.has_echoes}:
            self._secrets.add(unescaped(raw))
        searches: list[Search] = [*self._secrets.echo_searches(), *self._user_searches]
        searches += self._secrets.error_searches() if is_error else []
        return found + [one for search in searches for one in search_body(data, search)]

    def redact_values(self, headers: Headers, *, is_error: bool = False) -> Headers:
        """Return the headers with plain marks. They are first searched as one text, since most hold nothing more."""
        if self._user_searches or self.find(_encode("\n".join(value for _, value in headers)), is_error=is_error):
            return [(name, self._redact_value(value, is_error)) for name, value in headers]
        return headers

    def redact_label(self, value: str) -> str:
        """Return a percent-encoded label. A test's parameters may hold a secret."""
        label = unquote(value, errors="surrogateescape").encode(errors="surrogateescape")
        spans = _spans(label, self.find(label), digest_mark)
        return quote(cut(label, spans), safe="/:[]") if spans else value

    def _redact_value(self, value: str, is_error: bool) -> str:
        raw = _encode(value)
        spans = _spans(raw, self.find(raw, is_error=is_error), _plain_mark)
        return cut(raw, spans).decode(errors="replace") if spans else value


def _redact_response_body(exchange: Exchange, secrets: Secrets, text: _TextRedactor) -> None:
    def apply(spans: list[Span]) -> bytes:
        exchange.response_body = cut(exchange.response_body, spans)
        exchange.piece_sizes = resize(exchange.piece_sizes, spans)
        return exchange.response_body

    body = exchange.response_body
    if exchange.socket:
        body = apply(message_field_spans(body, exchange.piece_sizes, secrets))
    else:
        body = apply(field_spans(body, header(exchange.response_headers, "content-type"), secrets))
    if (exchange.status or 0) >= 400:
        apply(_spans(body, text.find(body, is_error=True), _plain_mark))
        return
    if spans := _answer_spans(body, exchange.piece_sizes if exchange.socket else None, text):
        body = apply(logprob_spans(apply(spans)))
    if error := _ERROR.search(body, max(len(body) - _ERROR_BYTES, 0)):
        spans = _spans(quoted := b"{" + error[0], text.find(quoted, is_error=True), _plain_mark)
        apply([Span(start + error.start() - 1, end + error.start() - 1, mark) for start, end, mark in spans])


def _with_labels(clean: Headers, sent: Headers, text: _TextRedactor) -> Headers:
    """Return the headers with each label redacted as a prompt is, so that different labels stay different."""
    return [
        (name, text.redact_label(value)) if name.lower() in LABEL_HEADERS else redacted
        for redacted, (name, value) in zip(clean, sent, strict=True)
    ]


def _answer_spans(body: bytes, message_sizes: list[int] | None, text: _TextRedactor) -> list[Span]:
    if not (joined := join_roughly(body)):
        return _spans(body, text.find(body), digest_mark)
    if not text.find(body + joined) and not may_interleave(body):
        return []
    stream = JoinedStream(body, message_sizes)
    spans = _spans(stream.data, text.find(stream.data), digest_mark)
    return [part for span in spans for part in stream.in_stream(span)]


def _spans(data: bytes, found: list[Found], mark_for: Callable[[str], str]) -> list[Span]:
    quotes = {one.start: one.quote for one in found if one.quote}
    spans = []
    for start, end in merged((one.start, one.end) for one in found):
        around = quotes.get(start, b"")
        spans.append(Span(start, end, around + mark_for(unescaped(data[start:end])).encode() + around))
    return spans


def _plain_mark(_secret: str) -> str:
    return MARK


def _encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _changes(old: Exchange, new: Exchange) -> list[str]:
    places = [
        place
        for place in ("url", "request_body", "response_body", "failure")
        if getattr(old, place) != getattr(new, place)
    ]
    for side in ("request_headers", "response_headers"):
        pairs = zip(getattr(old, side), getattr(new, side), strict=True)
        places += [f"{side}.{name.lower()}" for (name, before), (_, after) in pairs if before != after]
    return places
