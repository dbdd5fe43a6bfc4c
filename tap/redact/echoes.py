"""Finding an exchange's own secrets, and the user's patterns, wherever they turn up again."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from urllib.parse import quote

from tap.redact.spans import MARK, MARK_BYTES, STRING_CONTENT, Place, Span, whole_escapes

_STRING_OR_KEY = re.compile(rb'"(' + STRING_CONTENT + rb')"(\s*:)?')
_JSON_OR_EVENTS = re.compile(rb"\s*(?:[{\[:]|data:|event:|id:)")
# A key as OpenAI and its imitators issue them, at the start of a word or after an escape such as \n.
_PROVIDER_KEY = re.compile(rb"sk-(?:(?<![\w-]sk-)|(?<=\\[nrt]sk-))[\w-]{32,}")
_RANDOM_RUN = re.compile(rb"[A-Za-z0-9]{20}")  # which a slug such as sk-learn-in-ten-easy-steps lacks
_LONG_RUN = re.compile(r"[A-Za-z0-9]{12,}")
_NAMED_AS_KEY = (
    rb"(?i:key|token|password|secret|bearer|credentials?)(?: provided| received| is)?[ :=]{1,3}(?:'|`|\\\")?"
)
_QUOTED_KEY = re.compile(rb"(?i:api[ _-]?key|bearer)(?: provided| received| is)?[ :=]{1,3}(?:'|`|\\\")?([\w-]{16,})")
_ERROR = re.compile(rb'"error"(?!\s*:\s*null)')
_ERROR_BYTES = 4096
_PLACEHOLDER = re.compile(
    r"(?:[-_ <>.]|sk|no|not|key|api|openai|azure|required|needed|used|dummy|fake|mock|test|your|here|placeholder"
    r"|redacted|filtered|scrubbed|token|x|\*)*+",
    re.IGNORECASE,
)


def is_distinctive(value: str) -> bool:
    """Whether the value can be told from ordinary text, as a dummy key such as "test" or "EMPTY" cannot."""
    if len(value) < 8 or _PLACEHOLDER.fullmatch(value) or not any(map(str.isalpha, value)):
        return False
    return len(value) >= 16 or any(map(str.isdigit, value))


def looks_random(value: str) -> bool:
    """Whether letters and digits mix in a long run, as they do in a token and not in a name."""
    return any(not run.isalpha() and not run.isdigit() for run in _LONG_RUN.findall(value))


def reports_error(body: bytes) -> bool:
    """An error is a whole body or ends a stream, so only the end is searched."""
    return bool(_ERROR.search(body, max(len(body) - _ERROR_BYTES, 0)))


class Secrets:
    """The credentials that one exchange is known to hold."""

    def __init__(self) -> None:
        self._distinctive: set[bytes] = set()
        self._plain: set[bytes] = set()
        self._has_provider_keys = False

    def __bool__(self) -> bool:
        return bool(self._distinctive or self._plain or self._has_provider_keys)

    def add(self, value: str) -> None:
        if value and value not in MARK:
            (self._distinctive if is_distinctive(value) else self._plain).update(_spellings(value))

    def add_provider_keys(self, data: bytes) -> None:
        """Keys that give themselves away by their shape, as when an agent has read a .env file."""
        self._has_provider_keys = self._has_provider_keys or any(_provider_keys(data))

    def add_quoted_keys(self, error: bytes) -> None:
        """Keys that an error gives away, though the request that held them was pasted without its headers."""
        for found in _QUOTED_KEY.finditer(error, max(len(error) - _ERROR_BYTES, 0)):
            if looks_random(key := found[1].decode()):
                self.add(key)

    def echoes(self, data: bytes, *, failed: bool = False) -> list[Span]:
        """In an error, a secret that looks like a word counts too, but only where it is called a key."""
        spans = [whole_escapes(data, *found) for found in self.places(data)]
        if failed:
            for secret in self._plain:
                if secret in data:
                    named = re.finditer(_NAMED_AS_KEY + b"(" + re.escape(secret) + rb")(?![\w-])", data)
                    spans += [Span(*found.span(1)) for found in named]
        return spans

    def places(self, data: bytes) -> Iterator[Place]:
        for secret in self._distinctive:
            yield from _find_all(data, secret)
        if self._has_provider_keys:
            yield from _provider_keys(data)


def _provider_keys(data: bytes) -> Iterator[Place]:
    found = _PROVIDER_KEY.finditer(data) if b"sk-" in data else ()
    return (key.span() for key in found if _RANDOM_RUN.search(key[0]))


def pattern_spans(data: bytes, patterns: Sequence[re.Pattern[bytes]]) -> list[Span]:
    """In JSON and event streams a pattern matches inside string values only, so that it cannot break them."""
    if not patterns:
        return []
    regions = [(0, len(data))]
    if _JSON_OR_EVENTS.match(data):
        regions = [found.span(1) for found in _STRING_OR_KEY.finditer(data) if not found[2]]
    return [
        whole_escapes(data, start + first, start + last)
        for start, end in regions
        for first, last in pattern_places(data[start:end], patterns)
    ]


def pattern_places(text: bytes, patterns: Sequence[re.Pattern[bytes]]) -> list[Place]:
    return [
        found.span()
        for pattern in patterns
        for found in pattern.finditer(text)
        if found[0] and not _is_in_mark(text, found)
    ]


def _is_in_mark(text: bytes, found: re.Match[bytes]) -> bool:
    """So that redacting twice changes nothing."""
    return text.find(MARK_BYTES, max(found.end() - len(MARK_BYTES), 0), found.start() + len(MARK_BYTES)) >= 0


@lru_cache(maxsize=64)
def _spellings(value: str) -> frozenset[bytes]:
    in_json = json.dumps(value)[1:-1]
    forms = {in_json, in_json.replace("/", "\\/"), quote(value, safe="", errors="replace")}
    if '"' not in value:  # a bare quote would match across JSON's own
        forms.add(value)
    return frozenset(form.encode(errors="replace") for form in forms)


def _find_all(data: bytes, secret: bytes) -> Iterator[Place]:
    at = data.find(secret)
    while at >= 0:
        yield at, at + len(secret)
        at = data.find(secret, at + len(secret))
