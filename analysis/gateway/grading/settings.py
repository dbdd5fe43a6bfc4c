"""Grades for what a gateway did to a request's settings, its model, its headers and its query."""

from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import parse_qs

from tapdiff.analysis.diff import Change, ChangeKind, Diff, Location, Reason, Row, Same, Topic
from tapdiff.analysis.diff.json_values import value_at
from tapdiff.analysis.findings.evidence import model_path
from tapdiff.analysis.findings.finding import Severity
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.analysis.findings.terms import title_of
from tapdiff.analysis.gateway.grading.graded import (
    TRANSLATED,
    Aspect,
    Direction,
    Grade,
    Graded,
    Treatment,
    arrived,
    graded,
    graded_by_name,
)
from tapdiff.analysis.gateway.grading.items import CACHE_CONTROL
from tapdiff.analysis.gateway.grading.tools import grade_schema_change
from tapdiff.tap.exchange import header
from tapdiff.tap.model import Setting
from tapdiff.tap.model_names import base_model, same_model
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import Feature
from tapdiff.tap.protocols.fields import INCLUDE_USAGE, field_named
from tapdiff.tap.protocols.routes import address, deployment
from tapdiff.tap.protocols.thinking import thinking_of

# They bound or nudge an answer, and most answers are the same without them.
_SELDOM_DECISIVE = {"seed", "prediction", "truncation", "max_tool_calls", "context_management", "reasoning.context"}
# The headers and query parameters that the API reads. Others are the gateway's to set.
_HEADERS: dict[str, Severity] = {
    "openai-beta": "warning",
    "anthropic-beta": "warning",
    "session_id": "warning",  # Codex's key to the prompt cache; nginx drops names with an underscore by default
    # A gateway with a key of its own is right to leave the client's account out.
    "openai-organization": "note",
    "openai-project": "note",
}
_QUERY_PARAMETERS = ("stream", "starting_after", "include", "include[]", "after", "limit", "order")


def grade_settings(direction: Direction, settings: Diff[Setting]) -> Iterator[Graded]:
    for row in settings.rows:
        if not any(_is_graded_elsewhere(setting.name) for setting in (*row.sources, *row.targets)):
            yield from _grade_row(direction, row)
    yield from _model(direction)
    yield from _usage_not_requested(direction)


def _is_graded_elsewhere(name: str | None) -> bool:
    field = field_named(name)
    return field is not None and (field.name == "model" or field.effect == "state")


def _grade_row(direction: Direction, row: Row[Setting]) -> Iterator[Graded]:
    protocols = direction.protocols
    if row.sources and row.targets:
        (sent,), (forwarded,) = row.sources, row.targets
        if all(change.keys for change in row.changes):
            reshaped = bool(row.equivalences) or (protocols.differ and sent.neutral_json != forwarded.neutral_json)
            yield arrived(Aspect.FIELD, sent.path, forwarded.path, reshaped=reshaped)
    else:
        for change in row.equivalences:
            left_out = change.kind is ChangeKind.REMOVED and change.reason is not Same.NO_TOOLS
            yield graded(Aspect.FIELD, change, Grade(treatment=Treatment.TRANSLATED if left_out else None), protocols)
    for change in row.changes:
        if change.reason is not Reason.DEFAULT_DIFFERS or direction.target.generates:
            yield graded(Aspect.FIELD, change, _grade(direction, change), protocols)


def _grade(direction: Direction, change: Change) -> Grade:
    if change.reason in (Reason.WRONG_NAME, Reason.WRONG_SHAPE):
        return _unreadable(direction, change)
    if grade := _thinking(direction, change):
        return grade
    if change.reason is Reason.DEFAULT_DIFFERS:
        return _other_default(direction, change)
    if change.kind is ChangeKind.ADDED and not change.keys:
        return _added(direction, change)
    grade = _dropped(direction, change) if change.kind is ChangeKind.REMOVED and not change.keys else _changed(change)
    is_echoed = grade.severity and change.kind is ChangeKind.REMOVED and _is_echoed(direction, change)
    return grade._replace(treatment=Treatment.ECHOED) if is_echoed else grade


