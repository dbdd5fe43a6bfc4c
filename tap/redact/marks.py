"""The mark that is stored in place of a secret, and finding the secret again in a text that still holds it."""

import hmac
import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tapdiff.tap.redact.spans import Span, cut
from tapdiff.tap.redact.strings import Found, Search, search_body, search_string, unescaped
from tapdiff.tap.redact.values import ANY_MARK, KEY_LENGTH, MARK, checksum, is_cut_when_repeated, looks_random

SECRET_VARIABLE = "TAPDIFF_REDACT_SECRET"

_KEYED_DIGITS = 12  # 48 bits: a million secrets are unlikely to share one
_AS_LETTERS = str.maketrans("0123456789abcdef", "ghijklmnopqrstuv")  # `compare` ignores hexadecimal, as an id
_CONTEXT = 12  # bytes before a mark, by which its place is known
_LONGEST_SECRET = 64  # bytes, of those that are sought at such a place
STORED_MARK = re.compile(ANY_MARK.pattern.encode())
_MAY_BE_PASSWORD = re.compile(rb"(?<!\w)(?:[^\s\d!#$%&*@^]{16}|[^\s\d!#$%&*@^]{,15}+[\d!#$%&*@^])")
_WORD_END = re.compile(rb"(?!\w)")


class _Place(NamedTuple):
    before: bytes
    mark: bytes
    after: bytes  # one byte, since more could be the start of another secret


def digest_mark(secret: str) -> str:
    """Return a mark that is equal for equal secrets, so that redacted texts compare as the originals do.

    Whoever can compute a mark can test guesses with it. So without the team's secret, a value that could be guessed
    gets only a checksum, which one wrong guess in 251 has too.
    """
    data, key = secret.encode(), os.environ.get(SECRET_VARIABLE, "").encode(errors="surrogateescape")
    if len(secret) >= KEY_LENGTH and looks_random(secret):
        return f"{MARK}_{hmac.digest(key, data, 'sha256').hex()[:8]}"
    if key:
        return f"{MARK}_{hmac.digest(key, data, 'sha256').hex()[:_KEYED_DIGITS].translate(_AS_LETTERS)}"
    return f"{MARK}_{checksum(secret):02x}"


class MarkedPlaces:
    """The marks in some stored texts, each with the bytes around it.

    A password that stands alone is replaced only in a run that also saw it under its name. This finds it in the texts
    of another run, so that the two still match.
    """

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._places: set[_Place] = set()
        for stored in {text for text in texts if f"{MARK}_" in text}:
            text = unescaped(stored.encode(errors="replace")).encode()
            self._places.update(_place(text, *mark.span(), mark[0]) for mark in STORED_MARK.finditer(text))
        self._leads = {place.before for place in self._places}
        self._search = Search(self._find)

    def in_text(self, text: str) -> str:
        """Return the text with a mark for each value that has the place and the digest of one."""
        if not self._places:
            return text
        raw = text.encode(errors="surrogatepass")
        return cut(raw, _as_spans(search_string(raw, self._search))).decode(errors="surrogatepass")

    def spans_in(self, body: bytes) -> list[Span]:
        """Return the replacements that `in_text` makes in the strings of a request's body."""
        return _as_spans(search_body(body, self._search)) if self._places else []

    def _find(self, text: bytes) -> Iterator[Found]:
        at = 0
        while word := _MAY_BE_PASSWORD.search(text, at):
            start = word.start()
            at = start + 1
            if text[max(start - _CONTEXT, 0) : start] not in self._leads:
                continue
            for edge in _WORD_END.finditer(text, at, start + _LONGEST_SECRET):
                value = text[start : edge.start()].decode(errors="replace")
                if is_cut_when_repeated(value):
                    mark = digest_mark(value).encode()
                    if _place(text, start, edge.start(), mark) in self._places:
                        yield Found(start, at := edge.start(), replacement=mark)
                        break


def _place(text: bytes, start: int, end: int, mark: bytes) -> _Place:
    return _Place(text[max(start - _CONTEXT, 0) : start], mark, text[end : end + 1])


def _as_spans(found: list[Found]) -> list[Span]:
    return [Span(one.start, one.end, one.replacement or b"") for one in found]
