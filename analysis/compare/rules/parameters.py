"""Changes in the request's parameters, under each side's own names."""

from collections.abc import Iterator

from tapdiff.analysis.compare.changes import HEADER, changes_for
from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.rules.registry import (
    PAIR_RULES,
    crosses_protocols,
    crosses_vendors,
    of_change,
    sides_of,
    value_of,
)
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff import Change, ChangeKind, Location, Reason
from tapdiff.analysis.diff.change import path_suffix
from tapdiff.analysis.findings.evidence import in_request, in_response, of_setting
from tapdiff.analysis.findings.finding import SEVERITIES, Evidence, Hit, Severity, Stage
from tapdiff.analysis.findings.formatting import counted, listed
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fields import field_named
from tapdiff.tap.protocols.registry import request_adapter

RULES = PAIR_RULES.at(Stage.REQUEST)

_MAX_VALUE_IN_MESSAGE = 80  # characters; a longer value is only shown as evidence
_SUBSTITUTES = {
    "stop": "Cut the text at the stop sequence in the app.",
    "seed": "Do not rely on repeatable sampling, or keep this call on its old protocol.",
}
_STORAGE_NEEDED = (
    "The app continues from stored responses, so it needs them kept. If it may not, replay the history in input."
)
_SCHEMA_SEVERITIES: dict[object, Severity] = {Reason.MADE_STRICT: "note", Reason.PROPERTY_ORDER: "warning"}


def _severity(pair: TurnPair, change: Change) -> Severity:
    """Return the severity of a change in a setting, by what the setting affects."""
    field, protocols = field_named(change.name), [request_adapter(turn.call) for turn in pair.turns]
    if change.reason is Reason.RAISED_TO_MINIMUM:
        return "note"
    if _is_newly_required(pair, change):
        return "warning"
    if change.name.startswith(HEADER):
        return "warning"  # SDKs add and drop these by themselves
    if field is None or field.effect == "behaviour":
        one_sided = change.kind is not ChangeKind.CHANGED and not change.keys
        has_no_form = crosses_protocols(pair) and any(change.name not in protocol.fields for protocol in protocols)
        return "warning" if one_sided and has_no_form else "error"
    if field.effect == "contract":
        return "error"
    # Stating the default in place of a value is as bad as omitting it.
    lost = value_of(change.target) in (None, protocols[1].default_of(change.name))
    if field.effect == "bookkeeping":
        moves_price = change.name == "service_tier" and change.kind is ChangeKind.CHANGED
        return "warning" if lost or moves_price else "note"
    return "warning" if lost and change.name == "stream" else "note"


def _is_newly_required(pair: TurnPair, change: Change) -> bool:
    field = request_adapter(pair.after.call).fields.get(change.name)
    return bool(field and field.required) and change.kind is ChangeKind.ADDED and crosses_protocols(pair)


def _stated(change: Change, side: Location) -> str:
    """Return "path = value", or the path alone where the value may not be posted in public."""
    value = wire.to_json(side.value)
    return f"{side.path} = {value}" if change.is_public and len(value) < _MAX_VALUE_IN_MESSAGE else side.path


def _describe(change: Change) -> str:
    before, after = (side if side and side.value is not None else None for side in sides_of(change))
    if before and after:
        if _stated(change, before) == before.path or _stated(change, after) == after.path:
            old_name = "it" if before.path == after.path else before.path
            return f"{after.path} does not have the value that {old_name} had."
        return f"Before, the call sent {_stated(change, before)}. After, it sends {_stated(change, after)}."
    if after:
        return f"After, the call sends {_stated(change, after)}, which it did not before."
    path = change.locations[-1].path
    if before:
        return f"Before, the call sent {_stated(change, before)}. After, it sends no {path}."
    return f"Neither call sends {path}, and its default is not the same on the two protocols."


def _cause(change: Change) -> str:
    return change.name + path_suffix(change.keys[:1])


