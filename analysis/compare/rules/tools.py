"""Changes in the tools that the model is offered."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from tapdiff.analysis.compare.changes import changes_for
from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.rules.parameters import schema_severity
from tapdiff.analysis.compare.rules.registry import PAIR_RULES, of_change
from tapdiff.analysis.compare.turns import offered_tools
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff import Change, ChangeKind, Location, Reason
from tapdiff.analysis.diff.change import path_suffix
from tapdiff.analysis.diff.json_values import parsed
from tapdiff.analysis.diff.schema import optional_properties
from tapdiff.analysis.findings.evidence import in_request, in_response
from tapdiff.analysis.findings.finding import SEVERITIES, Evidence, Hit, Severity, Stage
from tapdiff.analysis.findings.formatting import listed, quoted
from tapdiff.tap.model import Tool
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import Feature
from tapdiff.tap.protocols.registry import request_adapter

RULES = PAIR_RULES.at(Stage.CONTEXT)

_MAX_NAMES = 12  # in one message; enough for all the tools of most agents


def _the_tools(names: Sequence[str]) -> str:
    return f"the tool{'s' * (len(names) > 1)} {listed(names, most=_MAX_NAMES)}"


@RULES.rule(
    "error",
    "app",
    fix="Send it in tools on every call.",
    fixes={"responses": "Send it in tools on every call: previous_response_id does not carry tools over."},
    root_cause=True,
    explains=("citations-lost", "tools-stopped"),
)
def tool_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """A tool that the model was offered before is not offered after.

    Chat's `web_search_options` and `functions` count as tools.
    """
    lost = []
    for change in changes_for("tool-lost", pair, comparison):
        if change.locations[0].path == "web_search_options" and request_adapter(pair.after.call).has(
            Feature.HOSTED_TOOLS
        ):
            message = "Before, web_search_options turned web search on. After, tools has no web_search tool."
            yield Hit(message, of_change(pair, change), "web_search", fix='Add {"type": "web_search"} to tools.')
        else:
            lost.append(change)
    names = [change.name for change in lost]
    if lost and offered_tools(pair.after):
        yield Hit(f"tools no longer has {_the_tools(names)}.", of_change(pair, lost[0]), listed(names))
    elif lost:
        message = f"The call has no tools, where it had {listed(names, most=_MAX_NAMES)}."
        yield Hit(message, of_change(pair, lost[0]), "all")


@RULES.rule(
    "error",
    "app",
    fix="Remove it, or add tools.NAME to `ignore-fields` if the model is meant to have it.",
    root_cause=True,
    explains=("citations-lost",),
)
def tool_added(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The model is offered a tool after that it was not offered before."""
    if changes := changes_for("tool-added", pair, comparison):
        names = [change.name for change in changes]
        yield Hit(f"tools now has {_the_tools(names)}.", of_change(pair, changes[0]), listed(names))


class _Edit(NamedTuple):
    """How a tool's definition changed, in words that fit every tool with the same change."""

    clause: str
    severity: Severity


def _edit(changes: list[Change]) -> tuple[_Edit, Change]:
    """Return the edit that one tool's changes add up to, and the change that shows it best."""
    if lost := [c for c in changes if c.kind is ChangeKind.REMOVED and "properties" in c.keys[-2:] and _is_schema(c)]:
        return _Edit(f"has lost {_paths(lost)}", schema_severity(lost[0])), lost[0]
    worst = min(changes, key=lambda change: SEVERITIES.index(schema_severity(change)))
    if worst.reason is Reason.WRONG_SHAPE:
        return _Edit("is nested in a way that its protocol does not read", "error"), worst
    if worst.reason is Reason.PROPERTY_ORDER:
        return _Edit("has its properties in another order, which the model follows", schema_severity(worst)), worst
    return _Edit(f"differs in {_paths(changes)}", schema_severity(worst)), worst


def _is_schema(change: Change) -> bool:
    return isinstance(change.locations[0].value, dict)


def _paths(changes: list[Change]) -> str:
    return listed(path_suffix(change.keys)[1:] for change in changes)


@RULES.rule("error", "app", fix="Send the same definition.", root_cause=True)
def tool_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """A tool has another name, description, schema or option.

    Chat's nesting, `$ref`, the order of `required`, `title` and `$schema` are no change. It is a warning when only the
    order of the properties changed, and a note when a schema was only rewritten as strict mode demands.
    """
    by_tool: dict[str, list[Change]] = defaultdict(list)
    for change in changes_for("tool-changed", pair, comparison):
        by_tool[change.name].append(change)
    by_edit: dict[_Edit, list[Change]] = defaultdict(list)
    for edit, change in map(_edit, by_tool.values()):
        by_edit[edit].append(change)
    for edit, changes in by_edit.items():
        names = [change.name for change in changes]
        message = f"The definition of {_the_tools(names)} {edit.clause}."
        yield Hit(message, of_change(pair, changes[0]), listed(names), edit.severity)


def _applied_strict(turn: Turn, side: Location) -> tuple[bool | None, Evidence]:
    """Return whether a tool was strict, or None where that was left to a server that does not report it."""
    if side.value is not None:
        return side.value, in_request(turn.call, side.path, wire.to_json(side.value), public=True)
    if not request_adapter(turn.call).has(Feature.STRICT_BY_DEFAULT):
        return False, in_request(turn.call, side.path, "(absent, which means false)", public=True)
    reported = _by_label(turn.response.echo.tools).get(side.tool.label) if turn.response.echo and side.tool else None
    if reported is None or reported.strict is None:
        return None, in_request(turn.call, side.path)
    return reported.strict, in_response(
        turn.final, f"{reported.path}.strict", wire.to_json(reported.strict), public=True
    )


@lru_cache(maxsize=256)
def _by_label(tools: tuple[Tool, ...]) -> dict[str, Tool]:
    return {tool.label: tool for tool in tools}


@lru_cache(maxsize=4096)
def _optional_arguments(tool: Tool | None) -> list[str]:
    return optional_properties(parsed(tool.parameters)) if tool else []


@RULES.rule("error", "app", fix="Set strict explicitly on every function tool.", explains=("tool-arguments-changed",))
def tool_strictness_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """A function tool is strict on one side only.

    An omitted `strict` means false on Chat. On Responses it means strict wherever the schema allows, and the server
    then makes optional arguments required. The response is believed where it reports what was
    applied. Where a tool has no optional argument, turning strict is only a note.
    """
    for change in changes_for("tool-strictness-changed", pair, comparison):
        source, target = change.locations
        (was, before), (now, after) = _applied_strict(pair.before, source), _applied_strict(pair.after, target)
        if was == now:
            continue  # the server applied the same on both sides
        name, optional, title = change.name, _optional_arguments(target.tool), request_adapter(pair.after.call).title
        if was and now is False:
            message = f"The tool {name} is no longer strict, so its arguments may break the schema."
            yield Hit(message, (before, after), "loosened")
        elif was is False and now:
            how = "is now strict" if target.value else f"still omits strict, which {title} applied as true"
            effect = f": its optional {listed(map(quoted, optional))} must now be given" if optional else ""
            yield Hit(f"The tool {name} {how}{effect}.", (before, after), "tightened", None if optional else "note")
        elif was is False and optional:
            effect = f"its optional {listed(map(quoted, optional))} must then be given"
            message = f"The tool {name} still omits strict, which {title} applies as true: {effect}."
            yield Hit(message, (before, after), "tightened")
        else:
            when = "before" if was is None else "after"
            message = f"The tool {name} omits strict {when}, and the response does not say what the server applied."
            yield Hit(message, (before, after), "unknown", "note")
