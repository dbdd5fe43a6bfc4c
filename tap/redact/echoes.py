"""Finding known secrets wherever they turn up again."""

import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache

from tapdiff.tap.redact.strings import COLOUR_HINT, Found, Search, compile_hint
from tapdiff.tap.redact.values import MARK, NameKind, is_cut_when_repeated, is_distinctive, looks_like_key, looks_random

_ALPHANUMERIC = re.compile(rb"[A-Za-z0-9]+")
_PREFIX_BYTES = 16  # enough to know a secret by, in a stream that stops before its end
_SHORTEST_PREFIX = 4  # of a secret, at the end of a stream in flight
_LARGEST_GROUP = 4096  # passwords in one search, which is compiled again when it grows
_MOST_GROUPS = 16  # so tens of thousands of passwords are remembered, and memory stays flat
# A last word that mixes letters and digits, or upper and lower case.
_UNFINISHED_KEY = re.compile(rb"(?<![\w+/-])(?=[\w+/-]*?(?:[A-Za-z]\d|\d[A-Za-z]|[A-Z][a-z][A-Z]))[\w+/.-]{6,}\Z")
_NAMED_AS_KEY = re.compile(
    rb"""(?i:key|token|password|secret|bearer|credentials?)(?: provided| received| is)?['`"]?[ :=]{1,3}['`"]?"""
    rb"""(?=([^\s'`"&<>,;]{0,255}[^\s'`"&<>,;.)]))"""
)


class Passwords:
    """The values that a name or their context gave away, in any call so far. Alone, nothing would."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        # The groups shrink from the oldest to the newest, so few searches are run and few are compiled again.
        self._groups: list[tuple[frozenset[str], Search]] = []
        self.add(values)

    def __iter__(self) -> Iterator[str]:
        return (value for values, _ in self._groups for value in values)

    def add(self, values: Iterable[str]) -> None:
        unknown = (value for value in values if not any(value in known for known, _ in self._groups))
        if not (new := frozenset(filter(is_cut_when_repeated, unknown))):
            return
        while self._groups and len(self._groups[-1][0]) <= min(2 * len(new), _LARGEST_GROUP - len(new)):
            new |= self._groups.pop()[0]
        self._groups = [*self._groups, (new, _search_for(new))][-_MOST_GROUPS:]

    def searches(self) -> list[Search]:
        return [search for _, search in self._groups]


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

    def add_words(self, values: Iterable[str]) -> None:
        """Add values that are cut only where an error calls them a key."""
        self._words.update(values)

    def __iter__(self) -> Iterator[str]:
        return iter(self._credentials)

    def echo_searches(self) -> list[Search]:
        return [_search_for(frozenset(self._credentials))] if self._credentials else []

    def error_searches(self) -> list[Search]:
        """Return the further searches for an error, which quotes what it refuses."""
        possible = [_search_for(frozenset(self._possible))] if self._possible else []
        return [*possible, _search_for_named(frozenset(self._words))]


def unfinished_secret(text: bytes, secrets: Iterable[str]) -> int:
    """Return how many bytes at the end of a text may be the start of a secret, too short for a search."""
    ends = tuple(text[-size:] for size in range(min(len(text), _PREFIX_BYTES), _SHORTEST_PREFIX - 1, -1))
    begun = [encoded for secret in secrets if (encoded := secret.encode(errors="replace")).startswith(ends)]
    known = max((len(end) for end in ends for secret in begun if secret.startswith(end)), default=0)
    return max(known, len(key[0]) if (key := _UNFINISHED_KEY.search(text)) else 0)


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
    expression = cache(lambda: compile_hint(b"|".join([*map(_as_expression, encoded), *truncated])))

    def find(text: bytes) -> Iterator[Found]:
        return (Found(*match.span()) for match in expression().finditer(text))

    # A secret that begins with no ASCII letter or digit can be escaped beyond recognition, so every string is read.
    return Search(find, compile_hint(b"|".join([*anchors, COLOUR_HINT.encode()])) if all(anchors) else None)


def _as_expression(secret: bytes) -> bytes:
    """Return an expression for the secret. One that is short must be a whole word, as it may be part of another."""
    if is_distinctive(secret.decode()):
        return _in_any_encoding(secret)
    return rb"\b" * secret[:1].isalnum() + _in_any_encoding(secret) + rb"\b" * secret[-1:].isalnum()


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
