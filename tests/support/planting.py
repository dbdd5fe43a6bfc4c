"""Plants markers in every string and key of an exchange, and looks for them in the shared reports."""

import io
import json
import re
import zlib

from msgspec.structs import replace
from rich.console import Console

from tapdiff.analysis.report.terminal import print_result
from tapdiff.tap.protocols.registry import adapters
from tests.support.results import render

# A shared report may show digits and tapdiff's own words, so content that consists of them is the hardest to keep out.
DIGITS = "73914628"
PROSE = f"the answer is {DIGITS}"
NAME = "zyxwquib"  # for a field or a header that the API does not have
MARKER = re.compile(rf"{DIGITS}|{NAME}", re.IGNORECASE)

# A report may name the values of these fields, but not if they are prose. Any other string stays out in any shape.
_IDENTIFIER_FIELD = re.compile(
    r"(.*_)?(type|id|reason)|.*(Id|Reason|Type)|role|status|phase|code|param|name|namespace|server_label|detail|format|mode"
    r"|model(Version)?|tools|allowed.*|include|effort|thinkingLevel"
)
_CHOICES = {
    path.rpartition(".")[2] for one in adapters() for path, field in one.fields_by_path.items() if not field.sensitive
}
# Their keys are identifiers: a request's parameters, the counts of usage, and Gemini's kinds of tool and part.
_HAS_NAMED_KEYS = re.compile(r"|usage.*|.*(details|config|options).*|text|reasoning|(tools|parts)\[\]", re.IGNORECASE)
_DATA_FIELDS = ("args", "input", "metadata", "labels", "logit_bias", "variables", "headers")  # if they hold an object
_DATA_LINE = re.compile(rb"^(data: ?)(\{.*\})", re.MULTILINE)


class Planter:
    """Changes `share` of the places. It changes equal values alike, so calls still link up and sides still pair.

    Another `side` differs in a few places and in the data that it adds.
    """

    def __init__(self, seed, share, side=0):
        self.seed, self.share, self.side = seed, share, side

    def exchange(self, exchange):
        body = self._body(exchange.response_body)
        sizes = exchange.piece_sizes[:-1]
        header = (f"x-{NAME}", PROSE)
        return replace(
            exchange,
            url=exchange.url and exchange.url.replace("/v1", f"/{NAME}/v1", self._chooses("url")),
            request_headers=[*exchange.request_headers, header],
            request_body=self._body(exchange.request_body),
            response_headers=[*exchange.response_headers, header, ("server", NAME)],
            response_body=body,
            piece_sizes=exchange.piece_sizes and [*sizes, max(len(body) - sum(sizes), 0)],
            failure=exchange.failure and f"{exchange.failure} {PROSE}",
        )

    def value(self, value):
        return self._value(value, "")

    def _roll(self, *place):
        return zlib.crc32(repr((self.seed, place)).encode()) % 1009 / 1009

    def _chooses(self, *place):
        return self._roll(*place) < self.share or self._roll(self.side, *place) < self.share / 5

    def _body(self, body):
        if _DATA_LINE.search(body):
            return _DATA_LINE.sub(lambda line: line[1] + self._body(line[2]), body)
        try:
            return json.dumps(self._value(json.loads(body), "")).encode()
        except ValueError:
            return body and body + PROSE.encode()

    def _value(self, value, key, is_name_of_author=False):
        if isinstance(value, str):
            return self._string(value, "author" if is_name_of_author else key)
        if isinstance(value, list):
            return [self._value(member, f"{key}[]" if isinstance(member, dict) else key) for member in value]
        if not isinstance(value, dict):
            return value
        if key in _DATA_FIELDS:
            return self._data(value)
        planted = {
            name: self._value(member, name, name == "name" and value.get("role") in ("user", "system"))
            for name, member in value.items()
        }
        if key == "properties":
            return planted | {name: {"type": "string", "description": PROSE} for name in self._keys()}
        if self._chooses("field", key):
            planted[f"{NAME} {NAME}" if _HAS_NAMED_KEYS.fullmatch(key) else f"{NAME}_{key.strip('[]')}"] = (
                f"{PROSE}{self.side}"
            )
        return planted

    def _keys(self):
        return [DIGITS, f"+{DIGITS}{self.side}", f'the "first" name, {DIGITS}{self.side}']

    def _data(self, value):
        """Return an object whose keys and numbers are content too."""
        added = {key: {DIGITS: int(f"{DIGITS}{self.side}")} for key in self._keys()}
        return {key: self._value(member, "text") for key, member in value.items()} | added

    def _string(self, text, key):
        if key in _CHOICES or _IDENTIFIER_FIELD.fullmatch(key):
            # Fewer of these, since a call with all of them changed would trip only one rule.
            return f"{PROSE} {text}" if self._chooses(key, text) and self._roll(text) < 0.3 else text
        if not self._chooses(key, text):
            return text
        try:
            data = json.loads(text)
        except ValueError:
            data = None
        if isinstance(data, dict):
            return json.dumps(self._data(data))
        if text.startswith(("http", "data:")):
            return f"{text}/{DIGITS}"
        return f"{DIGITS}.pdf" if self._roll(text, key) < 0.3 else f"{text} {PROSE}"


def shared_reports(result, kinds=("markdown", "junit", "json", "html")):
    """Return each report without content, and the terminal's, by name."""
    screen = Console(file=io.StringIO(), width=400)
    print_result(result, screen, content=False)
    return {kind: render(kind, result, content=False) for kind in kinds} | {"terminal": screen.file.getvalue()}


def leaks(text):
    """Return each marker in a report, with the words around it."""
    return sorted({text[max(found.start() - 90, 0) : found.end() + 20] for found in MARKER.finditer(text)})
