"""What a shared report keeps of a text that is not yet a `Message`.

It keeps only numbers, the identifiers that `_identifiers` lists, and the words of tapdiff's own string literals. It
leaves out a string in double quotes, and the end of a path below a field whose keys a user or a model chooses.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from tapdiff.analysis.findings.result import Result
from tapdiff.analysis.findings.ruleset import REGISTERED
from tapdiff.tap import protocols
from tapdiff.tap.model import Call, Item, Request, Setting, Tool
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fields import field_of, is_identifier, is_sensitive
from tapdiff.tap.protocols.registry import adapters
from tapdiff.tap.protocols.routes import address

LEFT_OUT = "(left out)"
_CUT = "…"  # ends a path whose rest is left out
_REMOVED = "\ufffc"  # stands for prose until its term is cut, as at any unknown character

# Besides the sensitive settings, the fields whose keys are not the API's: arguments, schemas and an MCP tool's headers.
_FREE_FORM = ("arguments", "args", "properties", "patternProperties", "defs", "definitions", "headers")

_QUOTED = r'"(?:[^"\\\n]|\\.)*+"?'
# What stands between spaces: a word, a path, a URL or compact JSON.
_TERM = re.compile(rf'(?:{_QUOTED}|[^\s"])++')
_PIECE = re.compile(rf"{_QUOTED}|\w+|[^\x00-\x7f]")
_WORD = re.compile(r"\w+")
_OPENING, _CLOSING = "(`'", ".,;:!?)`'"
# Docstrings and comments are matched only to be skipped.
_SOURCE_TEXT = re.compile(
    r'''
      """ (?s:.*?) """ | \#.*
    | " (?P<double> (?:[^"\\\n]|\\.)*+ ) "
    | ' (?P<single> (?:[^'\\\n]|\\.)*+ ) '
    ''',
    re.VERBOSE,
)
_SEVERAL_LEFT_OUT = re.compile(rf"{re.escape(LEFT_OUT)}(?: +{re.escape(LEFT_OUT)})+")


class AllowList:
    """Takes the captured text out of a finished string."""

    def __init__(self, result: Result) -> None:
        calls = [call for side in result.sides for call in side.capture.calls]
        names = {name.lower() for name in set(_identifiers(calls)) if name}
        self._identifiers = set(filter(is_identifier, names))
        models = {model for call in calls if (model := call.model) and is_identifier(model)}  # also inside a URL's path
        literals = _own_literals()
        self._words = _vocabulary([*literals, *REGISTERED, *models, *(side.capture.name for side in result.sides)])
        prose = _word_pairs(name for name in names if len(name.split()) > 1)
        self._prose = prose and prose - _word_pairs(literals)  # an error code "Not Found" must not cut our sentence
        self.text = cache(self._text)

    def is_identifier(self, text: str) -> bool:
        return text.lower() in self._identifiers

    def _text(self, text: str) -> str:
        text = self._without_prose(text) if self._prose else text
        return _SEVERAL_LEFT_OUT.sub(LEFT_OUT, _TERM.sub(lambda found: self._term(found[0]), text))

    def _without_prose(self, text: str) -> str:
        """Remove a sentence that came in an identifier's place. Pairs of words find it even where it was cut short."""
        kept, end = [], 0
        for first, second in pairwise(_WORD.finditer(text)):
            if (first[0].lower(), second[0].lower()) in self._prose:
                if first.start() >= end:
                    kept += [text[end : first.start()], _REMOVED]
                end = second.end()
        return "".join([*kept, text[end:]])

    def _term(self, term: str) -> str:
        """Return a term up to its first part that may not be shown."""
        bare = term.rstrip(_CLOSING)
        name = bare.lstrip(_OPENING).lower()
        if name in self._words or name in self._identifiers:
            return term
        free_form = _free_form_pattern().search(bare)
        end = free_form.end() if free_form else len(bare)
        end = next((piece.start() for piece in _PIECE.finditer(bare, 0, end) if not self._is_known(piece[0])), end)
        if end == len(bare):
            return term
        opening = bare.removesuffix(bare.lstrip(_OPENING))
        return (bare[:end] + _CUT if _WORD.search(bare, 0, end) else opening + LEFT_OUT) + term[len(bare) :]

    def _is_known(self, piece: str) -> bool:
        piece = piece.lower()
        is_own = piece in self._words or piece.removesuffix("s") in self._words
        return is_own or piece.isdecimal() or piece.strip('"') in self._identifiers


