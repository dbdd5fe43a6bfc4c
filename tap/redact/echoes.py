"""Finding an exchange's own secrets wherever they turn up again."""

import re
from collections.abc import Iterator
from functools import lru_cache

from tapdiff.tap.redact.strings import COLOUR_HINT, Found, Search, compile_hint
from tapdiff.tap.redact.values import MARK, NameKind, is_distinctive, looks_like_key, looks_random

_ALPHANUMERIC = re.compile(rb"[A-Za-z0-9]+")
_PREFIX_BYTES = 16  # enough to know a secret by, in a stream that stops before its end
_NAMED_AS_KEY = re.compile(
    rb"""(?i:key|token|password|secret|bearer|credentials?)(?: provided| received| is)?['`"]?[ :=]{1,3}['`"]?"""
    rb"""(?=([^\s'`"&<>,;]{0,255}[^\s'`"&<>,;.)]))"""
)


class Secrets:
    """The values that were replaced in one exchange, by how far their echoes are cut."""

    def __init__(self) -> None:
        self._credentials: set[str] = set()  # everywhere
        self._possible: set[str] = set()  # in errors only: a cookie's value can be a customer's id
        self._words: set[str] = set()  # only where an error calls them a key: "ollama", "EMPTY"

    def add(self, value: str, kind: NameKind = NameKind.CREDENTIAL) -> None:
        """Add a value that stood under a name of this kind."""
        if not is_distinctive(value):
            self._words.add(value)
        elif _is_credential(value, kind):
            self._credentials.add(value)
        else:
            (self._possible if looks_random(value) else self._words).add(value)

    def echo_searches(self) -> list[Search]:
        return [_search_for(frozenset(self._credentials))] if self._credentials else []

    def error_searches(self) -> list[Search]:
        """Return the further searches for an error, which quotes what it refuses."""
        possible = [_search_for(frozenset(self._possible))] if self._possible else []
        return [*possible, _search_for_named(frozenset(self._words))]


def _is_credential(value: str, kind: NameKind) -> bool:
    """The less a name says, the more its value must look the part."""
    if kind is NameKind.AMBIGUOUS:
        return looks_like_key(value)
    return looks_random(value) if kind is NameKind.TOKEN else kind >= NameKind.CREDENTIAL


@lru_cache(maxsize=16)
def _search_for(secrets: frozenset[str]) -> Search:
    """Return one search for all the secrets, so that the time does not grow with their number."""
    encoded = sorted((secret.encode(errors="replace") for secret in secrets), reverse=True)  # a prefix comes last
    prefixes = sorted({secret[:_PREFIX_BYTES] for secret in encoded})
    anchors = sorted({max(_ALPHANUMERIC.findall(prefix), key=len, default=b"") for prefix in prefixes})
    truncated = [_in_any_encoding(prefix) + rb"[\w+/=.~-]*\z" for prefix in prefixes if len(prefix) == _PREFIX_BYTES]
    expression = b"|".join([*map(_in_any_encoding, encoded), *truncated])

    def find(text: bytes) -> Iterator[Found]:
        return (Found(*match.span()) for match in compile_hint(expression).finditer(text))

    # A secret that begins with no ASCII letter or digit can be escaped beyond recognition, so every string is read.
    return Search(find, compile_hint(b"|".join([*anchors, COLOUR_HINT.encode()])) if all(anchors) else None)


def _in_any_encoding(secret: bytes) -> bytes:
    """Return an expression for the secret, whose + may come back as %2b or &#43;."""
    return re.sub(rb"[^\w-]", lambda c: rb"(?:\x%02x|(?i:%%%02x)|&#?\w+;)" % (c[0][0], c[0][0]), secret)


@lru_cache(maxsize=16)
def _search_for_named(words: frozenset[str]) -> Search:
    def find(text: bytes) -> Iterator[Found]:
        for match in _NAMED_AS_KEY.finditer(text):
            value = match[1].decode(errors="replace")
            is_in_query = text.endswith((b"?key=", b"&key="), 0, match.end())  # elsewhere, that can name a file
            if MARK not in value and (value in words or (is_in_query and looks_random(value))):
                yield Found(*match.span(1))

    return Search(find)
