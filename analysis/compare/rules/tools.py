"""Changes in the tools that the model is offered."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tapdiff.analysis.compare.changes import changes_for
from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.rules.parameters import schema_severity
from tapdiff.analysis.compare.rules.registry import PAIR_RULES, change_hit, inner_paths, of_change, protocol_title
from tapdiff.analysis.compare.turns import offered_tools
from tapdiff.analysis.conversation.caches import capture_cache
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff import Change, ChangeKind, Location, Reason
from tapdiff.analysis.diff.json_values import parsed
from tapdiff.analysis.diff.schema import optional_properties
from tapdiff.analysis.findings.evidence import in_request, in_response
from tapdiff.analysis.findings.finding import SEVERITIES, Evidence, Hit, Severity, Stage
from tapdiff.analysis.findings.formatting import choice_json, listed, names, quoted
from tapdiff.analysis.findings.message import Message, Name
from tapdiff.tap.model import Tool
from tapdiff.tap.protocols.base import Feature
from tapdiff.tap.protocols.registry import request_adapter

RULES = PAIR_RULES.at(Stage.CONTEXT)

_MAX_NAMES = 12  # in one message; enough for all the tools of most agents


def _the_tools(changes: Sequence[Change]) -> Message:
    return Message("the tools {}" if len(changes) > 1 else "the tool {}", _names(changes))


def _names(changes: Sequence[Change]) -> Message:
    return names((change.name for change in changes), most=_MAX_NAMES)


def _cause(changes: Sequence[Change]) -> str:
    return " ".join(sorted(change.name for change in changes))


@RULES.rule(
    "error",
    "app",
    title="A tool is no longer offered",
    fix="Send the tool in tools on every call.",
    fixes={"responses": "Send the tool in tools on every call: previous_response_id does not carry tools over."},
    root_cause=True,
    explains=("citations-lost", "tools-stopped"),
)
def tool_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """A tool that the model was offered in BEFORE is not offered in AFTER.

    Chat's `web_search_options` and `functions` count as tools.
    """
    lost, has_hosted_tools = [], request_adapter(pair.after.call).has(Feature.HOSTED_TOOLS)
    for change in changes_for("tool-lost", pair, comparison):
        if change.locations[0].path == "web_search_options" and has_hosted_tools:
            message = Message("Before, web_search_options turned web search on. After, tools has no web_search tool.")
            fix = Message('Add {{"type": "web_search"}} to tools.')
            yield change_hit(pair, comparison, [change], message, "web_search", fix=fix)
        else:
            lost.append(change)
    if lost and offered_tools(pair.after):
        yield change_hit(pair, comparison, lost, Message("tools no longer has {}.", _the_tools(lost)), _cause(lost))
    elif lost:
        yield change_hit(
            pair, comparison, lost, Message("The call has no tools. Before, it had {}.", _names(lost)), "all"
        )


@RULES.rule(
    "error",
    "app",
    title="A new tool is offered",
    fix="Remove the tool, or accept the change if the model is meant to have it.",
    root_cause=True,
    explains=("citations-lost",),
)
def tool_added(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The model is offered a tool in AFTER that it was not offered in BEFORE."""
    if changes := changes_for("tool-added", pair, comparison):
        yield change_hit(pair, comparison, changes, Message("tools now has {}.", _the_tools(changes)), _cause(changes))


class _Edit(NamedTuple):
    """How a tool's definition changed, in words that fit every tool with the same change."""

    clause: Message
    severity: Severity


def _edit(changes: list[Change]) -> tuple[_Edit, Change]:
    """Return the edit that one tool's changes add up to, and the change that shows it best."""
    if lost := [c for c in changes if c.kind is ChangeKind.REMOVED and "properties" in c.keys[-2:] and _is_schema(c)]:
        return _Edit(Message("has lost {}", inner_paths(lost)), schema_severity(lost[0])), lost[0]
    worst = min(changes, key=lambda change: SEVERITIES.index(schema_severity(change)))
    if worst.reason is Reason.WRONG_SHAPE:
        return _Edit(Message("is nested in a way that its protocol does not read"), "error"), worst
    if worst.reason is Reason.PROPERTY_ORDER:
        clause = Message("has its properties in a different order, and the model writes arguments in that order")
    else:
        clause = Message("differs in {}", inner_paths(changes))
    return _Edit(clause, schema_severity(worst)), worst


