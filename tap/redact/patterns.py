"""Finding the user's own patterns."""

import re
from collections.abc import Sequence

from tapdiff.tap.redact.spans import MARK_BYTES, STRING_CONTENT, ByteRange, Span, whole_escapes

_STRING_OR_KEY = re.compile(rb'"(' + STRING_CONTENT + rb')"?(\s*:)?')  # a body that was cut may end inside one
_JSON = re.compile(rb'\s*(?:\{|\[\s*[{\["])')
_EVENTS = re.compile(rb"\s*(?::|data:|event:|id:)")
# A comment, or a gateway's words where JSON belongs.
_PROSE_LINE = re.compile(rb'^(?!event:|id:|retry:)(?:data:|:)?+ *+(?![{}\]]|\[DONE\])([^"\r\n]++)\r?$', re.MULTILINE)


def pattern_spans(data: bytes, patterns: Sequence[re.Pattern[bytes]]) -> list[Span]:
    if not patterns:
        return []
    return [
        whole_escapes(data, start + first, start + last)
        for start, end in _regions(data)
        for first, last in pattern_ranges(data[start:end], patterns)
    ]


def _regions(data: bytes) -> list[ByteRange]:
    """In JSON and event streams a pattern matches inside values only, so that it cannot break them."""
    is_stream = _EVENTS.match(data)
    if not is_stream and not _JSON.match(data):
        return [(0, len(data))]
    strings = [found.span(1) for found in _STRING_OR_KEY.finditer(data) if not found[2]]
    return strings + [line.span(1) for line in _PROSE_LINE.finditer(data)] if is_stream else strings


def pattern_ranges(text: bytes, patterns: Sequence[re.Pattern[bytes]]) -> list[ByteRange]:
    return [
        found.span()
        for pattern in patterns
        for found in pattern.finditer(text)
        if found[0] and not _is_in_mark(text, found)
    ]


def _is_in_mark(text: bytes, found: re.Match[bytes]) -> bool:
    """So that redacting twice changes nothing."""
    return text.find(MARK_BYTES, max(found.end() - len(MARK_BYTES), 0), found.start() + len(MARK_BYTES)) >= 0
