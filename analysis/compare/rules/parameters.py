"""The request's parameters, under each side's own names."""

import re
from collections.abc import Iterator

from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.json_changes import changes
from tapdiff.analysis.compare.parameters import Difference, differences
from tapdiff.analysis.compare.rules.registry import PAIR_RULES, got, protocol, sent
from tapdiff.analysis.findings.finding import Evidence, Hit, Severity
from tapdiff.analysis.findings.formatting import counted, listed
from tapdiff.tap.model import Setting, Tool
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fieldmap import TITLES

_OWN_RULE = ("store", "n", "output_format", "model")
_NEED_TOOLS = ("tool_choice", "parallel_tool_calls")
_LEAST_RESPONSES_LIMIT = 16
_SNAPSHOT = re.compile(r"-\d{4}-?\d\d-?\d\d$")
_SUBSTITUTES = {
    "stop": "Cut the text at the stop sequence in the app.",
    "seed": "Do not rely on repeatable sampling, or keep this call on Chat.",
}


def _differences(pair: TurnPair, comparison: Comparison, *names: str) -> Iterator[Difference]:
    """Those with the given names, or else all that have no rule of their own."""
    requests = pair.requests
    if not requests or requests[0].settings == requests[1].settings or not comparison.same_agent(pair):
        return
    protocols = protocol(pair.before), protocol(pair.after)
    for found in differences(requests[0].settings, requests[1].settings, protocols):
        if (found.name not in names) if names else (found.name in _OWN_RULE or found.effect == "state"):
            continue
        if found.name in _NEED_TOOLS and not (requests[0].tools and requests[1].tools):
            continue
        if found.name == "tool_choice" and _same_choice(found, requests[1].tools):
            continue
        if found.effect == "transport" and not all(found.field and found.field.paths(p) for p in protocols):
            continue
        if not comparison.ignores(found.name, *_paths(pair, found)):
            yield found


def _same_choice(found: Difference, tools: tuple[Tool, ...]) -> bool:
    """Allowing every tool, or naming the only one, says no more than `auto` or `required` does."""
    offered = {tool.label for tool in tools}

    def plain(choice: object) -> object:
        fields = wire.mapping(choice)
        named = wire.sequence(fields.get("tools")) if fields.get("type") == "allowed_tools" else [fields]
        labels = {wire.text(tool.get("name") or tool.get("type")) for tool in map(wire.mapping, named)}
        return fields.get("mode", "required") if labels == offered else choice

    return plain(found.values[0]) == plain(found.values[1])


def _paths(pair: TurnPair, found: Difference) -> list[str]:
    return [
        setting.path if setting else next(iter(found.field.paths(protocol(turn)) if found.field else ()), found.name)
        for turn, setting in zip(pair.turns, (found.before, found.after), strict=True)
    ]


def _is_plain(setting: Setting) -> bool:
    """Whether a value is a number, a switch or one of the API's own words, and so can be posted in public."""
    return not isinstance(setting.value, str | list | dict) or setting.name in (
        "model",
        "reasoning_effort",
        "verbosity",
        "service_tier",
        "truncation",
        "tool_choice",
    )


def _evidence(pair: TurnPair, found: Difference) -> tuple[Evidence, ...]:
    return tuple(
        sent(turn, path, setting.json, public=_is_plain(setting)) if setting else sent(turn, path)
        for turn, path, setting in zip(pair.turns, _paths(pair, found), (found.before, found.after), strict=True)
    )


def _spelt(setting: Setting) -> str:
    return f"{setting.path} = {setting.json}" if _is_plain(setting) and len(setting.json) < 80 else setting.path


def _severity(found: Difference) -> Severity:
    """Stating the default in place of a value is as bad as omitting it."""
    lost = found.after is None or (found.field is not None and found.values[1] == found.field.default)
    if found.effect == "contract":
        return "error" if lost else "warning"
    if found.effect == "bookkeeping":
        return "warning" if lost or (found.name == "service_tier" and found.before) else "note"
    return "note" if found.effect == "transport" and not (lost and found.name == "stream") else "warning"


@PAIR_RULES.rule("warning", "app", fix="Send it again.")
def parameter_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """A parameter that was sent before is not sent after, under either protocol's name.

    That includes those with no form on Responses, such as `seed`, `stop` and the penalties. Omitting a default is no
    loss. It is an error where the app relies on the form of the answer, as with `tool_choice`, and a note where only
    the delivery changes, other than `stream` itself.
    """
    for found in _differences(pair, comparison):
        if found.before is None or found.after is not None:
            continue
        path, title = _paths(pair, found)[1], TITLES[protocol(pair.after)]
        if found.field and not found.field.paths(protocol(pair.after)):
            message = f"Before, the call sent {_spelt(found.before)}. {title} has no such parameter."
            fix = _SUBSTITUTES.get(found.name, f"Do without it, or keep this call on {TITLES[protocol(pair.before)]}.")
        else:
            default = "" if found.values[1] is None else f", so it is {wire.to_json(found.values[1])}"
            message = f"Before, the call sent {_spelt(found.before)}. After, it sends no {path}{default}."
            fix = f"Pass {path}." if found.field else f"Pass {path}, if the server takes it on {title}."
        yield Hit(message, _evidence(pair, found), found.name, _severity(found), fix=fix)


