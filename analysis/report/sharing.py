"""What a shared report may say. docs/reports.md has the same list for users.

A text is a `Message`: a template of tapdiff's own words, with its values kept apart. A shared report fills the template
in again with only the numbers, the `Name`s and the nested messages, so captured text is left out unless the message's
author marked it as an identifier and it has an identifier's shape.
"""

import re
from dataclasses import replace
from functools import cached_property
from typing import Any

from tapdiff.analysis.findings.finding import Evidence, Finding, Hit
from tapdiff.analysis.findings.message import Message, Name, WirePath, declared
from tapdiff.analysis.findings.result import Cell, Result, Table
from tapdiff.analysis.report.allow_list import AllowList
from tapdiff.analysis.report.shared_paths import looks_like_path, shared_path, starts_with_api_key
from tapdiff.tap.protocols.fields import is_identifier

LEFT_OUT = Message("(left out)")
_MARKER = re.compile(r"\[DONE\]|\[TOOL_CALLS\]|<[/|]?[a-z_]{1,30}\|?>")  # a stream's end, or a model's control token


def shared(text: str) -> Message:
    """Return a text as a shared report shows it. Sharing the result again changes nothing."""
    if isinstance(text, Message):
        named = {key: _shared_value(value) for key, value in text.named.items()}
        return Message(text.template, *map(_shared_value, text.values), **named)
    if not text:
        return Message()
    shown = _shared_name(text) if isinstance(text, Name) else ""
    return declared(shown) if shown else LEFT_OUT


def _shared_value(value: object) -> object:
    if isinstance(value, str):
        return shared(value)
    return value if value is None or isinstance(value, int | float) else LEFT_OUT


def _shared_name(name: Name) -> str:
    if _MARKER.fullmatch(name):
        return name
    if isinstance(name, WirePath) or looks_like_path(name):
        return shared_path(name)
    return name if is_identifier(name) else ""


def shared_test(test: str) -> str:
    """Return a test's name. Its parameters may be a prompt, so they are shown only if they are an identifier."""
    name, bracket, parameters = test.partition("[")
    return test if not bracket or is_identifier(parameters.removesuffix("]")) else f"{name}[…]"


class SharedText:
    """Takes the captured text out of whatever a report says about one result."""

    def __init__(self, result: Result) -> None:
        self._result = result

    @cached_property
    def _allow_list(self) -> AllowList:
        return AllowList(self._result)

    def text(self, text: str) -> str:
        return shared(text) if isinstance(text, Message | Name) or not text else self._allow_list.text(text)

    def result(self, result: Result) -> Result:
        """Return a copy that any writer can show as it is."""
        return replace(
            result,
            scope=self.text(result.scope),
            all_findings=list(map(self._finding, result.all_findings)),
            measures=[replace(measure, note=self.text(measure.note)) for measure in result.measures],
            tables=list(map(self._table, result.tables)),
            not_checked=list(map(self.text, result.not_checked)),
        )

    def data(self, value: Any) -> Any:
        """Return a copy of JSON-like data of our own making, in which each string value has passed `text`."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {key: self.data(member) for key, member in value.items()}
        return list(map(self.data, value)) if isinstance(value, list | tuple) else value

    def _finding(self, finding: Finding) -> Finding:
        hits = list(map(self._hit, finding.hits))
        message, hint, ignored_by = map(self.text, (finding.message, finding.hint, finding.ignored_by))
        return replace(finding, message=message, hint=hint, ignored_by=ignored_by, hits=hits)

    def _hit(self, hit: Hit) -> Hit:
        return replace(
            hit, message=self.text(hit.message), evidence=tuple(map(self._evidence, hit.evidence)), differences=()
        )

    def _evidence(self, evidence: Evidence) -> Evidence:
        value, path = evidence.value, evidence.path
        if isinstance(value, Message | Name) or evidence.public or self._allow_list.is_identifier(value):
            value = self.text(value)
        else:
            value = LEFT_OUT
        if not isinstance(path, Message | Name) and (evidence.place == "request" or starts_with_api_key(path)):
            path = WirePath(path)  # only a request's unknown fields are parameters, which are worth naming
        return replace(evidence, path=shared(path), value=value)

    def _table(self, table: Table) -> Table:
        return replace(
            table,
            title=self.text(table.title),
            columns=tuple(map(self.text, table.columns)),
            rows=[tuple(map(self._cell, row)) for row in table.rows],
            note=self.text(table.note),
            brief=self.text(table.brief),
        )

    def _cell(self, cell: Cell) -> Cell:
        return replace(cell, text=self.text(cell.text), evidence=tuple(map(self._evidence, cell.evidence)))


def for_report(result: Result, *, content: bool) -> Result:
    """Return the result as a report shows it. Each writer starts with this."""
    return result if content else SharedText(result).result(result)