@RULES.rule("error", "app", fix="Send it again.")
def parameter_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """A parameter that was sent before is not sent after, or only in a form that the new protocol does not read.

    Omitting a default is no loss. It is a warning where the new protocol has no such parameter, as with `seed`, `stop`
    and the penalties on Responses, and for bookkeeping such as `metadata`. It is a note where only the delivery
    changes, other than `stream` itself.
    """
    for change in changes_for("parameter-lost", pair, comparison):
        before, after = (request_adapter(turn.call) for turn in pair.turns)
        message, severity = _describe(change), _severity(pair, change)
        path = after.path_of(change.name)
        fix = f"Pass {path}." if path else f"Pass {change.locations[-1].path}, if the server takes it on {after.title}."
        if change.reason is Reason.NO_FORM:
            message = (
                f"Before, the call sent {_stated(change, change.locations[0])}. {after.title} has no such parameter."
            )
            fix = _SUBSTITUTES.get(change.name, f"Do without it, or keep this call on {before.title}.")
        elif change.kind is ChangeKind.CHANGED:
            message = f"{change.locations[-1].path} is still in the form that {before.title} takes."
            fix = f"Pass {path} in the form that {after.title} takes."
            severity = severity if pair.after.succeeded else "note"  # `check` reports the rejected request
        elif (default := after.default_of(change.name)) is not None:
            message = f"{message.removesuffix('.')}, so it is {wire.to_json(default)}."
        yield Hit(message, of_change(pair, change), change.name, severity, fix=fix)


@RULES.rule("error", "app", fix="Send the same value, or add the field to `ignore-fields` if this is meant.")
def parameter_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """A parameter has another value, or is new. This covers parameters that tapdiff does not know.

    It is a warning for a new parameter that the old protocol did not have, or that the new one requires. It is a note
    for those that cannot change the answer, such as `metadata`, and for a limit that was raised to the least that the
    new protocol accepts. A value that is replaced by the default weighs as much as one that is lost.
    """
    for change in changes_for("parameter-changed", pair, comparison):
        message, fix = _describe(change), None
        if _is_newly_required(pair, change):
            message += f" {request_adapter(pair.after.call).title} requires it."
            fix = "Check that the value leaves room for the longest answer."
        yield Hit(message, of_change(pair, change), _cause(change), _severity(pair, change), fix=fix)


@RULES.rule(
    "warning",
    "app",
    fix="If this is meant, add model to `ignore-fields`. To judge the protocol alone, change one at a time.",
    explains=("input-tokens-jumped",),
)
def model_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """Another model is asked for. Pinning a snapshot, or adding a gateway's prefix, is only a note."""
    for change in changes_for("model-changed", pair, comparison):
        was, now = map(value_of, sides_of(change))
        message = f"The model was {was}, and is {now}." if was and now else _describe(change)
        # A request with no model has it in its URL or its stored prompt.
        is_minor = change.reason is Reason.SAME_MODEL or not (was and now)
        yield Hit(message, of_change(pair, change), str((was, now)), "note" if is_minor else None)


def schema_severity(change: Change) -> Severity:
    """Return the severity of a change in a tool's definition or an output format."""
    return _SCHEMA_SEVERITIES.get(change.reason, "error")


def _format_severity(pair: TurnPair, change: Change) -> Severity:
    if change.keys == ("name",):
        return "note"
    if change.keys == ("description",) and crosses_vendors(pair):
        return "warning"  # only OpenAI's format has one
    return "warning" if change.keys == ("strict",) and value_of(change.target) else schema_severity(change)


@RULES.rule(
    "error",
    "app",
    fix="Ask for the same format.",
    fixes={"responses": "It is text.format, with name, schema and strict beside type."},
    explains=("structured-output-broken",),
)
def output_format_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """`response_format` or `text.format` asks for another form of answer: another type, schema or strictness.

    Turning `strict` on, or putting the properties in another order, is a warning. Another name alone is a note.
    """
    if not (changes := changes_for("output-format-changed", pair, comparison)):
        return
    worst = min(changes, key=lambda change: SEVERITIES.index(_format_severity(pair, change)))
    if worst.keys in ((), ("type",)):
        was, now = map(_requested_format, pair.turns)
        yield Hit(f"Before, the call had {was}. After, it has {now}.", of_change(pair, worst), "type")
        return
    paths = [side.setting.path if side.setting else side.path for side in worst.locations]
    message = f"{paths[-1]} differs from {paths[0]} in {listed(path_suffix(change.keys)[1:] for change in changes)}."
    if any(change.keys == ("strict",) and not value_of(change.target) for change in changes):
        message += " It is no longer strict, so answers may break the schema."
    yield Hit(message, of_change(pair, worst), "schema", _format_severity(pair, worst), fix="Send the same format.")


