"""Finding an exchange's own secrets, and the user's patterns, wherever they turn up again."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from urllib.parse import quote

from tap.redact.spans import MARK, MARK_BYTES, Span

STRING_CONTENT = rb'[^"\\\n]*+(?:\\.[^"\\\n]*+)*+'

_STRING_OR_KEY = re.compile(rb'"(' + STRING_CONTENT + rb')"(\s*:)?')
_DELTA = re.compile(rb'"(?:delta|content|arguments)": ?"(' + STRING_CONTENT + rb')"')
_JSON_OR_EVENTS = re.compile(rb"\s*(?:[{\[:]|data:|event:|id:)")
_ESCAPE = re.compile(rb"\\(?:u[0-9a-fA-F]{4}|.)")
# A key as OpenAI and its imitators issue them, at the start of a word or after an escape such as \n.
_PROVIDER_KEY = re.compile(rb"sk-(?:(?<![\w-]sk-)|(?<=\\[nrt]sk-))[\w-]{32,}")
_RANDOM_RUN = re.compile(rb"[A-Za-z0-9]{20}")  # which a slug such as sk-learn-in-ten-easy-steps lacks
_NAMED_AS_KEY = (
    rb"(?i:key|token|password|secret|bearer|credentials?)(?: provided| received| is)?[ :=]{1,3}(?:'|`|\\\")?"
)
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

    def echoes(self, data: bytes, *, failed: bool = False) -> list[Span]:
        """In an error, a secret that looks like a word counts too, but only where it is called a key."""
        spans = [_whole_escapes(data, *found) for found in self._places(data)]
        if failed:
            for secret in self._plain:
                if secret in data:
                    named = re.finditer(_NAMED_AS_KEY + b"(" + re.escape(secret) + rb")(?![\w-])", data)
                    spans += [Span(*found.span(1)) for found in named]
        return spans

    def spelt_in_deltas(self, stream: bytes, patterns: Sequence[re.Pattern[bytes]] = ()) -> list[Span]:
        """Secrets that a model repeats a token at a time. The deltas still join to what the final text says."""
        if not (self or patterns) or b'"delta"' not in stream:
            return []
        deltas = [found.span(1) for found in _DELTA.finditer(stream)]
        joined = b"".join(stream[start:end] for start, end in deltas)
        offsets = [0, *accumulate(end - start for start, end in deltas)]
        spans = []
        matches = [found for pattern in patterns for found in pattern.finditer(joined) if found[0] not in MARK_BYTES]
        for first, last in (*self._places(joined), *(found.span() for found in matches)):
            for number in range(bisect_right(offsets, first) - 1, bisect_left(offsets, last)):
                (start, end), at = deltas[number], offsets[number]
                low, high = max(first - at, 0), min(last - at, end - start)
                if low < high:
                    spans.append(_whole_escapes(stream, start + low, start + high, MARK_BYTES if first >= at else b""))
        return spans

    def _places(self, data: bytes) -> Iterator[tuple[int, int]]:
        for secret in self._distinctive:
            yield from _find_all(data, secret)
        if self._has_provider_keys:
            yield from _provider_keys(data)


def _provider_keys(data: bytes) -> Iterator[tuple[int, int]]:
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
        _whole_escapes(data, start + found.start(), start + found.end())
        for pattern in patterns
        for start, end in regions
        for found in pattern.finditer(data[start:end])
        if found[0] not in MARK_BYTES
    ]


@lru_cache(maxsize=64)
def _spellings(value: str) -> frozenset[bytes]:
    in_json = json.dumps(value)[1:-1]
    forms = {in_json, in_json.replace("/", "\\/"), quote(value, safe="", errors="replace")}
    if '"' not in value:  # a bare quote would match across JSON's own
        forms.add(value)
    return frozenset(form.encode(errors="replace") for form in forms)


def _find_all(data: bytes, secret: bytes) -> Iterator[tuple[int, int]]:
    at = data.find(secret)
    while at >= 0:
        yield at, at + len(secret)
        at = data.find(secret, at + len(secret))


def _whole_escapes(data: bytes, start: int, end: int, replacement: bytes = MARK_BYTES) -> Span:
    """The span widened so that it splits no JSON escape."""
    before = max(start - 5, 0)
    while before and data[before - 1] == ord("\\"):
        before -= 1
    for escape in _ESCAPE.finditer(data, before, end + 5):
        if escape.start() < end and escape.end() > start:
            start, end = min(start, escape.start()), max(end, escape.end())
    return Span(start, end, replacement)
