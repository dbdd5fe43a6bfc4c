"""The fates of a request's parameters, known and unknown, down to nested paths."""

from collections.abc import Iterator
from typing import Any

from tapdiff.analysis.findings.finding import Severity
from tapdiff.analysis.gateway.grading.models import trace_model
from tapdiff.analysis.gateway.grading.schemas import equivalent, schema_severity
from tapdiff.analysis.gateway.grading.trace import (
    Difference,
    Fate,
    Location,
    Route,
    Trace,
    at,
    differences,
    general,
    intact,
    spot,
)
from tapdiff.tap.model import Protocol, Request, Setting
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fieldmap import BY_PATH, FIELDS, TITLES, Field, meaning, other

# They bound or nudge an answer, and most answers are the same without them.
_SELDOM_DECISIVE = {"seed", "prediction", "truncation", "max_tool_calls", "context_management", "reasoning.context"}
_ABOUT_TOOLS = ("tool_choice", "parallel_tool_calls")
_FREE_TEXT = {"stop", "user", "safety_identifier", "prompt_cache_key", "prediction", "prompt", "metadata"}
_NESTED_ON_CHAT = ("output_format", "tool_choice")
_INCLUDE_USAGE = "stream_options.include_usage"
_LEAST_OUTPUT_LIMIT = 16  # on Responses


def trace_settings(route: Route, sent: Request, forwarded: Request) -> Iterator[Trace]:
    arrivals = [setting for setting in forwarded.settings if not _judged_elsewhere(setting)]
    spare = dict.fromkeys(arrivals)
    for setting in sent.settings:
        if _judged_elsewhere(setting):
            continue
        arrived = _counterpart(route, setting, arrivals)
        if arrived is None:
            yield _dropped(route, setting, sent)
        else:
            spare.pop(arrived, None)
            yield from _compare(route, setting, arrived)
    yield from (_added(route, setting) for setting in spare)
    yield from trace_model(route)
    if route.translates and route.target.generates:
        yield from _omissions(route, sent, forwarded)


def _judged_elsewhere(setting: Setting) -> bool:
    field = _field(setting)
    return field is not None and (field.name == "model" or field.effect == "state")


def _field(setting: Setting) -> Field | None:
    """Its entry in the field map, even where it stands under the other protocol's name."""
    return FIELDS.get(setting.name or "") or BY_PATH["chat"].get(setting.path) or BY_PATH["responses"].get(setting.path)


def _counterpart(route: Route, setting: Setting, arrivals: list[Setting]) -> Setting | None:
    field = _field(setting)
    if field:
        found = [arrived for arrived in arrivals if _field(arrived) is field]
    else:
        found = [arrived for arrived in arrivals if arrived.path == setting.path]
    # Of `max_tokens` and `max_completion_tokens`, the one that carries the value on.
    return max(found, key=lambda one: (one.name is not None, one.json == setting.json), default=None)


def _loss_severity(field: Field | None) -> Severity:
    decisive = field and field.effect in ("contract", "behaviour") and field.name not in _SELDOM_DECISIVE
    return "error" if decisive else "warning"


def _public(field: Field | None, *values: Any) -> bool:
    if field and field.name == "tool_choice":
        return True
    named = field is not None and field.name not in _FREE_TEXT
    return all(value is None or isinstance(value, int | float) or (named and type(value) is str) for value in values)


def _echo(route: Route, setting: Setting) -> Any:
    echo = route.source.response.echo
    return next((meaning(one) for one in (echo.settings if echo else ()) if one.path == setting.path), None)


def _dropped(route: Route, setting: Setting, sent: Request) -> Trace:
    field, value = _field(setting), meaning(setting)
    homes = field.paths(route.target_protocol) if field else () if route.translates else (setting.path,)
    home = Location(homes[0] if route.translates else setting.path) if homes else None
    trace = Trace("field", setting.path, "dropped", Location(setting.path, setting.json), home, name=setting.name)
    if value in ({}, [], "") or (field and value == field.default_on(route.target_protocol)):
        return trace._replace(fate="translated", target=None, remark="the default")
    if setting.name == "store" and value is True and route.translates:
        return trace._replace(fate="translated", target=None, remark="left to the gateway")
    if setting.name == _INCLUDE_USAGE and route.target_protocol == "responses":
        return trace._replace(fate="translated", remark="Responses always reports usage")
    if (setting.name in _ABOUT_TOOLS and not sent.tools) or (
        setting.name == _INCLUDE_USAGE and not route.target.stream
    ):
        return trace._replace(remark="it had no effect")
    severity, remark = _loss_severity(field), route.no_form if field and not homes else ""
    thoughts = [item for item in route.target.response.items if item.kind == "reasoning"]
    if setting.name == "store" and route.target_protocol == "responses":
        severity, remark = "error", "Responses stores by default"
    elif not homes and field and field.name.startswith("include["):
        severity = "note"  # it asks for more of something that a Chat answer never holds
    elif setting.name == "stream_options.include_obfuscation" and value is False:
        severity = "note"  # it only saves bytes
    elif setting.name == "include[reasoning.encrypted_content]" and not all(item.encrypted for item in thoughts):
        severity, remark = "error", "the answer's reasoning has no encrypted_content, so it cannot be replayed"
    elif setting.name == "stream" and route.source.answered and not route.source.stream:
        severity, remark = "error", "the client asked for a text/event-stream, and got one JSON body"
    elif setting.name == "stream":
        remark = "the client waits for the whole answer"
    fate: Fate = "echoed" if _echo(route, setting) == value else "dropped"
    return trace._replace(fate=fate, severity=severity, remark=remark, public=_public(field, value))


