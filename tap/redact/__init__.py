"""Credentials out of an exchange, before it reaches the disk. docs/secrets.md says what counts as one.

First the places that are meant for credentials are emptied: headers, URLs and a body's own fields. Then all text is
searched, for the table in patterns.py, for the user's patterns and for echoes of what was found.

A text gets the same marks however it is escaped or split into deltas. So equal requests stay equal, and an answer stays
equal to its copy in the next request. Only a password that stands alone depends on other calls: scrub.py removes it
from those that came before it was recognised, and `MarkedPlaces` finds it in a run that never recognised it.
"""

import base64
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from urllib.parse import quote, unquote

from msgspec.structs import replace

from tapdiff.tap.exchange import LABEL_HEADERS, Exchange, Headers, header
from tapdiff.tap.redact.assignments import passwords_in_prose
from tapdiff.tap.redact.attachments import decoded_text
from tapdiff.tap.redact.deltas import JoinedStream, join_roughly, logprob_spans, may_interleave
from tapdiff.tap.redact.echoes import Passwords, Secrets, unfinished_secret
from tapdiff.tap.redact.fields import field_spans, message_field_spans
from tapdiff.tap.redact.headers import redact_headers, redact_url, redact_urls
from tapdiff.tap.redact.keyed_digests import keyed_digest
from tapdiff.tap.redact.marks import digest_mark
from tapdiff.tap.redact.open_streams import OpenStream
from tapdiff.tap.redact.patterns import credential_search
from tapdiff.tap.redact.resent import Body, RecentRequests
from tapdiff.tap.redact.spans import Span, cut, merged, resize
from tapdiff.tap.redact.strings import Found, Search, search_body, unescaped, whole_escapes
from tapdiff.tap.redact.user_patterns import compile_patterns, pattern_search
from tapdiff.tap.redact.values import MARK

__all__ = ["MARK", "Redactor", "compile_patterns", "redact", "shown_url"]

# An error can also end a stream, come over a socket, or be pasted without its status.
_ERROR = re.compile(rb'"error"(?!\s*:\s*null)(?:"[^"\n]*"(?=\s*[,:}])|[^}\n]|\n\s)*+')
_ERROR_BYTES = 4096  # at the end of a response, in which one is sought
_CHECKSUM_MARK = len(f"{MARK}_00")
_TEXT_END_BYTES = 64  # more than any start of a secret that a search would miss


class Redactor:
    """Redacts the calls of one capture. A password that one call gives away is replaced in the later ones too."""

    def __init__(self, patterns: Sequence[re.Pattern[str]] = (), passwords: Iterable[str] = ()) -> None:
        self._patterns = tuple(patterns)
        self._passwords = Passwords(passwords)
        self._in_the_clear: set[bytes] = (
            set()
        )  # words that a sentence has named as passwords, so cutting would not hide them
        self._requests = RecentRequests()
        self._open: dict[str, tuple[_TextRedactor, OpenStream]] = {}  # by the id of a call in flight

    @property
    def passwords(self) -> set[str]:
        return set(self._passwords)

    def redact(self, exchange: Exchange) -> Exchange:
        """Return a copy with a mark for each credential, each echo of one and each match of the patterns."""
        clean, earlier = replace(exchange), self._open.pop(exchange.id, None)
        if not (earlier and exchange.in_flight):
            earlier = _TextRedactor(self._passwords, self._patterns, self._in_the_clear), OpenStream()
        text, stream = earlier
        text.remembers = True
        self._redact_request(clean, text)
        # A response that stops early may stop inside a password, and a part of one must not be remembered.
        text.remembers = not exchange.in_flight and exchange.ending in ("complete", "client-closed", "unknown")
        if exchange.in_flight:
            self._open[exchange.id] = earlier
            stream.redact(clean, partial(_redact_response, text=text))
        else:
            _redact_response(clean, text)
        clean.redacted = list(dict.fromkeys([*exchange.redacted, *_changes(exchange, clean)]))
        return clean

    def _note_replaced(self, data: bytes, spans: list[Span]) -> None:
        """Only `Restorer` needs to know."""

    def _redact_request(self, exchange: Exchange, text: "_TextRedactor") -> None:
        sent = exchange.request_headers
        url, headers = redact_url(exchange.url, text.secrets, has_ids=True), redact_headers(sent, text.secrets)
        body = self._requests.add(exchange.request_body)
        if spans := field_spans(body, header(sent, "content-type"), text.secrets):
            body = self._requests.add(cut(body.data, spans))
        self._in_the_clear.update(body.data[word.start : word.end] for word in body.find(passwords_in_prose))
        spans = _spans(body.data, text.find_in(body), digest_mark)
        exchange.request_body = cut(body.data, spans)
        self._note_replaced(body.data, spans)
        if guessable := {(mark, body.data[start:end]) for start, end, mark in spans if len(mark) == _CHECKSUM_MARK}:
            digests = (keyed_digest(mark.decode(), unescaped(raw)) for mark, raw in guessable)
            exchange.secret_digests = sorted({*exchange.secret_digests, *filter(None, digests)})
        (_, exchange.url), *headers = text.redact_values([("", url), *headers])
        exchange.request_headers = [
            (name, text.redact_label(value)) if name.lower() in LABEL_HEADERS else redacted
            for (name, value), redacted in zip(sent, headers, strict=True)
        ]