def _identifiers(calls: Iterable[Call]) -> Iterator[str | None]:
    """Yield the captured values that a finding is useless without. Only those of an identifier's shape are shown."""
    items: set[Item] = set()  # agents send the same ones again on every turn
    tools: set[Tool] = set()
    settings: set[Setting] = set()
    for call in calls:
        response = call.response
        yield from (call.method, address(call.url).origin.rpartition("/")[2], call.request_id, call.resource_id)
        yield from (response.id, response.model, response.wire_finish, response.incomplete_reason)
        if response.usage and response.usage.extra:
            yield from _field_names(wire.parse(response.usage.extra))
        if error := response.error:
            yield from (error.code, error.type, _steps(error.param or "")[0])
        for step in call.stream.steps if call.stream else ():
            yield from (step.type, step.event_name, step.item_type, step.status)
            yield from (step.response_id, step.item_id, step.call_id)
        items.update(response.items)
        for request in (call.request or Request(), response.echo or Request()):
            items.update(request.items)
            tools.update(request.tools)
            settings.update(request.settings)
    for item in items:
        yield from (item.wire_type, item.role, item.status, item.phase, item.id, item.call_id, item.namespace)
        yield None if item.kind == "message" else item.name  # a message's name is its author's
        for part in item.parts:
            yield from (part.wire_type, part.media_type, part.detail, *_steps(part.path))
    for tool in tools:
        yield from (tool.kind, tool.name, tool.namespace, *_steps(tool.path))
    for setting in settings:
        yield from _setting_identifiers(setting)
    for adapter in adapters():
        yield from _strings([field.default for field in adapter.wire_fields])


def _setting_identifiers(setting: Setting) -> Iterator[str]:
    if not is_identifier(setting.path):
        yield setting.path  # to be recognised as prose
    elif not _free_form_pattern().search(setting.path):
        yield from (setting.path, *_steps(setting.path))
    meaning = setting.meaning
    if not is_sensitive(setting):
        yield from _strings([setting.value, meaning])
    elif (field := field_of(setting)) and not field.sensitive:  # such as an output format, less its schema
        yield from filter(None, map(wire.text, [meaning, *map(wire.mapping(meaning).get, ("type", "name"))]))


def _steps(path: str) -> list[str]:
    return re.split(r"[.\[\]]", path)


def _field_names(value: Any) -> Iterator[str]:
    """Yield the keys of a JSON value, at any depth. Each may be a path."""
    if isinstance(value, dict):
        yield from (step for key in value for step in _steps(key))
        value = list(value.values())
    for member in value if isinstance(value, list) else ():
        yield from _field_names(member)


def _strings(value: Any) -> Iterator[str]:
    """Yield the keys and strings of a JSON value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for member in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _strings(member)


def _word_pairs(texts: Iterable[str]) -> set[tuple[str, str]]:
    return {pair for text in texts for pair in pairwise(_WORD.findall(text.lower()))}


@cache
def _free_form_pattern() -> re.Pattern[str]:
    """Return a pattern that ends where the keys in a path stop being the API's own."""
    sensitive = {path for adapter in adapters() for path, field in adapter.fields_by_path.items() if field.sensitive}
    fields = "|".join(map(re.escape, [*_FREE_FORM, *sensitive]))
    return re.compile(
        rf"""
          (?: \b(?:{fields}) | \$ ) (?:\[\d*\])* \.  # $ is the root of a model's JSON
        | \.input\.                                # a tool call's input, unlike a request's
        | [A-Za-z_\]] \. (?=\W*\d)                 # no API has a number for a key
        """,
        re.VERBOSE,
    )


@cache
def _literals(file: str) -> list[str]:
    """Return the string literals of a source file. Parsing it would be much slower."""
    found = _SOURCE_TEXT.finditer(Path(file).read_text(encoding="utf-8"))
    return [literal for one in found if (literal := one["double"] or one["single"])]


def _own_literals() -> set[str]:
    """Return the string literals of the loaded modules and the protocols, which hold all of our own wording."""
    files = [module.__file__ for name, module in list(sys.modules.items()) if name.startswith("tapdiff.")]
    # A capture that was read earlier holds a reader's field names without loading that reader.
    files += [str(file) for folder in protocols.__path__ for file in Path(folder).rglob("*.py")]
    return {literal for file in files if file for literal in _literals(file)}


def _vocabulary(texts: Iterable[str]) -> frozenset[str]:
    """Return the texts' terms, the pieces of those, and their plain words, all in lower case."""
    text = "\n".join(texts).lower()
    terms = {term.lstrip(_OPENING).rstrip(_CLOSING) for term in set(_TERM.findall(text))}
    return frozenset([*terms, *_PIECE.findall("\n".join(terms)), *re.findall(r"[^\W_]+", "\n".join(terms))])
