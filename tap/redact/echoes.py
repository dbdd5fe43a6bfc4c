"""Finding an exchange's own secrets wherever they turn up again."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import quote

from tapdiff.tap.redact.spans import MARK, ByteRange, Span, whole_escapes


def _shape(prefix: bytes, rest: bytes, not_after: bytes = rb"[\w-]") -> tuple[bytes, re.Pattern[bytes]]:
    r"""At the start of a word, or after an escape such as \n."""
    return prefix, re.compile(rb"%b(?:(?<!%b%b)|(?<=\\[nrt]%b))%b" % (prefix, not_after, prefix, prefix, rest))


_OPENAI_SHAPE = dict([_shape(b"sk-", rb"[\w-]{20,}")])  # also Anthropic's, OpenRouter's, DeepSeek's and LiteLLM's
_SHAPES = _OPENAI_SHAPE | dict(
    [
        _shape(b"AIza", rb"[\w-]{35}(?![\w+/-])", not_after=rb"[\w+/-]"),  # Google's, whose prefix base64 can spell
        *(_shape(prefix, rb"[A-Za-z0-9]{34,}") for prefix in (b"gsk_", b"xai-", b"hf_", b"ghp_")),
        _shape(b"github_pat_", rb"\w{60,}"),
    ]
)
_KEY_RUN = re.compile(r"[A-Za-z0-9]{30}")
_LONG_RUN = re.compile(r"[A-Za-z0-9]{12,}")
_QUOTE = rb"""(?:['`]|\\")?"""
_THEN_ITS_VALUE = rb"(?: provided| received| is)?" + _QUOTE + rb"[ :=]{1,3}" + _QUOTE
_URL_USER = rb"://[\w.%-]*:"
_NAMED_AS_KEY = rb"(?:(?i:key|token|password|secret|bearer|credentials?)" + _THEN_ITS_VALUE + b"|" + _URL_USER + b")"
_QUOTED_KEY = re.compile(
    rb"(?:(?i:api[ _-]?key|access[ _-]?token|bearer)%b|(?:[?&]|\\u0026)(?:key|token|sig)=)([\w.~+/=%%-]{15,}[\w=])"
    % _THEN_ITS_VALUE
)
_URL_PASSWORD = re.compile(_URL_USER + rb"""([^\s/@"'\\]+)@""")
_ESCAPABLE = re.compile(r"([!-,/:-@^`{-~])")  # ASCII punctuation that some encoder does not leave as it is
_ERROR = re.compile(rb'"error"(?!\s*:\s*null)')
_ERROR_BYTES = 4096
_PLACEHOLDER = re.compile(
    r"(?:[-_ <>.]|sk|no|not|key|api|openai|azure|required|needed|used|dummy|fake|mock|test|your|here|placeholder"
    r"|redacted|filtered|scrubbed|token|x|\*)*+",
    re.IGNORECASE,
)


def is_distinctive(value: str) -> bool:
    """Return whether the value differs from ordinary text. A dummy key such as "test" or "EMPTY" does not."""
    if len(value) < 8 or _PLACEHOLDER.fullmatch(value) or not any(map(str.isalpha, value)):
        return False
    return len(value) >= 16 or any(map(str.isdigit, value))


def looks_random(value: str) -> bool:
    """Whether letters and digits mix in a long run, as they do in a token and not in a name."""
    return any(not run.isalpha() and not run.isdigit() for run in _LONG_RUN.findall(value))


def error_in(body: bytes, status: int | None) -> bytes | None:
    """An error can also end a stream, come over a socket, or be pasted without its status."""
    if (status or 0) >= 400:
        return body
    end = body[-_ERROR_BYTES:]
    return end if _ERROR.search(end) else None


class Secrets:
    """The credentials that one exchange is known to hold."""

    def __init__(self) -> None:
        self._distinctive: set[str] = set()
        self._plain: set[str] = set()
        self._shapes: set[re.Pattern[bytes]] = set()  # only those that were seen

    def __bool__(self) -> bool:
        return bool(self._distinctive or self._plain or self._shapes)

    def add(self, value: str) -> None:
        if value and value not in MARK:
            (self._distinctive if is_distinctive(value) else self._plain).add(value)

    def add_provider_keys(self, data: bytes, *, is_answer: bool = False) -> None:
        """Keys that give themselves away by their shape, as when an agent has read a .env file.

        Answers are the bulk of a capture and mostly repeat what they were given, so fewer shapes are sought there.
        """
        shapes = _OPENAI_SHAPE if is_answer else _SHAPES
        self._shapes.update(shape for prefix, shape in shapes.items() if prefix in data and any(_keys(shape, data)))

    def add_quoted_keys(self, error: bytes) -> None:
        """Keys that only an error holds: a gateway's own, or that of a request which was pasted without its headers."""
        self.add_provider_keys(error)
        for found in _QUOTED_KEY.finditer(error):
            if looks_random(key := found[1].decode()):
                self.add(key)
        for found in _URL_PASSWORD.finditer(error):
            self.add(found[1].decode(errors="replace"))

    def echoes(self, data: bytes, *, failed: bool = False) -> list[Span]:
        """In an error, a secret that looks like a word counts too, but only where it is called a key."""
        spans = [whole_escapes(data, *found) for found in self.ranges(data)]
        if failed:
            for secret in (spelt for value in self._plain for spelt in _spellings(value) if spelt in data):
                named = re.finditer(_NAMED_AS_KEY + b"(" + re.escape(secret) + rb")(?![\w-])", data)
                spans += [Span(*found.span(1)) for found in named]
            for value in self._distinctive:
                spans += [whole_escapes(data, *found) for found in _find_escaped(data, value)]
        return spans

    def ranges(self, data: bytes) -> Iterator[ByteRange]:
        for value in self._distinctive:
            for secret in _spellings(value):
                yield from _find_all(data, secret)
        for shape in self._shapes:
            yield from _keys(shape, data)


def _keys(shape: re.Pattern[bytes], data: bytes) -> Iterator[ByteRange]:
    """A slug such as sk-learn-in-ten-easy-steps is none, nor is an id such as sk- and a UUID."""
    for found in shape.finditer(data):
        key = found[0].decode()
        if _KEY_RUN.search(key) or (looks_random(key) and not key.islower() and not key[3:].isupper()):
            yield found.span()


@lru_cache(maxsize=64)
def _spellings(value: str) -> frozenset[bytes]:
    in_json = json.dumps(value)[1:-1]
    forms = {in_json, in_json.replace("/", "\\/"), quote(value, safe="", errors="replace")}
    if '"' not in value:  # a bare quote would match across JSON's own
        forms.add(value)
    return frozenset(form.encode(errors="replace") for form in forms)


def _find_all(data: bytes, secret: bytes) -> Iterator[ByteRange]:
    at = data.find(secret)
    while at >= 0:
        yield at, at + len(secret)
        at = data.find(secret, at + len(secret))


def _find_escaped(data: bytes, value: str) -> Iterator[ByteRange]:
    r"""Each encoder escapes other punctuation: a key's + may come back as \u002B, %2b or &#43;."""
    parts = [part.encode(errors="replace") for part in _ESCAPABLE.split(value)]
    if len(parts) > 1 and '"' not in value and max(parts, key=len) in data:
        parts[::2] = map(re.escape, parts[::2])
        parts[1::2] = [rb"(?:\\*%b|(?i:\\+u00%x|%%%x)|&#?\w+;)" % (re.escape(c), c[0], c[0]) for c in parts[1::2]]
        yield from (found.span() for found in re.finditer(b"".join(parts), data))
