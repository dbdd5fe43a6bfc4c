"""Changes in the request's parameters, under each side's own names."""

from collections.abc import Iterator

from tapdiff.analysis.compare.changes import HEADER, changes_for
from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.rules.registry import (
    PAIR_RULES,
    change_hit,
    crosses_protocols,
    crosses_vendors,
    inner_paths,
    of_change,
    protocol_title,
    shown_value,
    sides_of,
    value_of,
)
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff import Change, ChangeKind, Location, Reason
from tapdiff.analysis.diff.change import path_suffix
from tapdiff.analysis.findings.difference import Difference
from tapdiff.analysis.findings.evidence import in_request, in_response, of_setting
from tapdiff.analysis.findings.finding import SEVERITIES, Evidence, Hit, Severity, Stage
from tapdiff.analysis.findings.formatting import choice_json, counted
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fields import field_named
from tapdiff.tap.protocols.registry import request_adapter

RULES = PAIR_RULES.at(Stage.REQUEST)

_MAX_VALUE_IN_MESSAGE = 80  # characters; a longer value is only shown as evidence
_SUBSTITUTES = {
    "stop": Message("Cut the text at the stop sequence in the app."),
    "seed": Message("Do not rely on repeatable sampling, or keep this call on its old protocol."),
}
_STORAGE_NEEDED = Message(
    "The app continues from stored responses, so they must be stored. If that is not allowed, send the whole history "
    "in input first, and then turn store off."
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


def _shows_value(change: Change, side: Location) -> bool:
    return change.is_public and len(wire.to_json(side.value)) < _MAX_VALUE_IN_MESSAGE


def _path(side: Location) -> str:
    name = side.path.removeprefix(HEADER)
    return WirePath(name) if name == side.path else Message("header {}", Name(name))


def _stated(change: Change, side: Location) -> str:
    """Return "path = value", or the path alone where the value may not be posted in public."""
    return Message("{} = {}", _path(side), shown_value(change, side)) if _shows_value(change, side) else _path(side)


def _describe(change: Change) -> Message:
    before, after = (side if side and side.value is not None else None for side in sides_of(change))
    if before and after:
        if _shows_value(change, before) and _shows_value(change, after):
            return Message(
                "Before, the call sent {}. After, it sends {}.", _stated(change, before), _stated(change, after)
            )
        if before.path == after.path:
            return Message("The value of {} changed.", _path(after))
        return Message("{} does not have the value that {} had.", _path(after), _path(before))
    if after:
        return Message("The call now sends {}, which it did not send before.", _stated(change, after))
    path = _path(change.locations[-1])
    if before:
        return Message("Before, the call sent {}. After, it sends no {}.", _stated(change, before), path)
    return Message("Neither call sends {}, and the two protocols have different defaults for it.", path)


def _cause(change: Change) -> str:
    return change.name + path_suffix(change.keys[:1])


@RULES.rule("error", "app", title="A parameter is no longer sent", fix="Send the parameter again.")
def parameter_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """A parameter that BEFORE sent is missing in AFTER, or is in a form that the new protocol does not read.

    Leaving out a default value is not a loss. The finding is a warning if the new protocol has no such parameter, as
    with `seed`, `stop` and the penalties on Responses, or if it cannot change the answer, as with `metadata`. It is a
    note for options that only affect how the answer is delivered, except `stream` itself.
    """
    for change in changes_for("parameter-lost", pair, comparison):
        protocol = request_adapter(pair.after.call)
        old_title, new_title = map(protocol_title, pair.turns)
        message, severity = _describe(change), _severity(pair, change)
        path, sent_path = WirePath(protocol.path_of(change.name) or ""), _path(change.locations[-1])
        fix = (
            Message("Pass {}.", path)
            if path
            else Message("Pass {}, if the server takes it on {}.", sent_path, new_title)
        )
        if change.reason is Reason.NO_FORM:
            sent = _stated(change, change.locations[0])
            message = Message("Before, the call sent {}. {} has no such parameter.", sent, new_title)
            fix = _SUBSTITUTES.get(change.name, Message("Do without it, or keep this call on {}.", old_title))
        elif change.kind is ChangeKind.CHANGED:
            message = Message("{} is still in the form that {} takes.", sent_path, old_title)
            fix = Message("Pass {} in the form that {} takes.", path or sent_path, new_title)
            severity = severity if pair.after.succeeded else "note"  # `check` reports the rejected request
        elif (default := protocol.default_of(change.name)) is not None:
            message = Message("{} The default is {}.", message, choice_json(default))
        yield change_hit(pair, comparison, [change], message, change.name, severity, fix=fix)


@RULES.rule(
    "error",
    "app",
    title="A parameter changed",
    fix="Restore the value, or accept the change. To allow any value, add the field to `ignore-fields`.",
)
def parameter_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """A parameter has a different value, or is new. This includes parameters that tapdiff does not know.

    The finding is a warning for a new parameter that the old protocol did not have, or that the new one requires. It
    is a note for a parameter that cannot change the answer, such as `metadata`, and for a limit that was raised to the
    new protocol's minimum. Replacing a value by the default counts the same as losing it.
    """
    for change in changes_for("parameter-changed", pair, comparison):
        message, fix = _describe(change), None
        if _is_newly_required(pair, change):
            message = Message("{} {} requires it.", message, protocol_title(pair.after))
            fix = Message("Check that the value leaves room for the longest answer.")
        yield change_hit(pair, comparison, [change], message, _cause(change), _severity(pair, change), fix=fix)


@RULES.rule(
    "warning",
    "app",
    title="The model changed",
    fix="If this is intended, accept it. To see the effect of a new protocol alone, keep the model the same.",
    explains=("input-tokens-jumped",),
)
def model_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The request names a different model. Pinning a dated version, or adding a gateway's prefix, is only a note."""
    for change in changes_for("model-changed", pair, comparison):
        was, now = map(value_of, sides_of(change))
        message = (
            Message("The model changed from {} to {}.", Name(was), Name(now)) if was and now else _describe(change)
        )
        # A request with no model has it in its URL or its stored prompt.
        is_minor = change.reason is Reason.SAME_MODEL or not (was and now)
        yield change_hit(pair, comparison, [change], message, str((was, now)), "note" if is_minor else None)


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
    title="The requested output format changed",
    fix="Ask for the same format.",
    fixes={"responses": "Ask for the same format in text.format, with name, schema and strict next to type."},
    explains=("structured-output-broken",),
)
def output_format_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """`response_format` or `text.format` has a different type, schema or strictness.

    Turning `strict` on, or reordering the properties, is a warning. Changing only the format's name is a note.
    """
    if not (changes := changes_for("output-format-changed", pair, comparison)):
        return
    worst = min(changes, key=lambda change: SEVERITIES.index(_format_severity(pair, change)))
    evidence = of_change(pair, worst)
    if worst.keys in ((), ("type",)):
        message = Message("Before, the call had {}. After, it has {}.", *map(_requested_format, pair.turns))
        yield change_hit(pair, comparison, changes, message, "type", evidence=evidence)
        return
    paths = [WirePath(side.setting.path if side.setting else side.path) for side in worst.locations]
    subject = Message("{} changed" if paths[0] == paths[-1] else "{} differs from {}", paths[-1], paths[0])
    message = Message("{} in {}.", subject, inner_paths(changes))
    if any(change.keys == ("strict",) and not value_of(change.target) for change in changes):
        message = Message("{} It is no longer strict, so answers may break the schema.", message)
    severity, fix = _format_severity(pair, worst), Message("Restore the format, or accept the change.")
    yield change_hit(pair, comparison, changes, message, "schema", severity, fix=fix, evidence=evidence)


