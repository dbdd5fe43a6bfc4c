"""The tool definitions of two requests."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from tapdiff.analysis.conversation.caches import capture_cache
from tapdiff.analysis.diff.change import Change, ChangeKind, Diff, Location, Reason, Row, Topic
from tapdiff.analysis.diff.equivalence import DEFAULT, Equivalence, Same
from tapdiff.analysis.diff.json_values import JsonDifference, is_empty, parsed, struct_fields, walk_json
from tapdiff.analysis.diff.schema import diff_schemas, made_strict
from tapdiff.tap.model import CLIENT_TOOLS, Protocol, Tool
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import Adapter, Feature
from tapdiff.tap.protocols.registry import adapter
from tapdiff.tap.protocols.strict_mode import fits_strict_mode
from tapdiff.tap.redact.values import MARK

_WEB_SEARCH = "web_search"  # it has preview and dated types, and a form even where there are no hosted tools
_SECRETS = ("authorization", "headers")
# What omitting an option means. Any other switch is off.
_OPTION_DEFAULTS = {
    "search_context_size": "medium",
    "user_location": {"type": "approximate"},
    "external_web_access": True,
    "format": {"type": "text"},
}
# Fields of `Tool` that are compared in a way of their own, or only say where and how it is written.
_HANDLED = ("kind", "parameters", "strict", "path", "nested", "in_history", "verbatim", "wire_keys")


def diff_tools(
    source: tuple[Tool, ...],
    target: tuple[Tool, ...],
    protocols: tuple[Protocol, Protocol],
    equivalence: Equivalence = DEFAULT,
) -> Diff[Tool]:
    """Return a row for each tool. Tools are matched by name or else by definition, and their order does not count."""
    return _diff(source, target, adapter(protocols[0]), adapter(protocols[1]), equivalence)


def renamed_tools(tools: Diff[Tool]) -> dict[str, str]:
    """Return the target's name for each of the source's tools that has another one there."""
    pairs = [(one.name, another.name) for row in tools.rows for one in row.sources for another in row.targets]
    return {before: after for before, after in pairs if before and after and before != after}


@capture_cache(maxsize=256)
def _diff(
    sources: tuple[Tool, ...], targets: tuple[Tool, ...], source: Adapter, target: Adapter, equivalence: Equivalence
) -> Diff[Tool]:
    matched = _match(sources, targets)
    rows = [
        _compared(tool, matched[tool], source, target, equivalence)
        if tool in matched
        else _removed(tool, source, target)
        for tool in sources
    ]
    taken = set(matched.values())
    for tool in targets:
        if tool not in taken:
            rows.append(Row((), (tool,), (Change(Topic.TOOL, ChangeKind.ADDED, None, _whole(tool), name=_name(tool)),)))
    return Diff(tuple(rows))


def _family(tool: Tool) -> str:
    return _WEB_SEARCH if tool.kind.startswith(_WEB_SEARCH) else tool.kind


def _name(tool: Tool) -> str:
    return tool.name or _family(tool)


def _flat_name(tool: Tool) -> str:
    """Return the name with its namespace, less whatever a gateway joined the two with."""
    return "".join(filter(str.isalnum, (tool.namespace or "") + tool.label))


_MATCH_KEYS: tuple[Callable[[Tool], Hashable], ...] = (
    lambda tool: (tool.namespace, _name(tool)),
    _flat_name,
    _name,
    lambda tool: (tool.description, tool.parameters) if tool.description else tool,
)


def _match(sources: tuple[Tool, ...], targets: tuple[Tool, ...]) -> dict[Tool, Tool]:
    matched: dict[Tool, Tool] = {}
    unmatched = dict.fromkeys(targets)
    for key in _MATCH_KEYS:
        candidates: dict[Hashable, deque[Tool]] = defaultdict(deque)
        for tool in unmatched:
            candidates[key(tool)].append(tool)
        for tool in sources:
            if tool not in matched and (found := candidates.get(key(tool))):
                matched[tool] = found.popleft()
                del unmatched[matched[tool]]
    return matched


def _whole(tool: Tool) -> Location:
    return Location(tool.path, tool.label, tool=tool)


def _body(tool: Tool) -> Location:
    return Location(tool.fields_path, tool=tool)


def _removed(tool: Tool, source: Adapter, target: Adapter) -> Row[Tool]:
    has_form = source is target or target.has(Feature.HOSTED_TOOLS) or _family(tool) in (*CLIENT_TOOLS, _WEB_SEARCH)
    reason = None if has_form else Reason.NO_FORM
    return Row((tool,), (), (Change(Topic.TOOL, ChangeKind.REMOVED, _whole(tool), None, reason, _name(tool)),))


@capture_cache(maxsize=1 << 12)
def _compared(one: Tool, another: Tool, source: Adapter, target: Adapter, equivalence: Equivalence) -> Row[Tool]:
    return Row.of([one], [another], _changes(one, another, source, target, equivalence))


def _changes(one: Tool, another: Tool, source: Adapter, target: Adapter, equivalence: Equivalence) -> Iterator[Change]:
    name = _name(one)
    kinds = Location(one.path, one.kind, tool=one), Location(another.path, another.kind, tool=another)
    if one.kind != another.kind:
        same = Same.SPELLING if _family(one) == _family(another) else None
        yield Change(Topic.TOOL, ChangeKind.CHANGED, *kinds, same, name, ("type",))
        if not same:
            return  # the rest follows from it
    if _in_shape(one, source) and not _in_shape(another, target):
        yield Change(Topic.TOOL, ChangeKind.CHANGED, *kinds, Reason.WRONG_SHAPE, name)
        return
    for found in walk_json(struct_fields(one, _HANDLED), struct_fields(another, _HANDLED), equivalence):
        yield found.change(Topic.TOOL, name, _body(one), _body(another), reason=_equivalent(found, one, another))
    for found in _parameters(one, another, equivalence):
        yield found.under("parameters").change(Topic.TOOL, name, _body(one), _body(another))
    yield from _strictness(one, another, source, target)


def _in_shape(tool: Tool, protocol: Adapter) -> bool:
    """Return whether a tool is nested as its protocol demands. Older request fields for tools have their own shape."""
    has_two_shapes = tool.kind in CLIENT_TOOLS and (tool.in_history or tool.path.startswith(protocol.paths.tools))
    return not has_two_shapes or tool.nested == protocol.has(Feature.NESTED_VARIANTS)


def _equivalent(found: JsonDifference, one: Tool, another: Tool) -> Same | None:
    key, before, after = str(found.keys[0]), found.source, found.target
    one_namespace = bool(one.namespace) != bool(another.namespace)
    if one_namespace and (key == "namespace" or (key == "name" and _flat_name(one) == _flat_name(another))):
        return Same.NAMESPACE
    if key == "description" and type(before) is type(after) is str and before.split() == after.split():
        return Same.WHITE_SPACE
    has_digests = all(str(value).startswith(f"{MARK}_") for value in (before, after))  # headers that are no credentials
    if key in _SECRETS and not has_digests and (len(found.keys) > 1 or (before and after)):
        return Same.SECRET
    if before is not None and after is not None:
        return None
    stated = after if before is None else before
    if is_empty(stated):
        return Same.EMPTY
    default = _OPTION_DEFAULTS.get(str(found.keys[-1]), False)
    return Same.DEFAULT if type(stated) is type(default) and stated == default else None


def _parameters(one: Tool, another: Tool, equivalence: Equivalence) -> list[JsonDifference]:
    if one.parameters == another.parameters:
        return []
    before, after = parsed(one.parameters), parsed(another.parameters)
    if None in (before, after):
        takes_none = not wire.mapping(before or after).get("properties")
        return [JsonDifference((), before, after, Same.EMPTY if takes_none else None)]
    found = diff_schemas(_as_object(before), _as_object(after), equivalence)
    if another.strict and _differ(found) and not _differ(diff_schemas(made_strict(before), after, equivalence)):
        return [difference._replace(reason=difference.reason or Reason.MADE_STRICT) for difference in found]
    return found or [JsonDifference((), before, after, Same.SCHEMA_SPELLING)]


def _as_object(schema: Any) -> Any:
    """Return a schema with its type stated. A function's arguments are always an object."""
    return {"type": "object"} | schema if type(schema) is dict else schema


def _differ(found: list[JsonDifference]) -> bool:
    return any(not isinstance(difference.reason, Same) for difference in found)


def _strictness(one: Tool, another: Tool, source: Adapter, target: Adapter) -> Iterator[Change]:
    before, after = _applied_strict(one, source), _applied_strict(another, target)
    reason: Reason | Same | None
    if before == after or (before is None and after is fits_strict_mode(parsed(one.parameters))):
        if one.strict == another.strict:
            return
        reason = Same.DEFAULT
    else:
        reason = Reason.DEFAULT_DIFFERS if None in (before, after) else None
    kind = ChangeKind.REMOVED if one.strict is not None and another.strict is None else ChangeKind.CHANGED
    locations = [Location(f"{tool.fields_path}.strict", tool.strict, tool=tool) for tool in (one, another)]
    yield Change(Topic.TOOL, kind, locations[0], locations[1], reason, _name(one), ("strict",))


def _applied_strict(tool: Tool, protocol: Adapter) -> bool | None:
    """Return whether a tool is strict, or None where the server decides that by the schema."""
    server_decides = tool.kind == "function" and protocol.has(Feature.STRICT_BY_DEFAULT)
    return tool.strict if server_decides else bool(tool.strict)
