"""Text that is sent as base64: a file part, a data URL, or a file that a tool has read."""

import base64
import codecs
import re
from collections.abc import Iterator

from tapdiff.tap.redact.strings import Found, unescaped
from tapdiff.tap.redact.table import Pattern

# In the base64 of ASCII text, each group of four characters begins with one of these.
_ASCII_GROUPS = r"(?:[CDI-Za-f][A-Za-z0-9+/]{3}){8}"
_ANNOUNCED = r"""base64,|data\\*": ?\\*\""""  # as in a data URL, and in each protocol's file part
_HINT = rf"{_ANNOUNCED}|(?:\b|\\n){_ASCII_GROUPS}"
# Encoders that break lines do so after 60, 64 or 76 characters.
_BASE64 = rf"(?:{_ANNOUNCED})?(?P<value>(?:[A-Za-z0-9+/]{{60,76}}\r?\n)*+[A-Za-z0-9+/]*+={{,2}})"

_SHORTEST = 16  # characters, which hold 12 bytes
_SAMPLE = 56  # characters that tell an image from a text, and fit in one line
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a]")


def _encoded_text(match: re.Match[bytes]) -> Iterator[Found]:
    """Yield the value, if it begins like the base64 of a text."""
    start, end = match.span("value")
    if end - start >= _SHORTEST and _decoded(match.string[start : min(start + _SAMPLE, end)]):
        yield Found(start, end, is_base64=True)


def decoded_text(raw: bytes) -> bytes:
    """Return the text that a find of TEXT_IN_BASE64 holds, or nothing if it holds other data."""
    return _decoded(b"".join((unescaped(raw).encode() if b"\\" in raw else raw).split()))


def _decoded(encoded: bytes) -> bytes:
    try:
        data = base64.b64decode(encoded + b"==")  # some encoders leave the padding out
        codecs.getincrementaldecoder("utf-8")().decode(data[:_SAMPLE])  # which may end inside a character
    except ValueError:
        return b""
    return b"" if _CONTROL.search(data, 0, _SAMPLE) else data


TEXT_IN_BASE64 = Pattern("text in base64", _HINT, _BASE64, _encoded_text)
