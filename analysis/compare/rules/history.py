"""Changes in the history that the model sees, whether it is chained or replayed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tapdiff.analysis.compare.changes import changes_for, items_of
from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.context import histories, rewritten_tool_rounds
from tapdiff.analysis.compare.rules.registry import (
    PAIR_RULES,
    crosses_protocols,
    crosses_vendors,
    describe_edit,
    history_path,
    of_change,
    of_item,
    sides_of,
    value_of,
)
from tapdiff.analysis.compare.text_similarity import is_transcript, without_spaces
from tapdiff.analysis.compare.turns import context_sizes, in_history, is_user_turn, text_of
from tapdiff.analysis.conversation.canonical import CanonicalItem, canonical, dialogue
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff import Change, ChangeKind, Reason
from tapdiff.analysis.diff.change import path_suffix
from tapdiff.analysis.diff.json_values import parsed
from tapdiff.analysis.findings.evidence import in_request
from tapdiff.analysis.findings.finding import Evidence, Hit, Severity, Stage
from tapdiff.analysis.findings.formatting import counted, listed
from tapdiff.analysis.findings.message import Message
from tapdiff.tap.model import Item
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import Feature
from tapdiff.tap.protocols.registry import request_adapter

RULES = PAIR_RULES.at(Stage.CONTEXT)

# Fields of an item or a part that leave its content as it is.
_MINOR_FIELDS: dict[object, Severity] = {
    "cache_control": "warning",
    "prompt_cache_breakpoint": "warning",
    "filename": "warning",  # often that of a temporary file
    "role": "note",  # developer for system; any other role is a change of the whole item
    "annotations": "note",
    "annotation_spans": "note",
    "logprobs": "note",
    "status": "note",
}


def item_noun(item: Item, turn: Turn) -> str:
    """Return what the turn's protocol calls an item. It may come from the other side."""
    if item.kind == "message":
        return f"{item.role or 'user'} message"
    terms, is_function = request_adapter(turn.call).terms, "function" in (item.wire_type or "function")
    if item.kind == "tool_call" and is_function:
        return terms.tool_call
    return terms.tool_result if item.kind == "tool_result" and (is_function or item.role) else f"{item.wire_type} item"


def _inventory(items: Sequence[Item], turn: Turn) -> str:
    """Return a phrase such as "2 user messages and 1 tool call". An unknown item is described by its fields."""
    counts = Counter(item_noun(item, turn) for item in items)
    unknown = (wire.mapping(parsed(item.extra)) for item in items if item.kind == "other")
    fields = dict.fromkeys(path for extra in unknown for path in _field_paths(extra))
    phrase = listed(Message("{:,} {}" if count == 1 else "{:,} {}s", count, noun) for noun, count in counts.items())
    return f"{phrase} (with {listed(fields)})" if fields else phrase


def _field_paths(fields: wire.Object) -> Iterator[str]:
    for name, value in fields.items():
        yield from [f"{name}.{inner}" for inner in wire.mapping(value)] or [name]


def _history_size(turn: Turn, comparison: Comparison) -> Evidence:
    return in_request(turn.call, history_path(turn), counted(comparison.context_size[turn].items, "item"), public=True)


def _is_flattened(pair: TurnPair, comparison: Comparison) -> bool:
    ends = histories(pair, comparison)
    return len(ends.after) == 1 and len(ends.before) > 1 and is_transcript(text_of(ends.after), ends.before)


def _unseen_history(turn: Turn, partner: Turn, comparison: Comparison) -> str | None:
    """Return the path that gives a first turn a history from outside the capture, if its partner has no such thing."""
    if turn.parent or turn.past_known or not partner.past_known or not turn.call.request:
        return None
    if comparison.context_size[partner].items > comparison.context_size[turn].items:
        return None  # it may replay that history
    stored = (item.path for item in turn.sent if item.kind == "reference" or item.wire_type == "compaction")
    return str(turn.link) if turn.chained else next(stored, None)


