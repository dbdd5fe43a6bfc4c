"""What a shared report may say. docs/reports.md has the same list for users.

A text is a `Message`: a template of tapdiff's own words, with its values kept apart. A shared report fills the template
in again with only the numbers, the `Name`s and the nested messages, so captured text is left out unless the message's
author marked it as an identifier and it has an identifier's shape.
"""

import re
from dataclasses import replace

from tapdiff.analysis.findings.finding import Evidence, Finding, Hit
from tapdiff.analysis.findings.message import Message, Name, WirePath, as_path, declared
from tapdiff.analysis.findings.result import Cell, Result, Table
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


def for_report(result: Result, *, content: bool) -> Result:
    """Return the result as a report shows it. Each writer starts with this."""
    if content:
        return result
    return replace(
        result,
        scope=shared(result.scope),
        all_findings=list(map(_finding, result.all_findings)),
        measures=[replace(measure, note=shared(measure.note)) for measure in result.measures],
        tables=list(map(_table, result.tables)),
        not_checked=list(map(shared, result.not_checked)),
    )


def _finding(finding: Finding) -> Finding:
    message, hint, ignored_by = map(shared, (finding.message, finding.hint, finding.ignored_by))
    return replace(finding, message=message, hint=hint, ignored_by=ignored_by, hits=list(map(_hit, finding.hits)))


def _hit(hit: Hit) -> Hit:
    return replace(hit, message=shared(hit.message), evidence=tuple(map(_evidence, hit.evidence)), differences=())


def _evidence(evidence: Evidence) -> Evidence:
    # Only a request's unknown fields are parameters, which are worth naming.
    is_named = evidence.place == "request" or starts_with_api_key(evidence.path)
    path = as_path(evidence.path) if is_named else evidence.path
    return replace(evidence, path=shared(path), value=shared(evidence.value))


def _table(table: Table) -> Table:
    return replace(
        table,
        title=shared(table.title),
        columns=tuple(map(shared, table.columns)),
        rows=[tuple(map(_cell, row)) for row in table.rows],
        note=shared(table.note),
        brief=shared(table.brief),
    )


def _cell(cell: Cell) -> Cell:
    return replace(cell, text=shared(cell.text), evidence=tuple(map(_evidence, cell.evidence)))
