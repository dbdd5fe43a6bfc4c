"""The settings of two requests, known and unknown, compared by meaning down to nested values."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from tapdiff.analysis.conversation.caches import capture_cache
from tapdiff.analysis.diff.change import Change, ChangeKind, Diff, Location, Reason, Row, Topic
from tapdiff.analysis.diff.equivalence import DEFAULT, Equivalence, Same
from tapdiff.analysis.diff.json_values import JsonDifference, is_empty, value_at, walk_json
from tapdiff.analysis.diff.schema import diff_schemas
from tapdiff.tap.model import Protocol, Request, Setting
from tapdiff.tap.model_names import same_model
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import Adapter, Feature
from tapdiff.tap.protocols.fields import INCLUDE_USAGE, field_named, field_of
from tapdiff.tap.protocols.registry import adapter
from tapdiff.tap.protocols.thinking import thinking_of

_ABOUT_TOOLS = ("tool_choice", "parallel_tool_calls")
_WITH_VARIANTS = ("output_format", "tool_choice")
_VARIANTS_WITH_FIELDS = ("json_schema", "function", "custom", "allowed_tools")
# OpenAI deprecated `user` in favour of two fields.
_SECOND_NAMES = {
    "user": ("safety_identifier", "prompt_cache_key"),
    "safety_identifier": ("user",),
    "prompt_cache_key": ("user",),
}


@dataclass(frozen=True, slots=True)
class _RequestSettings:
    settings: tuple[Setting, ...]
    tools: frozenset[str]  # the labels of those on offer
    namespaces: frozenset[str | None]
    protocol: Adapter


def diff_settings(
    source: Request, target: Request, protocols: tuple[Protocol, Protocol], equivalence: Equivalence = DEFAULT
) -> Diff[Setting]:
    """Return a row for each setting. A row with neither side is for an omission that means two different things."""
    return _diff(_settings_of(source, protocols[0]), _settings_of(target, protocols[1]), equivalence)


def _settings_of(request: Request, protocol: Protocol) -> _RequestSettings:
    labels = frozenset([tool.label for tool in request.tools])
    namespaces = frozenset([tool.namespace for tool in request.tools])
    return _RequestSettings((*request.settings, *_unread(request)), labels, namespaces, adapter(protocol))


def _unread(request: Request) -> Iterator[Setting]:
    """Yield as settings what is neither an item nor a tool. A namespace's own fields are named tools.NAMESPACE.KEY."""
    for path, value in wire.fields_of(request.extra).items():
        holder, _, key = path.rpartition(".")
        namespace = next((tool.namespace for tool in request.tools if tool.path.startswith(f"{holder}.")), None)
        yield Setting(namespace and f"tools.{namespace}.{key}", path, wire.to_json(value))


def canonical_setting(setting: Setting, protocol: Protocol) -> Any:
    """Return a setting's value in one form for every protocol, or None if it says no more than omitting it."""
    value = setting.meaning
    return None if is_empty(value) or value == adapter(protocol).default_of(_name(setting)) else value


@capture_cache(maxsize=1024)
def _diff(source: _RequestSettings, target: _RequestSettings, equivalence: Equivalence) -> Diff[Setting]:
    rows: list[Row[Setting]] = []
    unmatched = dict.fromkeys(target.settings)
    for setting in source.settings:
        if counterpart := _counterpart(setting, source, target):
            unmatched.pop(counterpart, None)
            rows.append(Row.of([setting], [counterpart], _compare(setting, counterpart, source, target, equivalence)))
        else:
            rows.append(Row.of([setting], [], [_one_sided(ChangeKind.REMOVED, setting, source, target)]))
    rows += [Row.of([], [setting], [_one_sided(ChangeKind.ADDED, setting, target, source)]) for setting in unmatched]
    rows += [Row((), (), (change,)) for change in _other_defaults(source, target)]
    return Diff(tuple(rows))


def _name(setting: Setting) -> str:
    field = field_of(setting)
    return field.name if field else setting.name or setting.path