@PAIR_RULES.rule("warning", "app", fix="Send the same value, or add the field to `ignore-fields` if this is meant.")
def parameter_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """A parameter has another value, or is new.

    It is only a note for those that cannot change the answer, such as `metadata`, and for a limit that was raised to
    Responses' minimum of 16. A value that gives way to the default weighs as much as one that is lost.
    """
    for found in _differences(pair, comparison):
        masked = [comparison.texts.mask(wire.to_json(value)) for value in found.values]
        if found.after is None or masked[0] == masked[1]:
            continue
        was, now = found.values
        forced = found.name == "output_limit" and now == _LEAST_RESPONSES_LIMIT > (wire.integer(was) or now)
        severity = "note" if forced else _severity(found)
        if found.before is None:
            message = f"After, the call sends {_spelt(found.after)}, which it did not before."
        elif _spelt(found.before) != found.before.path and _spelt(found.after) != found.after.path:
            message = f"Before, the call sent {_spelt(found.before)}. After, it sends {_spelt(found.after)}."
        else:
            message = f"{found.after.path} does not have the value that {found.before.path} had."
        sizes = [value for value in found.values if isinstance(value, int | float)]
        size = abs(sizes[0] - sizes[1]) if len(sizes) == 2 else 0
        yield Hit(message, _evidence(pair, found), found.name, severity, size=size)


@PAIR_RULES.rule(
    "warning",
    "app",
    fix="If this is meant, add model to `ignore-fields`. To judge the protocol alone, change one at a time.",
    explains=("input-tokens-jumped",),
)
def model_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """Another model is asked for. Pinning a snapshot, or adding a gateway's prefix, is only a note."""
    for found in _differences(pair, comparison, "model"):
        if found.before and found.after:
            was, now = (_SNAPSHOT.sub("", str(name).rpartition("/")[2]) for name in found.values)
            message = f"The model was {found.values[0]}, and is {found.values[1]}."
            yield Hit(message, _evidence(pair, found), str(found.values), "note" if was == now else None)


@PAIR_RULES.rule(
    "error",
    "app",
    fix="On Responses it is text.format, with name, schema and strict beside type.",
    explains=("structured-output-broken",),
)
def output_format_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """`response_format` or `text.format` asks for another form of answer.

    It is an error when the format or its schema is gone, since nothing then holds the model to it. Another schema,
    a lost `strict` or a new format is a warning, and another name alone a note.
    """
    for found in _differences(pair, comparison, "output_format"):
        was, now = map(wire.mapping, found.values)
        paths, evidence = _paths(pair, found), _evidence(pair, found)
        if was.get("type") != now.get("type") or ("schema" in was) > ("schema" in now):
            weaker = now.get("type") == "text" or "schema" in was
            state = f"{paths[1]} asks for {now.get('type')}" if found.after else f"there is no {paths[1]}"
            had = f"{paths[0]} asked for {was.get('type')}" if found.before else f"there was no {paths[0]}"
            message = f"Before, {had}. After, {state}."
            yield Hit(message, evidence, "type", None if weaker else "warning")
        else:
            changed = [change.path[1:] for change in changes(was, now)]
            message = f"{paths[1]} differs from {paths[0]} in {listed(changed)}."
            if was.get("strict") and not now.get("strict"):
                message += " It is no longer strict, so answers may break the schema."
            yield Hit(
                message, evidence, "schema", "note" if changed == ["name"] else "warning", fix="Send the same format."
            )


@PAIR_RULES.rule("warning", "app", fix="Responses has no n: make that many identical calls.")
def choices_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The app gets another number of candidate answers. `n` identical calls are a faithful replacement for `n`."""
    for found in _differences(pair, comparison, "n"):
        calls = [1 + len(comparison.pairing.copies.get(turn, ())) for turn in pair.turns]
        was, now = (count * (wire.integer(n) or 1) for count, n in zip(calls, found.values, strict=True))
        if was != now:
            how = [
                f"n = {n}" if count == 1 and n != 1 else counted(count, "call")
                for count, n in zip(calls, found.values, strict=True)
            ]
            message = f"Before, {how[0]} gave {counted(was, 'candidate')}. After, {how[1]} gives {now}."
            yield Hit(message, _evidence(pair, found))


@PAIR_RULES.rule(
    "warning",
    "app",
    fix="Pass store: false, unless the app chains with previous_response_id.",
    explains=("stored-by-default",),
)
def storage_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """Calls that the app never asked to have stored are now stored, or those that it did are not.

    An omitted `store` follows the project's setting on Chat, which is off for new organisations. On Responses it
    means true, for at least 30 days. Storage counts as on where the answer says so, or else where it was asked for.
    """
    if not pair.requests or comparison.ignores("store"):
        return
    asked = [request.value("store") for request in pair.requests]
    echoed = [turn.response.echo.value("store") if turn.response.echo else None for turn in pair.turns]
    was, now = (sent_value if echo is None else echo for sent_value, echo in zip(asked, echoed, strict=True))
    if now is True and not was and (protocol(pair.before) == "chat" or was is False):
        how = "asks for it with store: true" if asked[1] else "omits store, which on Responses means true"
        message, cause, fix = (
            f"The provider now stores these calls. Before, that was not asked for. After, the app {how}.",
            "on",
            None,
        )
    elif asked[0] is True and not asked[1] and (now is False or protocol(pair.after) == "chat"):
        message, cause, fix = (
            "Before, store: true kept these calls. After, they are not stored.",
            "off",
            "Pass store: true.",
        )
    else:
        return
    shown = [
        sent(turn, "store") if value is None else sent(turn, "store", wire.to_json(value), public=True)
        for turn, value in zip(pair.turns, asked, strict=True)
    ]
    if asked[1] is None and echoed[1] is not None:
        shown[1] = got(pair.after, "store", wire.to_json(echoed[1]), public=True)
    yield Hit(message, tuple(shown), cause, fix=fix, calls=(pair.after.call,))