@RULES.rule(
    "error",
    "app",
    fix="Send the whole history.",
    fixes={"responses": "Replay the whole history in input, or pass the latest response's id as previous_response_id."},
    root_cause=True,
    explains=("attachment-lost", "history-added", "preamble-lost", "previous-response-id-stale"),
)
def history_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """Messages, tool calls, tool results or other items that the model saw before do not reach it after.

    The context is rebuilt through `previous_response_id` and `conversation`, so a chain that holds the same history
    is no loss. Neither is a difference that only follows from an earlier answer.
    """
    holder, after = pair.turns
    if link := _unseen_history(holder, after, comparison):
        message = f"Before, {link} gave the model a history that is not in the capture. After, nothing does."
        evidence = in_request(holder.call, link, "set", public=True), _history_size(after, comparison)
        yield Hit(message, evidence, "unseen", "warning" if link == "conversation" else None)  # it may have been empty
    lost = items_of(change.source for change in changes_for("history-lost", pair, comparison))
    if (lost or changes_for("message-changed", pair, comparison)) and _is_flattened(pair, comparison):
        message = f"The history is written out as the text of one user message in {history_path(after)}, with no roles."
        evidence = of_item(holder, (lost or histories(pair, comparison).before)[0]), _history_size(after, comparison)
        yield Hit(message, evidence, "flattened", fix="Pass the list of messages itself, not a string made from it.")
        return
    if not lost and pair.drifted and (rewrite := rewritten_tool_rounds(pair, comparison)):
        holder, lost = rewrite.earlier, rewrite.lost
    if not lost:
        return
    what = "at least " * histories(pair, comparison).truncated + _inventory(lost, after)
    message = f"The model no longer sees {what} of its history. "
    if added := items_of(change.target for change in changes_for("history-added", pair, comparison)):
        message += f"In place of that, {history_path(after, added[0])} gives it {_inventory(added, after)}."
    elif after.chained:
        message += f"That is missing from {history_path(after)} and the chain that {after.link} names."
    elif request_adapter(after.call).has(Feature.CHAINING):
        message += (
            f"That is missing from {history_path(after)}, and no previous_response_id or conversation supplies it."
        )
    else:
        message += f"That is missing from {history_path(after)}."
    yield Hit(message, (of_item(holder, lost[0]), _history_size(after, comparison)))


def _first_positions(traffic: Traffic) -> dict[tuple[Turn, CanonicalItem | None], int]:
    """Return where each item first occurs in a conversation's history, by the first turn and the item's content."""
    positions: dict[tuple[Turn, CanonicalItem | None], int] = {}
    sizes = traffic.derived(context_sizes)
    for conversation in traffic.conversations():
        for turn in conversation:
            new_items = list(filter(in_history, turn.new_items))
            items = (*new_items, *filter(in_history, turn.output))
            for position, item in enumerate(items, sizes[turn].items - len(new_items)):
                positions.setdefault((conversation[0], canonical(item)), position)
    return positions


def _are_duplicates(added: Sequence[Item], pair: TurnPair, comparison: Comparison) -> bool:
    """Return whether the history already holds each of them, in the part that was diffed or before it."""
    after, end = pair.after, histories(pair, comparison).after
    counts, first_turn = Counter(map(canonical, end)), comparison.pairing.first_turn(after)
    start = comparison.context_size[after].items - len(end) if after.extends_parent else 0
    positions = comparison.after.derived(_first_positions)
    return all(
        content and (counts[content] > 1 or positions.get((first_turn, content), start) < start)
        for content in map(canonical, added)
    )


