"""The tools that the model was offered."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.json_changes import (
    MISSING,
    Change,
    changes,
    optional_properties,
    plain_schema,
    strict_schema,
)
from tapdiff.analysis.compare.rules.registry import PAIR_RULES, protocol, sent
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.finding import Evidence, Hit, Severity
from tapdiff.analysis.findings.formatting import listed
from tapdiff.tap.model import Tool
from tapdiff.tap.protocols import wire

_FOLLOWS = ("answer-changed-kind", "tool-calls-changed", "citations-lost", "input-tokens-jumped")
_DEFAULTS = {"search_context_size": "medium", "user_location": {"type": "approximate"}, "format": {"type": "text"}}


@lru_cache(maxsize=256)
def _by_name(tools: tuple[Tool, ...]) -> dict[str, Tool]:
    """Web search has preview and dated types. A namespace is only needed where two tools share a name."""
    named: dict[str, Tool] = {}
    for tool in tools:
        name = "web_search" if tool.kind.startswith("web_search") else tool.label
        named[f"{tool.namespace}.{name}" if name in named and tool.namespace else name] = tool
    return named


def _offered(pair: TurnPair, comparison: Comparison) -> tuple[dict[str, Tool], dict[str, Tool]]:
    requests = pair.requests
    if (
        not requests
        or not (requests[0].tools or requests[1].tools)
        or comparison.ignores("tools")
        or not comparison.same_agent(pair)
    ):
        return {}, {}
    return _by_name(requests[0].tools), _by_name(requests[1].tools)


def _kept(pair: TurnPair, comparison: Comparison) -> Iterator[tuple[str, Tool, Tool]]:
    before, after = _offered(pair, comparison)
    return ((name, tool, after[name]) for name, tool in before.items() if name in after)


def _searches_by_itself(turn: Turn, name: str) -> bool:
    """On Chat, OpenAI's search models search with no option given."""
    return name == "web_search" and protocol(turn) == "chat" and "search" in (turn.call.model or "")


def _only_in(tools: dict[str, Tool], others: dict[str, Tool], other_turn: Turn, comparison: Comparison) -> list[str]:
    missing = (name for name in tools if name not in others)
    return [
        name
        for name in missing
        if not comparison.ignores(f"tools.{name}") and not _searches_by_itself(other_turn, name)
    ]


def _named(names: list[str]) -> str:
    return f"the tool{'s' * (len(names) > 1)} {listed(names, most=12)}"


def _field_path(tool: Tool, field: str) -> str:
    return f"{tool.path}.{tool.kind}{field}" if tool.nested else f"{tool.path}{field}"


@PAIR_RULES.rule(
    "error",
    "app",
    fix="Send it in tools on every call: previous_response_id does not carry tools over.",
    explains=(*_FOLLOWS, "tools-stopped"),
)
def tool_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """A tool that the model was offered before is not offered after.

    Chat's `web_search_options` and `functions` count as tools.
    """
    before, after = _offered(pair, comparison)
    lost = _only_in(before, after, pair.after, comparison)

    def evidence(name: str) -> tuple[Evidence, ...]:
        return sent(pair.before, before[name].path, name, public=True), sent(pair.after, "tools")

    if "web_search" in lost and before["web_search"].path == "web_search_options":
        lost.remove("web_search")
        message = "Before, web_search_options turned web search on. After, tools has no web_search tool."
        yield Hit(message, evidence("web_search"), "web_search", fix='Add {"type": "web_search"} to tools.')
    if lost and after:
        yield Hit(f"tools no longer has {_named(lost)}.", evidence(lost[0]), listed(lost))
    elif lost:
        yield Hit(f"The call has no tools, where it had {listed(lost, most=12)}.", evidence(lost[0]), "all")