def _compare(route: Route, setting: Setting, arrived: Setting) -> Iterator[Trace]:
    field = _field(setting)
    if misplaced := _misplaced(route, setting, arrived):
        spots = Location(setting.path, setting.json), Location(arrived.path, arrived.json)
        # OpenRouter and Ollama read Responses' name for the effort on Chat too.
        severity = "warning" if arrived.path == "reasoning.effort" else _loss_severity(field)
        yield Trace("field", setting.path, "changed", *spots, severity, "", misplaced, setting.name)
        return
    if setting.json == arrived.json:
        yield intact("field", setting.path, arrived.path)
        return
    before, after = meaning(setting), meaning(arrived)
    found = list(differences(before, after))
    if setting.name == "output_format" and equivalent(at(before, ("schema",)), at(after, ("schema",))):
        found = [difference for difference in found if difference.keys[:1] != ("schema",)]
    found = [difference for difference in found if difference.keys == ("type",)] or found  # the rest follows from it
    if all(difference.keys for difference in found):
        reshaped = route.translates and setting.name in _NESTED_ON_CHAT
        arrival = intact("field", setting.path, arrived.path)
        yield arrival._replace(fate="translated") if reshaped else arrival
    for difference in found:
        source = spot(_wire_path(setting, difference), difference.source)
        target = spot(_wire_path(arrived, difference), difference.target)
        echoed = difference.fate == "dropped" and at(_echo(route, setting), difference.keys) == difference.source
        yield Trace(
            "field",
            general(source.path),
            "echoed" if echoed else difference.fate,
            source,
            target,
            _change_severity(route, field, difference),
            remark=difference.remark,
            name=setting.name,
            public=_public(None if "schema" in difference.keys else field, difference.source, difference.target)
            and difference.keys[-1:] != ("description",),
        )


def _misplaced(route: Route, setting: Setting, arrived: Setting) -> str | None:
    """Why the upstream's protocol will not read a field that the client wrote correctly."""
    title, field = TITLES[route.target_protocol], FIELDS.get(setting.name or "")
    homes = field.paths(route.target_protocol) if field else ()
    if route.translates and homes and arrived.name is None:
        return f"it went upstream as {arrived.path}, but {title} calls it {homes[0]}"
    wrong: Protocol = other(route.target_protocol)
    if _shape(setting) == route.source_protocol and _shape(arrived) == wrong:
        return f"{arrived.path} went upstream in the shape of {TITLES[wrong]}, which {title} does not read"
    return None


def _shape(setting: Setting) -> Protocol | None:
    """Chat nests a variant's fields under the name of its type."""
    value = wire.mapping(setting.value) if setting.name in _NESTED_ON_CHAT else {}
    kind = wire.text(value.get("type"))
    if kind not in ("json_schema", "function", "custom", "allowed_tools"):
        return None
    return "chat" if kind in value else "responses"


def _wire_path(setting: Setting, difference: Difference) -> str:
    nested = difference.keys and difference.keys != ("type",) and _shape(setting) == "chat"
    return setting.path + (f".{setting.value['type']}" if nested else "") + difference.suffix


def _change_severity(route: Route, field: Field | None, difference: Difference) -> Severity | None:
    if field and field.name == "store" and difference.target is True:
        return "error"
    too_low = field and field.name == "output_limit" and difference.source in range(_LEAST_OUTPUT_LIMIT)
    if too_low and (route.target_protocol, difference.target) == ("responses", _LEAST_OUTPUT_LIMIT):
        return "note"
    if field and field.name == "output_format" and difference.keys:
        head, *rest = difference.keys
        if head == "schema" and rest:
            return schema_severity(difference._replace(keys=tuple(rest)))
        if head in ("name", "description") or difference.fate == "added":
            return "note" if head == "name" else "warning"
    if difference.fate == "added" and _loss_severity(field) == "warning":
        return "note"
    if field and field.name in ("stream", _INCLUDE_USAGE) and difference.target is True:
        return None
    return _loss_severity(field)


def _added(route: Route, setting: Setting) -> Trace:
    field, value = _field(setting), meaning(setting)
    severity: Severity | None = "note"
    remark = ""
    if value in ({}, [], "") or (field and value == field.default_on(route.source_protocol)):
        severity, remark = None, "the default"
    elif field is None:
        pass
    elif setting.name and value == route.source.value(setting.name):
        severity, remark = None, "a second name for it"
    elif field.effect == "transport" or (field.name == "logprobs" and route.source.value("top_logprobs")):
        severity = None
    elif field.name == "store":
        severity = "warning" if value or not route.translates else None
    elif field.name == "output_limit" and route.target.response.finish == "length":
        severity, remark = "error", "it cut the answer short"
    elif field.effect != "bookkeeping":
        severity = "error" if field.effect == "contract" else "warning"
    target = Location(setting.path, setting.json)
    public = _public(field, value)
    return Trace("field", setting.path, "added", None, target, severity, "", remark, setting.name, public)


def _omissions(route: Route, sent: Request, forwarded: Request) -> Iterator[Trace]:
    """What a translation must add, because saying nothing means something else on the other protocol."""
    upstream = route.target
    if route.target_protocol == "responses" and not sent.setting("store") and not forwarded.setting("store"):
        remark = "it is omitted on both sides, and on Responses that means that the provider stores the call"
        yield Trace("field", "store", "changed", Location("store"), Location("store"), "warning", "", remark, "store")
    no_usage = (
        upstream.stream and upstream.response.finish and not (upstream.response.usage or route.source.response.usage)
    )
    if route.target_protocol == "chat" and no_usage and not forwarded.value(_INCLUDE_USAGE):
        remark = "a Responses stream reports usage unasked, but a Chat stream must be asked"
        yield Trace("field", _INCLUDE_USAGE, "dropped", None, Location(_INCLUDE_USAGE), "warning", "usage", remark)