def _thinking(direction: Direction, change: Change) -> Grade | None:
    """Return the grade for a thinking switch, effort or budget that only one side has, by what all of them ask for."""
    client, upstream, protocols = direction
    sent, forwarded = thinking_of(client.request), thinking_of(upstream.request)
    settings = [location.setting for location in change.locations if location.setting]
    if len(settings) != 1 or settings[0] not in (*sent.settings, *forwarded.settings) or not sent.settings:
        return None
    if not forwarded.settings:
        had_no_effect = (
            sent.enabled is False and protocols.differ and upstream.answered and not upstream.response.reasoned
        )
        return Grade("note", Message("The model did not reason anyway.")) if had_no_effect else None
    if sent.enabled is not None and sent.enabled != (forwarded.enabled is not False):
        if change.kind is ChangeKind.ADDED:
            return Grade()  # the client's own switch has the finding
        switched = "on, and the gateway turned it off." if sent.enabled else "off, and the gateway turned it on."
        return Grade("error", Message("The client turned thinking " + switched))
    # What only repeats the other side's own field is no translation of this one.
    is_replaced = {one.path for one in forwarded.settings} - {one.path for one in sent.settings}
    pairs = (sent.effort, forwarded.effort), (sent.budget, forwarded.budget)
    if is_replaced and all(None in pair or pair[0] == pair[1] for pair in pairs):
        treatment = None if change.kind is ChangeKind.ADDED else Treatment.TRANSLATED
        return Grade(None, Message("the same reasoning setting in another form"), treatment)
    return None


def _loss_severity(name: str) -> Severity:
    field = field_named(name)
    decisive = field and field.effect in ("contract", "behaviour") and name not in _SELDOM_DECISIVE
    return "error" if decisive else "warning"


def _is_echoed(direction: Direction, change: Change) -> bool:
    assert change.source and change.source.setting
    echo, path = direction.source.response.echo, change.source.setting.path
    echoed = next((setting.meaning for setting in (echo.settings if echo else ()) if setting.path == path), None)
    return bool(value_at(echoed, change.keys) == change.source.value)


def _dropped(direction: Direction, change: Change) -> Grade:
    client, upstream, protocols = direction
    name, (value, _) = change.name, change.values
    if name == "store" and value is True and protocols.differ:
        return Grade(None, Message("stored by the gateway"), Treatment.TRANSLATED)
    if name == "store" and protocols.target.default_of(name):
        return Grade("error", Message("On {}, the provider stores the call by default.", protocols.target_title))
    if name == "store" and value is False:
        return Grade(None, Message("the default"), Treatment.TRANSLATED)
    if name == INCLUDE_USAGE and not upstream.stream:
        return Grade(None, Message("it had no effect"))
    if change.reason is Reason.NO_FORM and name.startswith(("include[", CACHE_CONTROL)):
        return Grade("note")  # it asks for something that the upstream never gives, or does unasked
    if name == "stream_options.include_obfuscation" and value is False:
        return Grade("note")  # it only saves bytes
    if name == "include[reasoning.encrypted_content]":
        if any(item.kind == "reasoning" and not item.encrypted for item in upstream.response.items):
            return Grade("error", Message("The answer's reasoning has no encrypted_content, so it cannot be replayed."))
    elif name == "stream" and client.answered and not client.stream:
        return Grade("error", Message("The client asked for a text/event-stream, and got one JSON body."))
    elif name == "stream":
        return Grade(_loss_severity(name), Message("The client waits for the whole answer."))
    return Grade(_loss_severity(name))


def _changed(change: Change) -> Grade:
    name, (_, value) = change.name, change.values
    if change.reason is Reason.RAISED_TO_MINIMUM:
        return Grade("note")
    if name == "store" and value is True:
        return Grade("error")
    if name == "output_format" and change.keys:
        key, *inside = change.keys
        if key == "schema" and inside:
            return grade_schema_change(change)
        if key == "strict" and change.target and change.target.setting and key not in change.target.setting.json:
            return Grade(None, Message("always enforced")) if value else Grade("error")
        if key in ("name", "description") or change.kind is ChangeKind.ADDED:
            return Grade("note" if key == "name" else "warning")
    if change.kind is ChangeKind.ADDED and _loss_severity(name) == "warning":
        return Grade("note")
    return Grade(None if name in ("stream", INCLUDE_USAGE) and value is True else _loss_severity(name))


def _added(direction: Direction, change: Change) -> Grade:
    field, (_, value) = field_named(change.name), change.values
    if field is None:
        return Grade("note")
    if field.effect == "transport" or (field.name == "logprobs" and direction.source.value("top_logprobs")):
        return Grade()
    if field.name == "store":
        return Grade("warning" if value or not direction.protocols.differ else None)
    if field.name == "output_limit" and direction.target.response.finish == "length":
        return Grade("error", Message("The limit truncated the answer."))
    if field.name == "output_limit" and direction.protocols.target.has(Feature.LIMIT_REQUIRED):
        return Grade("note", Message("{} requires it.", direction.protocols.target_title))
    if field.effect == "bookkeeping":
        return Grade("note")
    return Grade("error" if field.effect == "contract" else "warning")


