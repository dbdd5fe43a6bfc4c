"""Grades for what a gateway did to tool definitions and schemas."""

from collections.abc import Iterator
from functools import lru_cache

from tapdiff.analysis.diff import Change, ChangeKind, Diff, Reason, Row, Same
from tapdiff.analysis.diff.json_values import parsed
from tapdiff.analysis.diff.paths import without_positions
from tapdiff.analysis.findings.formatting import joined
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.analysis.findings.terms import title_of
from tapdiff.analysis.gateway.grading.graded import (
    TRANSLATED,
    Aspect,
    Direction,
    Grade,
    Graded,
    Protocols,
    Treatment,
    arrived,
    graded,
)
from tapdiff.analysis.gateway.grading.items import CACHE_CONTROL
from tapdiff.tap.model import Request, Tool
from tapdiff.tap.protocols.base import Adapter, Feature
from tapdiff.tap.protocols.strict_mode import fits_strict_mode


def grade_tools(direction: Direction, tools: Diff[Tool]) -> Iterator[Graded]:
    protocols = direction.protocols
    echoed = {tool.label for tool in (direction.source.response.echo or Request()).tools}
    not_strict = {tool.name for tool in (direction.target.response.echo or Request()).tools if tool.strict is False}
    for row in tools.rows:
        if row.sources and row.targets:
            yield from _grade_kept_tool(row, protocols, row.targets[0].name in not_strict)
        elif row.sources:
            grade = Grade("error", treatment=Treatment.ECHOED if row.sources[0].label in echoed else None)
            yield graded(Aspect.TOOL, row.changes[0], grade, protocols, field=_field(row.sources[0]))
        else:
            yield graded(Aspect.TOOL, row.changes[0], Grade("warning"), protocols, field=_field(row.targets[0]))


def _field(tool: Tool) -> str:
    return Message("{} ({})", WirePath(without_positions(tool.path)), Name(tool.kind))


@lru_cache(maxsize=1 << 12)
def _grade_kept_tool(row: Row[Tool], protocols: Protocols, applied_as_not_strict: bool) -> tuple[Graded, ...]:
    (sent,), (forwarded,) = row.sources, row.targets
    if whole := next((change for change in row.changes if change.keys in ((), ("type",))), None):
        remark = Message("It went upstream in a shape that {} does not read.", protocols.target_title)
        grade = Grade("error", remark) if whole.reason is Reason.WRONG_SHAPE else Grade("warning")
        return (graded(Aspect.TOOL, whole, grade, protocols, field=_field(sent)),)
    found = [arrived(Aspect.TOOL, _field(sent), _field(forwarded), reshaped=protocols.differ or bool(row.equivalences))]
    for change in row.changes:
        # The upstream's echo says what it made of an omitted `strict`.
        stayed_off = protocols.differ and applied_as_not_strict and not sent.strict and forwarded.strict is None
        grade = TRANSLATED if change.keys == ("strict",) and stayed_off else _grade(change, sent, protocols)
        found.append(graded(Aspect.TOOL, change, grade, protocols))
    for change in row.equivalences:
        is_added = change.kind is ChangeKind.ADDED  # it may still be what the upstream rejects
        if change.reason in (Same.DEFAULT, Same.EMPTY, Same.NAMESPACE):
            grade = Grade(treatment=None if is_added else Treatment.TRANSLATED)
            found.append(graded(Aspect.TOOL, change, grade, protocols))
    if sent.strict is not None and sent.strict == forwarded.strict:
        paths = [without_positions(f"{tool.fields_path}.strict") for tool in (sent, forwarded)]
        found.append(arrived(Aspect.TOOL, *paths))
    return tuple(found)


def _grade(change: Change, sent: Tool, protocols: Protocols) -> Grade:
    key = change.keys[0]
    if key == "parameters":
        return grade_schema_change(change)
    if key == "strict":
        return _strictness(change, sent, protocols)
    if key == "name":
        flattened = sent.namespace and not protocols.target.has(Feature.NAMESPACES)
        return TRANSLATED if flattened else Grade("note")
    if key == CACHE_CONTROL and protocols.differ and key not in protocols.target.fields:
        return Grade("note", no_form=True)
    was_set = change.source is not None and change.source.value not in (None, False)
    return Grade("error" if was_set and (key == "description" or not protocols.differ) else "warning")


def grade_schema_change(change: Change) -> Grade:
    """Return an error where a schema allows other values, and a warning where it only guides the model otherwise."""
    if change.reason is Reason.PROPERTY_ORDER:
        return Grade("warning", Message("Its properties were reordered, and the model writes them in the new order."))
    is_guidance = change.reason is Reason.SCHEMA_ANNOTATION or change.keys[-1] == "additionalProperties"
    return Grade("warning" if is_guidance else "error")


def _strictness(change: Change, sent: Tool, protocols: Protocols) -> Grade:
    if change.reason is not Reason.DEFAULT_DIFFERS:
        return Grade("error" if sent.strict else "warning")
    both_omit = all(location.value is None for location in change.locations)
    # Strict mode then binds the model to no more than the schema says.
    harmless = (
        both_omit and protocols.target.has(Feature.STRICT_BY_DEFAULT) and fits_strict_mode(parsed(sent.parameters))
    )
    defaults = joined(", and ", dict.fromkeys(map(_omitted_strict, protocols)))
    return Grade("note" if harmless else "warning", Message("An omitted strict means {}.", defaults))


def _omitted_strict(protocol: Adapter) -> Message:
    if protocol.has(Feature.STRICT_BY_DEFAULT):
        return Message("true on {} if the schema allows it", title_of(protocol))
    return Message("false on {}", title_of(protocol))
