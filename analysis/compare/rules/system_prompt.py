"""Changes in the system prompt that the model sees, on every turn."""

from collections.abc import Iterator
from dataclasses import replace

from tapdiff.analysis.compare.changes import changes_for
from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.rules.history import field_changed
from tapdiff.analysis.compare.rules.registry import PAIR_RULES, describe_edit, of_change, of_item
from tapdiff.analysis.compare.text_similarity import without_spaces
from tapdiff.analysis.compare.turns import text_of
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff import Change
from tapdiff.analysis.findings.finding import Hit, Stage
from tapdiff.tap.protocols.base import Feature
from tapdiff.tap.protocols.registry import request_adapter

RULES = PAIR_RULES.at(Stage.CONTEXT)

_ON_EVERY_CALL = "Pass instructions on every call."
_CHAIN_KEEPS_THEM = "a chain keeps the system messages in input."


def _never_in_history(traffic: Traffic) -> bool:
    """Return whether the app sends system prompts, and never where a chain would keep them."""
    return {item.outside_history for turn in traffic.turns for item in turn.system} == {True}


def _is_visible(turn: Turn, side: Traffic, comparison: Comparison) -> bool:
    """Return False where a stored history that the capture does not show may hold the system prompt."""
    if turn.past_known or turn.system or comparison.pairing.first_turn(turn).system:
        return True
    return turn.link == "previous_response_id" and not turn.call.value("prompt") and side.derived(_never_in_history)


def _moved_into_message(pair: TurnPair, comparison: Comparison) -> bool:
    after = pair.after
    items = (*(comparison.pairing.first_turn(after).sent if after.chained else ()), *after.sent)
    user_text = text_of(item for item in items if item.role == "user")
    return without_spaces(text_of(pair.before.system)) in without_spaces(user_text)


@RULES.rule(
    "error", "app", fix="Send the system prompt on every call.", root_cause=True, explains=("instructions-stopped",)
)
def system_prompt_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The model saw a system prompt before, and sees none after.

    The usual cause is a chain: `previous_response_id` carries the history over, but `instructions` lasts for one
    request. System messages inside `input` are carried over, and count. Where the chain began outside the capture and
    may hold some, it is a warning if the call itself used to send `instructions`.
    """
    before, after = pair.turns
    for change in changes_for("system-prompt-lost", pair, comparison):
        evidence, protocol = of_change(pair, change), request_adapter(after.call)
        if _moved_into_message(pair, comparison):
            continue  # `system-prompt-changed` reports it
        if not _is_visible(after, comparison.after, comparison):
            if before.chained and before.system[0].outside_history and not after.call.value("prompt"):
                message = (
                    "Before, this chained call sent instructions. After, it sends none, and its past is not recorded."
                )
                yield Hit(message, evidence, "unseen", "warning", fix=_ON_EVERY_CALL)
        elif after.chained:
            message = (
                f"Before, the system prompt was sent on this turn. This call continues with {after.link} and sends no "
                f"{protocol.paths.system}, which {protocol.title} does not carry over."
            )
            yield Hit(message, evidence, "chained", fix=_ON_EVERY_CALL)
        else:
            field = f"{protocol.paths.system} or " if protocol.has(Feature.SYSTEM_FIELD) else ""
            yield Hit(f"Before, the call had a system prompt. After, it has no {field}system message.", evidence)


@RULES.rule(
    "error",
    "app",
    fix="Send the same text. If a part changes on every run, add its pattern to `volatile`.",
    root_cause=True,
    explains=("system-prompt-repeated",),
)
def system_prompt_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The system prompt is another text, is new, is there twice, or has moved into a user's message.

    A move between `instructions`, a system message and a developer message is no change, and neither are ids or
    the current date and time. Another fixed date or time is one.
    """
    for change in changes_for("system-prompt-lost", pair, comparison):
        if _moved_into_message(pair, comparison):
            message = "The system prompt has moved into a user's message, where it has less weight."
            yield Hit(message, of_change(pair, change), "moved")
    for change in changes_for("system-prompt-changed", pair, comparison):
        if change.keys or change.name != "text":
            yield field_changed(pair, change)
        elif _is_visible(pair.before, comparison.before, comparison):
            yield _text_changed(pair, comparison, change)


def _text_changed(pair: TurnPair, comparison: Comparison, change: Change) -> Hit:
    before, after = pair.turns
    was, now = text_of(before.system), text_of(after.system)
    evidence = of_change(pair, change)
    hit, path = Hit("", evidence), evidence[1].path
    if not was:
        return replace(hit, message=f"There is a system prompt in {path}, where there was none.", cause="added")

    def masked(text: str) -> str:
        return without_spaces(comparison.texts.mask(text))

    old, new = masked(was), masked(now)
    if (times := new.count(old)) > 1:
        message = f"The model sees the system prompt {times} times, where it saw it once."
        fix = f"Send it as instructions, or in input on the first turn alone: {_CHAIN_KEEPS_THEM}"
        return Hit(message, evidence, "repeated", fix=fix)
    lost = [item for item in before.system if masked(text_of([item])) not in new]
    if lost and len(after.system) < len(before.system) and new in old:
        message = f"Of {len(before.system)} system and developer messages, {len(lost)} did not reach {path}."
        return Hit(message, (of_item(before, lost[0]), evidence[1]), "partly lost", fix="Send every one of them.")
    if after.kept_system and len(after.system) > len(before.system) and new.endswith(old):
        message = f"The system prompt has been replaced, but {after.link} still gives the model the earlier one too."
        fix = f"Send a system prompt that changes as instructions: {_CHAIN_KEEPS_THEM}"
        return replace(hit, message=message, cause="kept", fix=fix)
    if new in old and new != old:
        message = f"The system prompt in {path} is only a part of what it was: {describe_edit(was, now)}."
        return replace(hit, message=message, cause="shortened")
    return replace(hit, message=f"The system prompt in {path} changed: {describe_edit(was, now)}.")