def _requested_format(turn: Turn) -> Message:
    if setting := turn.call.request and turn.call.request.setting("output_format"):
        return Message("{} of type {}", WirePath(setting.path), Name(wire.mapping(setting.meaning).get("type")))
    path = request_adapter(turn.call).path_of("output_format")
    return Message("no {}", WirePath(path)) if path else Message("no output format")


@RULES.rule(
    "warning",
    "app",
    title="The number of candidate answers changed",
    fix="Keep n the same. If the protocol has no n, make that many identical calls.",
)
def choices_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The app gets a different number of candidate answers. Making `n` identical calls is the same as sending `n`.

    The finding is an error if both runs use the same protocol, since `n` could have been kept.
    """
    for change in changes_for("choices-changed", pair, comparison):
        candidates, how = [], []
        for turn, side in zip(pair.turns, sides_of(change), strict=True):
            calls, n = 1 + len(comparison.pairing.copies.get(turn, ())), wire.integer(value_of(side)) or 1
            candidates.append(calls * n)
            how.append(Message("n = {}", n) if calls == 1 and n != 1 else counted(calls, "call"))
        was, now = candidates
        if was != now:
            yield Hit(
                Message(
                    "Before, the app got {1} from {0}. After, it gets {3} from {2}.",
                    how[0],
                    counted(was, "candidate"),
                    how[1],
                    now,
                ),
                of_change(pair, change),
                severity=None if crosses_protocols(pair) else "error",
                differences=(Difference.between("candidates", was, now),),
            )


def _is_stored(turn: Turn) -> bool:
    """Return what the response reports, or else what the request asks for, or else the protocol's default."""
    values = turn.response.stored, turn.call.value("store"), request_adapter(turn.call).default_of("store")
    return bool(next((value for value in values if value is not None), False))