@RULES.rule(
    "error",
    "app",
    fix="Send each item once: chain or replay, not both.",
    root_cause=True,
    explains=("attachment-changed", "history-replayed-and-chained"),
)
def history_added(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The model sees messages after that it did not see before, or sees its history twice.

    It is billed for them. The usual cause of a doubled history is a call that both replays the history and chains
    with `previous_response_id`. A new conversation may also continue another one by mistake.
    """
    if (link := _unseen_history(pair.after, pair.before, comparison)) and link != "conversation":
        message = f"After, {link} gives the model a history that is not in the capture. Before, nothing did."
        evidence = _history_size(pair.before, comparison), in_request(pair.after.call, link, "set", public=True)
        yield Hit(message, evidence, "unseen", "warning", fix="Check that this context is meant to be there.")
    if not (added := items_of(change.target for change in changes_for("history-added", pair, comparison))):
        return
    before, after = pair.turns
    was, now = (turn.response.usage.input if turn.response.usage else None for turn in pair.turns)
    billed = f" Input tokens went from {was:,} to {now:,}." if was and now and now > was else ""
    evidence = _history_size(before, comparison), of_item(after, added[0])
    what = "at least " * histories(pair, comparison).truncated + _inventory(added, after)
    if _are_duplicates(added, pair, comparison):
        how = f": the request replays what {after.link} already supplies" if after.chained else ""
        yield Hit(f"The model sees {what} twice{how}.{billed}", evidence, "doubled")
    elif before.parent is None and after.parent in comparison.pair_of and any(item.role == "user" for item in added):
        link = after.link if after.chained else history_path(after)
        message = f"Before, this call began a conversation. After, {link} gives it {what} of another one.{billed}"
        yield Hit(message, evidence, "shared", fix=f"Keep a {link if after.chained else 'history'} for each user.")
    else:
        message = f"The model sees {what} in {history_path(after, added[0])} that it did not see before.{billed}"
        yield Hit(message, evidence, fix="Check that this context is meant to be there.")


def field_changed(pair: TurnPair, change: Change) -> Hit:
    """Return the hit for a change in any field of an item or a part, whether or not tapdiff knows the field."""
    item, field = change.locations[-1].item, path_suffix(change.keys)[1:] or "content"
    noun = item_noun(item, pair.after) if item else "item"
    evidence = of_change(pair, change)
    if change.kind is not ChangeKind.CHANGED:
        clause = "is new" if change.kind is ChangeKind.ADDED else "is no longer sent"
    elif change.is_public:
        clause = f"was {evidence[0].value}, and is {evidence[1].value}"
    else:
        clause = "has another value"
    may_have_no_form = change.kind is not ChangeKind.CHANGED and crosses_protocols(pair)
    severity = _MINOR_FIELDS.get(change.keys and change.keys[0], "warning" if may_have_no_form else "error")
    if change.keys == ("cache_control",) and crosses_vendors(pair):
        severity = "note"  # other vendors cache without marks, and `cache-lost` goes by the tokens
    fix = "Send the same value, or add the field's path to `ignore-fields` if this is meant."
    return Hit(f"In the {noun}, {change.locations[-1].path} {clause}.", evidence, f"{noun} {field}", severity, fix=fix)


@RULES.rule(
    "error",
    "app",
    fix="Send the same text. If a part changes on every run, add its pattern to `volatile`.",
    root_cause=True,
)
def message_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """A message or another item that the app wrote has other words, another role or place, or other fields.

    White space, timestamps, ids and quotes of an earlier answer are set aside, and so are answers that the app edits
    on both sides before it replays them. A field that only one of the two protocols has is a warning, and so is one
    that only affects caching. So is a much changed message in one of several conversations that open alike, since the
    wrong two may have been paired, and the result of a tool call that is not in the capture.
    """
    changes = changes_for("message-changed", pair, comparison)
    if not changes or _is_flattened(pair, comparison):
        return  # `history-lost` reports a flattened history
    hits: dict[str, Hit] = {}
    for change in changes:
        hit = field_changed(pair, change) if change.keys else _content_changed(pair, change)
        if comparison.pairing.is_guess(pair.before):
            hit = replace(
                hit, message=f"{hit.message} The two calls may belong to different conversations.", severity="warning"
            )
        elif _is_result_of_unseen_call(change, pair.after):
            hit = replace(hit, severity=hit.severity if hit.severity == "note" else "warning")
        hits.setdefault(hit.cause, hit)
    yield from hits.values()


def _is_result_of_unseen_call(change: Change, turn: Turn) -> bool:
    """The model may have called the tool with other arguments, before the capture began."""
    return not turn.past_known and any(place.item and place.item.kind == "tool_result" for place in change.locations)


def _content_changed(pair: TurnPair, change: Change) -> Hit:
    evidence = of_change(pair, change)
    old_noun, noun = (item_noun(side.item, pair.after) if side.item else "item" for side in change.locations)
    subject = f"The {noun} in {evidence[1].path}"
    if change.reason is Reason.ROLE:
        return Hit(
            f"{subject} has the text that the {old_noun} in {evidence[0].path} had.",
            evidence,
            "role",
            fix="Keep each message's role.",
        )
    if change.reason is not None:
        return Hit(f"{subject} is in another place in the history.", evidence, "order", fix="Keep the items in order.")
    was, now = (str(value_of(side)) for side in sides_of(change))
    return Hit(f"{subject} changed: {describe_edit(was, now)}.", evidence, noun)


@RULES.rule("warning", "app", fix="Only Chat has a name on a message: put the speaker's name in the text.")
def speaker_names_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """`name` told several speakers apart before. After, the model cannot tell who wrote what.

    It is a note where there was only one name, or where the names are now in the text.
    """
    if not (changes := changes_for("speaker-names-lost", pair, comparison)):
        return
    names = {item.name for item in pair.before.sent if item.role == "user" and item.name}
    text = text_of(item for item in pair.after.new_items if item.role == "user")
    evidence = of_change(pair, changes[0])
    if len(names) > 1 and not any(name in text for name in names):
        yield Hit(f"Before, name told {len(names)} speakers apart. After, the user messages have no name.", evidence)
    else:
        yield Hit(f"{evidence[0].path} is no longer sent.", evidence, "harmless", "note")


def _preambles(turn: Turn) -> list[Item]:
    """Return the text that the model wrote beside the tool calls that this turn answers."""
    answer = turn.parent.output if turn.parent and not is_user_turn(turn) else ()
    return [item for item in dialogue(answer) if item.kind == "message"]


def _keeps_preambles(traffic: Traffic) -> bool:
    kept = [turn.extends_parent for turn in traffic.turns if _preambles(turn)]
    return bool(kept) and all(kept)


@RULES.rule("warning", "app", fix="Replay every item of the answer, not only its tool calls.")
def preamble_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The model wrote text beside its tool calls, and the app replays the calls without it. Before, it kept such text.

    The model does not see what it has told the user, and may say it again.
    """
    after = pair.after
    if after.extends_parent or not after.parent or not (preambles := _preambles(after)):
        return
    replayed = without_spaces(text_of(item for item in after.sent if item.role == "assistant"))
    lost = [item for item in preambles if without_spaces(text_of([item])) not in replayed]
    if lost and after.past_known and comparison.before.derived(_keeps_preambles):
        message = f"The text that came with the model's tool calls is not replayed in {history_path(after)}."
        yield Hit(message, (of_item(after.parent, lost[0]), _history_size(after, comparison)))
