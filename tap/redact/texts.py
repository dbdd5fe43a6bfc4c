"""Searching the texts of one exchange: for the table, for the user's patterns and for echoes."""

import base64
import re
from collections.abc import Callable
from urllib.parse import quote, unquote

from tapdiff.tap.exchange import Headers
from tapdiff.tap.redact.attachments import decoded_text
from tapdiff.tap.redact.echoes import Passwords, Secrets, unfinished_secret
from tapdiff.tap.redact.marks import digest_mark
from tapdiff.tap.redact.patterns import credential_search
from tapdiff.tap.redact.resent import Body
from tapdiff.tap.redact.spans import Span, cut, merged
from tapdiff.tap.redact.strings import Found, Search, search_body, unescaped
from tapdiff.tap.redact.user_patterns import pattern_search
from tapdiff.tap.redact.values import MARK


class TextRedactor:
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
        spans = marked_spans(label, self.find(label))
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
        spans = marked_spans(text, self.find(text))
        return base64.b64encode(cut(text, spans)) if spans else None

    def _redact_value(self, value: str, is_error: bool) -> str:
        raw = _encode(value)
        spans = marked_spans(raw, self.find(raw, is_error=is_error), plain_mark)
        return cut(raw, spans).decode(errors="replace") if spans else value


def marked_spans(data: bytes, found: list[Found], mark_for: Callable[[str], str] = digest_mark) -> list[Span]:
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


def plain_mark(_secret: str) -> str:
    return MARK


def _encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