def _requested_format(turn: Turn) -> str:
    if setting := turn.call.request and turn.call.request.setting("output_format"):
        return f"{setting.path} of type {wire.mapping(setting.meaning).get('type')}"
    return f"no {request_adapter(turn.call).path_of('output_format') or 'output format'}"


@RULES.rule("warning", "app", fix="Where a protocol has no n, make that many identical calls.")
def choices_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The app gets another number of candidate answers. `n` identical calls are a faithful replacement for `n`.

    It is an error within one protocol, where `n` could have been kept.
    """
    for change in changes_for("choices-changed", pair, comparison):
        candidates, how = [], []
        for turn, side in zip(pair.turns, sides_of(change), strict=True):
            calls, n = 1 + len(comparison.pairing.copies.get(turn, ())), wire.integer(value_of(side)) or 1
            candidates.append(calls * n)
            how.append(f"n = {n}" if calls == 1 and n != 1 else counted(calls, "call"))
        if candidates[0] != candidates[1]:
            message = (
                f"Before, {how[0]} gave {counted(candidates[0], 'candidate')}. After, {how[1]} gives {candidates[1]}."
            )
            yield Hit(message, of_change(pair, change), severity=None if crosses_protocols(pair) else "error")


def _is_stored(turn: Turn) -> bool:
    """Return what the response reports, or else what the request asks for, or else the protocol's default."""
    values = turn.response.stored, turn.call.value("store"), request_adapter(turn.call).default_of("store")
    return bool(next((value for value in values if value is not None), False))


def _store_evidence(turn: Turn) -> Evidence:
    if setting := turn.call.request and turn.call.request.setting("store"):
        return of_setting(turn.call, setting)
    if (reported := turn.response.stored) is not None:
        return in_response(turn.final, "store", wire.to_json(reported), public=True)
    return in_request(turn.call, "store")


@RULES.rule(
    "warning",
    "app",
    fix="Pass store: false.",
    explains=("stored-by-default",),
)
def storage_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """Calls that the app never asked to have stored are now stored, or those that it did are not.

    An omitted `store` follows the project's setting on Chat, which is off for new organisations. On Responses it
    means true, for at least 30 days. It is a note where the response does not confirm that default, and where the app
    turns off storage that it never asked for.
    """
    before, after = pair.turns
    if not changes_for("storage-changed", pair, comparison) or _is_stored(before) == _is_stored(after):
        return
    evidence, requested = tuple(map(_store_evidence, pair.turns)), after.call.value("store")
    if _is_stored(after):
        confirmed = requested or after.response.stored
        title = request_adapter(after.call).title
        how = "asks for it with store: true" if requested else f"omits store, which on {title} means true"
        message = f"The provider {'now stores' if confirmed else 'may now store'} these calls. "
        message += f"Before, that was not asked for. After, the app {how}."
        fix = _STORAGE_NEEDED if comparison.after.uses_storage else None
        yield Hit(message, evidence, "on", None if confirmed else "note", fix=fix, calls=(after.call,))
    elif requested:
        return  # the server did not apply it, which `check` reports
    elif before.call.value("store"):
        message = "Before, store: true kept these calls. After, they are not stored."
        yield Hit(message, evidence, "off", fix="Pass store: true.", calls=(after.call,))
    else:
        message = "Before, these calls were stored by default. After, they are not stored."
        yield Hit(message, evidence, "off", "note", fix="Nothing, if this is meant.", calls=(after.call,))