def _counterpart(setting: Setting, source: _RequestSettings, target: _RequestSettings) -> Setting | None:
    """Return the target's setting for the same field. Of several, such as both output limits, the closest."""
    name = _name(setting)
    found = [other for other in target.settings if _name(other) == name]
    if not found:
        taken = set(map(_name, source.settings))
        return next((other for other in _second_names(setting, target) if other.name not in taken), None)

    def closeness(other: Setting) -> tuple[bool, ...]:
        return (other.name, other.path) == (setting.name, setting.path), bool(other.name), other.json == setting.json

    return max(found, key=closeness)


def _second_names(setting: Setting, side: _RequestSettings) -> list[Setting]:
    names = (_name(setting), *_SECOND_NAMES.get(_name(setting), ()))
    return [other for other in side.settings if other.name in names and other.json == setting.json]


def _one_sided(kind: ChangeKind, setting: Setting, side: _RequestSettings, other: _RequestSettings) -> Change:
    """Return the change for a setting that `side` has and `other` lacks."""
    name, translated = _name(setting), side.protocol is not other.protocol
    path = other.protocol.path_of(name) if translated else setting.path
    present, absent = Location(setting.path, setting.meaning, setting), Location(path) if path else None
    reason: Reason | Same | None = _needless(setting, side, other)
    if kind is ChangeKind.ADDED:
        return Change(Topic.SETTING, kind, absent, present, reason, name)
    if reason is None and path is None and field_of(setting):
        reason = Reason.NO_FORM
    return Change(Topic.SETTING, kind, present, absent, reason, name)


def _needless(setting: Setting, side: _RequestSettings, other: _RequestSettings) -> Same | None:
    """Return why it makes no difference that `other` lacks a setting, if it makes none."""
    name, value = _name(setting), setting.meaning
    default = (other.protocol if name in other.protocol.fields else side.protocol).default_of(name)
    if value == default:
        return Same.DEFAULT
    if is_empty(value):
        return Same.EMPTY
    if any(name.startswith(f"tools.{namespace}.") for namespace in side.namespaces - other.namespaces):
        return Same.NAMESPACE
    if setting.name and _second_names(setting, other):
        return Same.SECOND_NAME
    translated = side.protocol is not other.protocol
    if name == INCLUDE_USAGE and translated and not other.protocol.has(Feature.USAGE_ON_REQUEST):
        return Same.ALWAYS_ON
    if translated and _is_same_thinking(setting, side, other):
        return Same.THINKING
    if name in _ABOUT_TOOLS and not (side.tools and other.tools):
        return Same.NO_TOOLS
    if name == "tool_choice" and _plain_choice(value, side.tools) == default:
        return Same.ALL_TOOLS
    return None


def _is_same_thinking(setting: Setting, side: _RequestSettings, other: _RequestSettings) -> bool:
    """Return whether a setting is only about thinking, and both sides ask for the same switch, effort and budget."""
    ours, theirs = (thinking_of(Request(settings=one.settings)) for one in (side, other))
    if setting not in ours.settings or wire.mapping(setting.meaning).keys() - {"type", "budget_tokens"}:
        return False
    return (ours.enabled, ours.effort, ours.budget) == (theirs.enabled, theirs.effort, theirs.budget)


def _plain_choice(choice: Any, offered: frozenset[str]) -> Any:
    """Return `auto` or `required` for a tool choice that allows every tool, or names the only one."""
    fields = wire.mapping(choice)
    named = wire.sequence(fields.get("tools")) if fields.get("type") == "allowed_tools" else [fields]
    labels = {wire.text(tool.get("name") or tool.get("type")) for tool in map(wire.mapping, named)}
    return fields.get("mode", "required") if labels == offered else choice