def redact(exchange: Exchange, patterns: Sequence[re.Pattern[str]] = ()) -> Exchange:
    """Return a redacted copy of an exchange that stands alone."""
    return Redactor(patterns).redact(exchange)


def shown_url(url: str) -> str:
    """Return a URL as a capture would hold it."""
    return redact(Exchange(id="", order=0, method="GET", url=url)).url


class _TextRedactor:
    """Searches the texts of one exchange. A secret that it finds is sought in the later texts too."""

    def __init__(self, passwords: Passwords, patterns: tuple[re.Pattern[str], ...], in_the_clear: set[bytes]) -> None:
        self._in_the_clear = in_the_clear
        self.secrets = Secrets()
        self.passwords = passwords
        self.remembers = True  # what it finds goes into `passwords`, for other exchanges too
        self._user_searches = [pattern_search(patterns)] if patterns else []

    def find(self, data: bytes, *, is_error: bool = False) -> list[Found]:
        return self.find_in(Body(data), is_error=is_error) if data else []

    def find_in(self, body: Body, *, is_error: bool = False) -> list[Found]:
        data, hits = body.data, body.search(credential_search())
        if self._in_the_clear:
            hits = [one for one in hits if not self._is_in_the_clear(data, one)]
        if hits:
            self._note([unescaped(raw) for raw in {data[one.start : one.end] for one in hits if one.has_echoes}])
        found = [one for one in hits if not one.is_base64]
        for encoded in (one for one in hits if one.is_base64):
            if replacement := self._redact_base64(data[encoded.start : encoded.end]):
                found.append(encoded._replace(replacement=replacement))
        searches = self._further_searches()
        searches += self.secrets.error_searches() if is_error else []
        return found + [one for search in searches for one in body.search(search)]

    def holds_any(self, data: bytes) -> bool:
        """Return whether there is anything to replace, and remember nothing: the data may be parts of texts."""
        searches = [credential_search(), *self._further_searches()]
        return any(search_body(data, search) for search in searches)

    def unfinished(self, ending: bytes) -> int:
        """Return how many of the last bytes of a text that is still growing may turn out to be a secret."""
        if self._user_searches:  # a pattern's match can begin with anything
            return len(ending)
        return unfinished_secret(ending, [*self.secrets, *self.passwords])

    def redact_values(self, headers: Headers, *, is_error: bool = False) -> Headers:
        """Return the headers with plain marks. They are first searched as one text, since most hold nothing more."""
        if self._user_searches or self.find(_encode("\n".join(value for _, value in headers)), is_error=is_error):
            return [(name, self._redact_value(value, is_error)) for name, value in headers]
        return headers

    def redact_label(self, value: str) -> str:
        """Return a percent-encoded label. A test's parameters may hold a secret, and its mark keeps the tests apart."""
        label = unquote(value, errors="surrogateescape").encode(errors="surrogateescape")
        spans = _spans(label, self.find(label), digest_mark)
        return quote(cut(label, spans), safe="/:[]") if spans else value

    def _is_in_the_clear(self, data: bytes, found: Found) -> bool:
        """A setting is never spared: it shows which of the listed words is in use."""
        return data[found.start : found.end] in self._in_the_clear and not data.endswith(b"=", 0, found.start)

    def _further_searches(self) -> list[Search]:
        """Return the searches for what is known by now, and for the user's patterns."""
        return [*self.secrets.echo_searches(), *self.passwords.searches(), *self._user_searches]

    def _note(self, values: list[str]) -> None:
        if self.remembers:
            self.passwords.add(values)
            self.secrets.add_words(values)
        else:
            for value in values:
                self.secrets.add(value)

    def _redact_base64(self, raw: bytes) -> bytes | None:
        """Return the base64 of the redacted text, or None if that holds no secret."""
        text = decoded_text(raw)
        spans = _spans(text, self.find(text), digest_mark)
        return base64.b64encode(cut(text, spans)) if spans else None

    def _redact_value(self, value: str, is_error: bool) -> str:
        raw = _encode(value)
        spans = _spans(raw, self.find(raw, is_error=is_error), _plain_mark)
        return cut(raw, spans).decode(errors="replace") if spans else value