@PAIR_RULES.rule("warning", "app", fix="Check that the model is meant to have it.", explains=_FOLLOWS)
def tool_added(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The model is offered a tool after that it was not offered before."""
    before, after = _offered(pair, comparison)
    if added := _only_in(after, before, pair.before, comparison):
        evidence = (sent(pair.before, "tools"), sent(pair.after, after[added[0]].path, added[0], public=True))
        yield Hit(f"tools now has {_named(added)}.", evidence, listed(added))


def _definition(tool: Tool) -> dict[str, Any]:
    options = wire.mapping(wire.parse(tool.extra or "{}"))
    definition = {key: value for key, value in options.items() if value is not False and value != _DEFAULTS.get(key)}
    schema = wire.mapping(plain_schema(wire.parse(tool.parameters or "{}")))
    if tool.kind in ("function", "custom"):
        definition |= {"type": tool.kind, "parameters": {"type": "object"} | schema}
    return definition | ({"description": " ".join(tool.description.split())} if tool.description else {})


@lru_cache(maxsize=4096)
def _definition_changes(before: Tool, after: Tool) -> list[Change]:
    return list(changes(_definition(before), _definition(after)))


def _only_made_strict(before: Tool, after: Tool) -> bool:
    was, now = _definition(before), _definition(after)
    return after.strict is True and was | {"parameters": strict_schema(was.get("parameters"))} == now


@PAIR_RULES.rule("warning", "app", fix="Send the same definition.", explains=("tool-arguments-changed",))
def tool_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """A tool has another description, schema or option.

    Chat's nesting, the order of keys and of `required`, `title` and `$schema` are no change. It is an error when
    parameters are gone, and a note when a schema was only rewritten as strict mode demands.
    """
    alike: dict[tuple[str, Severity | None], list[tuple[str, Hit]]] = {}
    for name, before, after in _kept(pair, comparison):
        found = [
            change
            for change in _definition_changes(before, after)
            if comparison.texts.mask(change.shown(0)) != comparison.texts.mask(change.shown(1))
            and not comparison.ignores(f"tools.{name}", f"tools.{name}{change.path}")
        ]
        if not found:
            continue
        gone = [
            c for c in found if c.after is MISSING and "properties" in c.path.split(".")[-2:] and type(c.before) is dict
        ]
        change = (gone or found)[0]
        evidence = tuple(
            sent(turn, _field_path(tool, change.path), change.shown(side))
            for side, (turn, tool) in enumerate(zip(pair.turns, (before, after), strict=True))
        )
        paths = listed(change.path[1:] for change in gone or found)
        severity: Severity | None = "error" if gone else "note" if _only_made_strict(before, after) else None
        alike.setdefault((paths, severity), []).append((name, Hit("", evidence, size=len(found))))
    for (paths, severity), hits in alike.items():
        names = [name for name, _ in hits]
        message = f"The definition of {_named(names)} {'has lost' if severity == 'error' else 'differs in'} {paths}."
        yield replace(hits[0][1], message=message, cause=listed(names), severity=severity)


def _strictness(turn: Turn, name: str, tool: Tool) -> tuple[bool | None, Evidence]:
    """What was applied: None where it was left to a server that does not say."""
    path = _field_path(tool, ".strict")
    if tool.strict is not None:
        return tool.strict, sent(turn, path, wire.to_json(tool.strict), public=True)
    if protocol(turn) == "chat":
        return False, sent(turn, path, "(absent, which means false)", public=True)
    echoed = _by_name(turn.response.echo.tools).get(name) if turn.response.echo else None
    if echoed is None or echoed.strict is None:
        return None, sent(turn, path)
    return echoed.strict, Evidence(
        turn.final, "response", f"{echoed.path}.strict", wire.to_json(echoed.strict), public=True
    )


@lru_cache(maxsize=4096)
def _optional(tool: Tool) -> list[str]:
    return list(dict.fromkeys(optional_properties(wire.parse(tool.parameters or "{}"))))


@PAIR_RULES.rule(
    "warning", "app", fix="Set strict outright on every function tool.", explains=("tool-arguments-changed",)
)
def tool_strictness_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """A function tool is strict on one side only.

    An omitted `strict` means false on Chat. On Responses it means strict wherever the schema allows, and the server
    then makes optional arguments required. Where a tool has no optional argument, turning strict is only a note.
    """
    for name, before, after in _kept(pair, comparison):
        if after.kind != "function" or (before.strict is not None and before.strict == after.strict):
            continue
        (was, one), (now, another) = _strictness(pair.before, name, before), _strictness(pair.after, name, after)
        if was is None or was == now or comparison.ignores("strict", f"tools.{name}", f"tools.{name}.strict"):
            continue
        evidence, optional = (one, another), _optional(after)
        if was and now is False:
            yield Hit(
                f"The tool {name} is no longer strict, so its arguments may break the schema.", evidence, "loosened"
            )
        elif not was and now:
            how = "still omits strict, which Responses applied as true" if after.strict is None else "is now strict"
            effect = f": its optional {listed(optional)} must now be given" if optional else ""
            yield Hit(f"The tool {name} {how}{effect}.", evidence, "tightened", None if optional else "note")
        elif not was and optional and pair.after.succeeded:
            message = f"The tool {name} still omits strict, which Responses may apply as true. The answer does not say."
            yield Hit(message, evidence, "unknown", "note")
