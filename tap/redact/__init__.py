"""Credentials out of an exchange, before it reaches the disk. docs/secrets.md says what counts as one.

First the places that are meant for credentials are emptied: headers, URLs and a body's own fields. Then all text is
searched, for the table in patterns.py, for the user's patterns and for echoes of what was found.

A text gets the same marks however it is escaped or split into deltas. So equal requests stay equal, and an answer stays
equal to its copy in the next request. Only a password that stands alone depends on other calls: scrub.py removes it
from those that came before it was recognised, and `MarkedPlaces` finds it in a run that never recognised it.
"""

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from tapdiff.tap.exchange import LABEL_HEADERS, Exchange, header
from tapdiff.tap.redact.assignments import passwords_in_prose
from tapdiff.tap.redact.echoes import Passwords
from tapdiff.tap.redact.fields import field_spans
from tapdiff.tap.redact.headers import redact_headers, redact_url
from tapdiff.tap.redact.keyed_digests import keyed_digest
from tapdiff.tap.redact.resent import RecentRequests
from tapdiff.tap.redact.responses import OpenStream, redact_response
from tapdiff.tap.redact.spans import Span, cut
from tapdiff.tap.redact.strings import unescaped
from tapdiff.tap.redact.texts import TextRedactor, marked_spans
from tapdiff.tap.redact.user_patterns import compile_patterns
from tapdiff.tap.redact.values import MARK

__all__ = ["MARK", "Redactor", "compile_patterns", "redact", "shown_url"]

_CHECKSUM_MARK = len(f"{MARK}_00")


class Redactor:
    """Redacts the calls of one capture. A password that one call gives away is replaced in the later ones too."""

    def __init__(self, patterns: Sequence[re.Pattern[str]] = (), passwords: Iterable[str] = ()) -> None:
        self._patterns = tuple(patterns)
        self._passwords = Passwords(passwords)
        self._in_the_clear: set[bytes] = set()  # words that a sentence lists as passwords: a cut would not hide them
        self._requests = RecentRequests()
        self._open: dict[str, tuple[TextRedactor, OpenStream]] = {}  # by the id of a call in flight

    @property
    def passwords(self) -> set[str]:
        return set(self._passwords)

    def redact(self, exchange: Exchange) -> Exchange:
        """Return a copy with a mark for each credential, each echo of one and each match of the patterns."""
        clean, earlier = replace(exchange), self._open.pop(exchange.id, None)
        if not (earlier and exchange.in_flight):
            earlier = TextRedactor(self._passwords, self._patterns, self._in_the_clear), OpenStream()
        text, stream = earlier
        text.remembers = True
        self._redact_request(clean, text)
        # A response that stops early may stop inside a password, and a part of one must not be remembered.
        text.remembers = not exchange.in_flight and exchange.ending in ("complete", "client-closed", "unknown")
        if exchange.in_flight:
            self._open[exchange.id] = earlier
            stream.redact(clean, text)
        else:
            redact_response(clean, text)
        clean.redacted = list(dict.fromkeys([*exchange.redacted, *_changes(exchange, clean)]))
        return clean

    def _note_replaced(self, data: bytes, spans: list[Span]) -> None:
        """Only `Restorer` needs to know."""

    def _redact_request(self, exchange: Exchange, text: TextRedactor) -> None:
        sent = exchange.request_headers
        url, headers = redact_url(exchange.url, text.secrets, has_ids=True), redact_headers(sent, text.secrets)
        body = self._requests.add(exchange.request_body)
        if spans := field_spans(body, header(sent, "content-type"), text.secrets):
            body = self._requests.add(cut(body.data, spans))
        self._in_the_clear.update(body.data[word.start : word.end] for word in body.find(passwords_in_prose))
        spans = marked_spans(body.data, text.find_in(body))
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