def _compare(
    one: Setting, another: Setting, source: _RequestSettings, target: _RequestSettings, equivalence: Equivalence
) -> Iterator[Change]:
    name = _name(one)
    locations = Location(one.path, one.meaning, one), Location(another.path, another.meaning, another)
    whole = Change(Topic.SETTING, ChangeKind.CHANGED, *locations, name=name)
    if reason := _unreadable(one, another, source.protocol, target.protocol):
        yield replace(whole, reason=reason)
    elif name != _name(another):
        yield replace(whole, reason=Same.SECOND_NAME)
    elif one.json != another.json:
        found = _differences(name, one.meaning, another.meaning, equivalence)
        if not found:
            yield replace(whole, reason=Same.SPELLING)
        elif name == "tool_choice" and _same_choice(one, another, source, target):
            yield replace(whole, reason=Same.ALL_TOOLS)
        else:
            for difference in found:
                special = _special(name, difference, source.protocol, target.protocol, equivalence)
                holders = _holder(one, difference), _holder(another, difference)
                yield difference.change(Topic.SETTING, name, *holders, reason=special)


def _same_choice(one: Setting, another: Setting, source: _RequestSettings, target: _RequestSettings) -> bool:
    return bool(_plain_choice(one.meaning, source.tools) == _plain_choice(another.meaning, target.tools))


def _differences(name: str, source: Any, target: Any, equivalence: Equivalence) -> list[JsonDifference]:
    found = list(walk_json(source, target, equivalence))
    if other_type := [difference for difference in found if difference.keys == ("type",)]:
        return other_type  # the rest follows from it
    schemas = value_at(source, ("schema",)), value_at(target, ("schema",))
    if name == "output_format" and None not in schemas:
        found = [difference for difference in found if difference.keys[0] != "schema"]
        found += [difference.under("schema") for difference in diff_schemas(*schemas, equivalence)]
    return found


def _special(
    name: str, difference: JsonDifference, source: Adapter, target: Adapter, equivalence: Equivalence
) -> Reason | Same | None:
    before, after, field = difference.source, difference.target, field_named(name)
    if name == "model" and type(before) is type(after) is str and same_model(before, after):
        return Reason.SAME_MODEL
    if name == "output_format" and difference.keys == ("name",) and source.vendor != target.vendor:
        return Same.SPELLING  # OpenAI requires a name, and the others have no place for one
    if field and field.effect == "state" and equivalence.same_id(name, before, after):
        return Same.ID
    minimum = target.fields[name].minimum if name in target.fields else None
    if minimum is not None and after == minimum and type(before) is int and before < minimum:
        return Reason.RAISED_TO_MINIMUM
    return None


def _unreadable(one: Setting, another: Setting, source: Adapter, target: Adapter) -> Reason | None:
    """Return why the target's protocol will not read a setting that was right in the source."""
    if source is not target and one.name in target.fields and another.name is None:
        return Reason.WRONG_NAME
    nests = source.has(Feature.NESTED_VARIANTS), target.has(Feature.NESTED_VARIANTS)
    if (_is_nested(one), _is_nested(another)) == (nests[0], not nests[1]):
        return Reason.WRONG_SHAPE
    return None


def _is_nested(setting: Setting) -> bool | None:
    """Return whether a variant's fields are under the name of its type, or None if the setting has no such fields."""
    value = wire.mapping(setting.value) if setting.name in _WITH_VARIANTS else {}
    return value["type"] in value if value.get("type") in _VARIANTS_WITH_FIELDS else None


def _holder(setting: Setting, difference: JsonDifference) -> Location:
    """Return where the keys of a difference begin on the wire."""
    nested = difference.keys not in ((), ("type",)) and _is_nested(setting)
    return Location(f"{setting.path}.{setting.value['type']}" if nested else setting.path, setting=setting)


def _other_defaults(source: _RequestSettings, target: _RequestSettings) -> Iterator[Change]:
    """Yield the fields that both sides omit, and that the target's protocol then sets to something else."""
    stated = {_name(setting) for setting in (*source.settings, *target.settings)}
    for name, field in target.protocol.fields.items():
        path = source.protocol.path_of(name)
        default = source.protocol.default_of(name)
        is_unknown = default is None and field.default is not True  # a switch that is on matters all the same
        if path and name not in stated and field.default not in (None, default) and not is_unknown:
            locations = Location(path), Location(field.paths[0])
            yield Change(Topic.SETTING, ChangeKind.CHANGED, *locations, Reason.DEFAULT_DIFFERS, name)