def _is_schema(change: Change) -> bool:
    return isinstance(change.locations[0].value, dict)


@RULES.rule(
    "error",
    "app",
    title="A tool's definition changed",
    fix="Restore the definition, or accept the change.",
    root_cause=True,
)
def tool_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """A tool has a different name, description, schema or option.

    These are not changes: Chat's nesting under `function`, an inlined `$ref`, the order of `required`, `title` and
    `$schema`. The finding is a warning if only the order of the properties changed, and a note if a schema was only
    rewritten as strict mode demands.
    """
    by_tool: dict[str, list[Change]] = defaultdict(list)
    for change in changes_for("tool-changed", pair, comparison):
        by_tool[change.name].append(change)
    by_edit: dict[_Edit, list[Change]] = defaultdict(list)
    for edit, change in map(_edit, by_tool.values()):
        by_edit[edit].append(change)
    for edit, shown in by_edit.items():
        changes = [change for one in shown for change in by_tool[one.name]]
        message = Message("The definition of {} {}.", _the_tools(shown), edit.clause)
        evidence = of_change(pair, shown[0])
        yield change_hit(pair, comparison, changes, message, _cause(shown), edit.severity, evidence=evidence)


def _applied_strict(turn: Turn, side: Location) -> tuple[bool | None, Evidence]:
    """Return whether a tool was strict, or None where that was left to a server that does not report it."""
    if side.value is not None:
        return side.value, in_request(turn.call, side.path, choice_json(side.value))
    if not request_adapter(turn.call).has(Feature.STRICT_BY_DEFAULT):
        return False, in_request(turn.call, side.path, Message("(absent, which means false)"))
    reported = _by_label(turn.response.echo.tools).get(side.tool.label) if turn.response.echo and side.tool else None
    if reported is None or reported.strict is None:
        return None, in_request(turn.call, side.path)
    return reported.strict, in_response(turn.final, f"{reported.path}.strict", choice_json(reported.strict))


@capture_cache(maxsize=256)
def _by_label(tools: tuple[Tool, ...]) -> dict[str, Tool]:
    return {tool.label: tool for tool in tools}


@capture_cache(maxsize=4096)
def _optional_arguments(tool: Tool | None) -> list[str]:
    return optional_properties(parsed(tool.parameters)) if tool else []


@RULES.rule(
    "error",
    "app",
    title="A tool's strict mode changed",
    fix="Set strict explicitly on every function tool.",
    explains=("tool-arguments-changed",),
)
def tool_strictness_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """A function tool is strict in only one of the two runs.

    On Chat, an omitted `strict` means false. On Responses it means true wherever the schema allows, and the server
    then makes optional arguments required. If the response reports which value was applied, tapdiff uses that. Turning
    strict on is only a note for a tool that has no optional argument.
    """
    for change in changes_for("tool-strictness-changed", pair, comparison):
        source, target = change.locations
        (was, before), (now, after) = _applied_strict(pair.before, source), _applied_strict(pair.after, target)
        if was == now:
            continue  # the server applied the same on both sides
        name, optional = Name(change.name), listed(map(quoted, _optional_arguments(target.tool)))
        severity: Severity | None = None
        if was and now is False:
            cause = "loosened"
            message = Message("The tool {} is no longer strict, so its arguments may break the schema.", name)
        elif was is False and (now or optional):
            cause, severity = "tightened", None if optional else "note"
            verb = Message("applied" if now else "applies")
            how = Message("omits strict, which {} {} as true", protocol_title(pair.after), verb)
            effect = Message(", so the model must now also give the optional {}", optional) if optional else ""
            message = Message("The tool {} {}{}.", name, Message("is now strict") if target.value else how, effect)
        else:
            cause, severity = "unknown", "note"
            message = Message(
                "The tool {} omits strict in {}, and the response does not say what the server applied.",
                name,
                Message("BEFORE" if was is None else "AFTER"),
            )
        yield change_hit(pair, comparison, [change], message, cause, severity, evidence=(before, after))