def _store_evidence(turn: Turn) -> Evidence:
    if setting := turn.call.request and turn.call.request.setting("store"):
        return of_setting(turn.call, setting)
    if (reported := turn.response.stored) is not None:
        return in_response(turn.final, "store", choice_json(reported))
    return in_request(turn.call, "store")


@RULES.rule(
    "warning",
    "app",
    title="Whether the provider stores calls has changed",
    fix="Pass store: false.",
    explains=("stored-by-default",),
)
def storage_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The provider now stores calls that it did not store before, or no longer stores them.

    On Chat, an omitted `store` follows the project's setting, which is off for new organisations. On Responses it
    means true, and the call is kept for at least 30 days. The finding is a note if the response does not confirm that
    default, or if the app turns off storage that it never asked for.
    """
    before, after = pair.turns
    if not (changes := changes_for("storage-changed", pair, comparison)) or _is_stored(before) == _is_stored(after):
        return
    evidence, requested = tuple(map(_store_evidence, pair.turns)), after.call.value("store")

    def hit(message: Message, cause: str, severity: Severity | None, fix: Message | None) -> Hit:
        return change_hit(pair, comparison, changes, message, cause, severity, fix=fix, evidence=evidence)

    if _is_stored(after):
        confirmed = requested or after.response.stored
        how = Message(
            "sends store: true" if requested else "omits store, which on {} means true", protocol_title(after)
        )
        message = Message(
            "The provider {} these calls, because the app {}. Before, the app did not ask for that.",
            Message("now stores" if confirmed else "may now store"),
            how,
        )
        yield hit(
            message, "on", None if confirmed else "note", _STORAGE_NEEDED if comparison.after.uses_storage else None
        )
    elif requested:
        return  # the server did not apply it, which `check` reports
    elif before.call.value("store"):
        message = Message("Before, store: true kept these calls. After, they are not stored.")
        yield hit(message, "off", None, Message("Pass store: true."))
    else:
        message = Message("Before, these calls were stored by default. After, they are not stored.")
        yield hit(message, "off", "note", Message("No action is needed if this is intended."))