def _unreadable(direction: Direction, change: Change) -> Grade:
    assert change.target
    protocol, path = direction.protocols.target, change.target.path
    # OpenRouter and Ollama read Responses' name for the effort on Chat too.
    severity = "warning" if path == "reasoning.effort" else _loss_severity(change.name)
    if change.reason is Reason.WRONG_NAME:
        due = WirePath(str(protocol.path_of(change.name)))
        remark = Message("It went upstream as {}, but {} calls it {}.", WirePath(path), title_of(protocol), due)
    else:
        remark = Message("It went upstream in another protocol's shape, which {} does not read.", title_of(protocol))
    return Grade(severity, remark)


def _other_default(direction: Direction, change: Change) -> Grade:
    protocol = direction.protocols.target
    default = Name(str(protocol.default_of(change.name)))
    meaning = Message("that the provider stores the call") if change.name == "store" else default
    return Grade("warning", Message("Both requests omit it, but on {} that means {}.", title_of(protocol), meaning))


def _usage_not_requested(direction: Direction) -> Iterator[Graded]:
    """Yield the request for usage that a translation had to add, if the stream went without usage."""
    client, upstream, protocols = direction
    must_request = protocols.target.has(Feature.USAGE_ON_REQUEST) and not protocols.source.has(Feature.USAGE_ON_REQUEST)
    no_usage = upstream.stream and upstream.response.finish and not (upstream.response.usage or client.response.usage)
    if must_request and no_usage and not upstream.value(INCLUDE_USAGE):
        change = Change(Topic.SETTING, ChangeKind.REMOVED, None, Location(INCLUDE_USAGE), name=INCLUDE_USAGE)
        remark = Message(
            "A stream on {} always reports usage, but one on {} does so only if asked.", *map(title_of, protocols)
        )
        yield graded(Aspect.FIELD, change, Grade("warning", remark), protocols, subject=Message("usage"))


def _model(direction: Direction) -> Iterator[Graded]:
    """Yield what became of the model's name. Azure takes it from the URL, and some servers have only one model."""
    client, upstream, protocols = direction
    requested = wire.text(client.value("model"))
    used = wire.text(upstream.value("model")) or deployment(upstream.url) or upstream.response.model
    if requested is None or (used is None and not upstream.answered):
        return
    if requested == used:
        yield arrived(Aspect.MODEL, "model", "model")
        return
    if any(name and same_model(requested, name) for name in (used, upstream.response.model)):
        grade = TRANSLATED
    elif _is_public_model(requested):
        grade = Grade("warning", Message("{} names a real model, so it is unlikely to be an alias.", Name(requested)))
    else:
        grade = Grade("note")
    locations = Location(model_path(client), requested), Location(model_path(upstream), used)
    change = Change(Topic.SETTING, ChangeKind.between(requested, used), *locations, name="model")
    yield graded(Aspect.MODEL, change, grade, protocols, field="model")


@lru_cache(maxsize=1024)
def _is_public_model(model: str) -> bool:
    import genai_prices

    try:
        found = genai_prices.calc_price(genai_prices.Usage(input_tokens=0), base_model(model))
    except LookupError:
        return False
    return same_model(found.model.id, model)


def grade_headers(direction: Direction) -> Iterator[Graded]:
    for name, severity in _HEADERS.items():
        sent, forwarded = (header(call.request_headers, name) for call in (direction.source, direction.target))
        if sent:
            is_of_protocol = name.endswith("-beta") and direction.protocols.differ  # the upstream has other betas
            field = Message("header {}", Name(name))
            yield _outside_body(direction, field, sent, forwarded, "note" if is_of_protocol else severity)


def grade_query(direction: Direction) -> Iterator[Graded]:
    sent, forwarded = (parse_qs(address(call.url).query) for call in (direction.source, direction.target))
    for name in _QUERY_PARAMETERS:
        if name in sent:
            field = Message("query {}", WirePath(name))
            yield _outside_body(direction, field, ",".join(sent[name]), ",".join(forwarded.get(name, ())), "error")


def _outside_body(direction: Direction, field: str, sent: str, forwarded: str | None, severity: Severity) -> Graded:
    if forwarded == sent:
        return arrived(Aspect.FIELD, field, field)
    locations = Location(field, sent), Location(field, forwarded or None)
    change = Change(Topic.SETTING, ChangeKind.between(sent, forwarded or None), *locations, name=field)
    return graded_by_name(Aspect.FIELD, change, Grade(severity), direction.protocols)
