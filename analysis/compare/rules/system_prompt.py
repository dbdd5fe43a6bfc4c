"""Changes in the system prompt that the model sees, on every turn."""

from collections.abc import Iterator
from itertools import islice

from tapdiff.analysis.compare.changes import changes_for
from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.rules.history import field_changed
from tapdiff.analysis.compare.rules.registry import (
    PAIR_RULES,
    SEND_SAME_TEXT,
    change_hit,
    describe_edit,
    of_change,
    of_item,
    protocol_title,
)
from tapdiff.analysis.compare.text_similarity import without_spaces
from tapdiff.analysis.compare.turns import text_of
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff import Change
from tapdiff.analysis.findings.finding import Hit, Stage
from tapdiff.analysis.findings.message import Message, WirePath
from tapdiff.tap.protocols.base import Feature
from tapdiff.tap.protocols.registry import request_adapter
from tapdiff.tap.redact.keyed_digests import changed_marks

RULES = PAIR_RULES.at(Stage.CONTEXT)

_ON_EVERY_CALL = Message("Pass instructions on every call.")
_CHAIN_KEEPS_THEM = Message("A chain keeps every system message that was sent in input.")


def _never_in_history(traffic: Traffic) -> bool:
    """Return whether the app sends system prompts, and never where a chain would keep them."""
    return traffic.whole(_outside_history) == {True}


def _outside_history(traffic: Traffic) -> set[bool]:
    return {item.outside_history for turn in traffic.turns for item in turn.system}


def _is_visible(turn: Turn, side: Traffic, comparison: Comparison) -> bool:
    """Return False where a stored history that the capture does not show may hold the system prompt."""
    if turn.past_known or turn.system or comparison.pairing.first_turn(turn).system:
        return True
    return turn.link == "previous_response_id" and not turn.call.value("prompt") and _never_in_history(side)


def _moved_into_message(pair: TurnPair, comparison: Comparison) -> bool:
    after = pair.after
    items = (*(comparison.pairing.first_turn(after).sent if after.chained else ()), *after.sent)
    user_text = text_of(item for item in items if item.role == "user")
    return without_spaces(text_of(pair.before.system)) in without_spaces(user_text)


@RULES.rule(
    "error",
    "app",
    title="The system prompt is no longer sent",
    fix="Send the system prompt on every call.",
    root_cause=True,
    explains=("instructions-stopped",),
)
def system_prompt_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The model got a system prompt in BEFORE, and gets none in AFTER.

    The usual cause is a chain: `previous_response_id` carries the history over, but `instructions` lasts for one
    request. System messages inside `input` are carried over, and count as a system prompt.

    If the chain began before the recording did, it may hold such a message. The finding is then a warning, and is
    only made where this call used to send `instructions`.
    """
    before, after = pair.turns
    protocol = request_adapter(after.call)
    path = WirePath(protocol.paths.system)
    for change in changes_for("system-prompt-lost", pair, comparison):
        if _moved_into_message(pair, comparison):
            continue  # `system-prompt-changed` reports it
        if not _is_visible(after, comparison.after, comparison):
            if before.chained and before.system[0].outside_history and not after.call.value("prompt"):
                message = Message(
                    "This chained call no longer sends instructions. The start of its chain was not recorded, so the "
                    "model may have no system prompt."
                )
                yield change_hit(pair, comparison, [change], message, "unseen", "warning", fix=_ON_EVERY_CALL)
        elif after.chained:
            message = Message(
                "Before, the system prompt was sent on this turn. This call continues with {} and sends no {}, "
                "which {} does not carry over.",
                WirePath(after.link),
                path,
                protocol_title(after),
            )
            yield change_hit(pair, comparison, [change], message, "chained", fix=_ON_EVERY_CALL)
        else:
            field = Message("{} or ", path) if protocol.has(Feature.SYSTEM_FIELD) else ""
            message = Message("Before, the call had a system prompt. After, it has no {}system message.", field)
            yield change_hit(pair, comparison, [change], message)


@RULES.rule(
    "error",
    "app",
    title="The system prompt changed",
    fix=SEND_SAME_TEXT,
    root_cause=True,
    explains=("system-prompt-repeated",),
)
def system_prompt_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The system prompt was edited, is new, is sent twice, or has moved into a user message.

    Moving it between `instructions`, a system message and a developer message is not a change. Ids and the current
    date and time may differ too. A fixed date or time that was edited is a change.
    """
    for change in changes_for("system-prompt-lost", pair, comparison):
        if _moved_into_message(pair, comparison):
            message = Message("The system prompt has moved into a user message, where the model gives it less weight.")
            yield change_hit(pair, comparison, [change], message, "moved")
    for change in changes_for("system-prompt-changed", pair, comparison):
        if change.keys or change.name != "text":
            yield field_changed(pair, comparison, change)
        elif _is_visible(pair.before, comparison.before, comparison):
            yield _text_changed(pair, comparison, change)


def _text_changed(pair: TurnPair, comparison: Comparison, change: Change) -> Hit:
    before, after = pair.turns
    was, now = text_of(before.system), text_of(after.system)
    evidence = of_change(pair, change)
    path = WirePath(evidence[1].path)
    if not was:
        message = Message("There is a system prompt in {}, where there was none.", path)
        return change_hit(pair, comparison, [change], message, "added")

    def masked(text: str) -> str:
        return without_spaces(comparison.texts.mask(text))

    old, new = masked(was), masked(now)
    if (times := new.count(old)) > 1:
        message = Message("The model gets the system prompt {} times, where it got it once.", times)
        fix = Message("Send it as instructions, or in input on the first turn only. {}", _CHAIN_KEEPS_THEM)
        return Hit(message, evidence, "repeated", fix=fix)
    lost = [item for item in before.system if masked(text_of([item])) not in new]
    if lost and len(after.system) < len(before.system) and new in old:
        message = Message(
            "Of {} system and developer messages, {} did not reach {}.", len(before.system), len(lost), path
        )
        fix, shown = Message("Send every one of them."), (of_item(before, lost[0]), evidence[1])
        return change_hit(pair, comparison, [change], message, "partly lost", fix=fix, evidence=shown)
    if after.kept_system and len(after.system) > len(before.system) and new.endswith(old):
        message = Message(
            "The system prompt was replaced, but {} still gives the model the earlier one too.", WirePath(after.link)
        )
        fix = Message("If the system prompt changes between turns, send it as instructions. {}", _CHAIN_KEEPS_THEM)
        return Hit(message, evidence, "kept", fix=fix)
    message = Message("The system prompt in {} changed: {}.", path, describe_edit(was, now))
    return change_hit(pair, comparison, [change], message, "shortened" if new in old and new != old else "")


@RULES.rule(
    "error", "app", title="A redacted value changed", fix="Send the same value, or ignore this rule.", root_cause=True
)
def redacted_value_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """A redacted secret in the system prompt or in a user's message changed, although its placeholder is the same.

    The placeholder of a short secret holds only a checksum, which two values can share. Captures made on the same
    machine also hold a keyed digest of each secret, and here those digests differ.
    """
    for mark in changed_marks(pair.before.call.secret_digests, pair.after.call.secret_digests):
        evidence = []
        for turn in pair.turns:
            items = (item for item in (*turn.system, *turn.new_items) if item.is_instruction or item.role == "user")
            holding = (item for item in items if mark in comparison.texts.mask_quotes(turn, item.text))
            evidence += [of_item(turn, item) for item in islice(holding, 1)]
        if len(evidence) == len(pair.turns):
            yield Hit(Message("A redacted value changed, although its placeholder is the same."), tuple(evidence))