def _redact_response(exchange: Exchange, text: _TextRedactor) -> None:
    failure = exchange.failure and redact_urls(exchange.failure, text.secrets)
    exchange.response_headers = redact_headers(exchange.response_headers, text.secrets)
    _redact_response_body(exchange, text)
    exchange.response_headers = text.redact_values(exchange.response_headers, is_error=(exchange.status or 0) >= 400)
    if failure:
        [(_, exchange.failure)] = text.redact_values([("", failure)], is_error=True)


def _redact_response_body(exchange: Exchange, text: _TextRedactor) -> None:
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
        apply(_spans(body, text.find(body, is_error=True), _plain_mark))
        return
    if spans := _answer_spans(exchange, text):
        body = apply(logprob_spans(apply(spans)))
    if error := _ERROR.search(body, max(len(body) - _ERROR_BYTES, 0)):
        spans = _spans(quoted := b"{" + error[0], text.find(quoted, is_error=True), _plain_mark)
        apply([Span(start + error.start() - 1, end + error.start() - 1, mark) for start, end, mark in spans])


def _answer_spans(exchange: Exchange, text: _TextRedactor) -> list[Span]:
    body = exchange.response_body
    if not exchange.in_flight:
        if not (joined := join_roughly(body)):
            return _spans(body, text.find(body), digest_mark)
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
        span._replace(replacement=b"") if span.end in open_ends else span
        for span in _spans(stream.data, found, digest_mark)
    ]
    return [part for span in spans for part in stream.in_stream(span)]


def _spans(data: bytes, found: list[Found], mark_for: Callable[[str], str]) -> list[Span]:
    """Return a span for each group of overlapping finds."""
    if not found:
        return []
    quotes = {one.start: one.quote for one in found if one.quote}
    replacements = {(one.start, one.end): one.replacement for one in found if one.replacement}
    for one in found:
        if not one.replacement:
            replacements.pop((one.start, one.end), None)  # the base64 as a whole is a secret too
    spans = []
    for start, end in merged((one.start, one.end) for one in found):
        around = quotes.get(start, b"")
        mark = replacements.get((start, end)) or around + mark_for(unescaped(data[start:end])).encode() + around
        spans.append(Span(start, end, mark))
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
