"""Changes in the history that the model sees, whether it is chained or replayed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tapdiff.analysis.compare.changes import changes_for, items_of
from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.context import histories, rewritten_tool_rounds
from tapdiff.analysis.compare.rules.registry import (
    PAIR_RULES,
    SEND_SAME_TEXT,
    change_hit,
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
from tapdiff.analysis.findings.difference import ANY_VALUE_LOST, Difference
from tapdiff.analysis.findings.evidence import in_request
from tapdiff.analysis.findings.finding import Evidence, Hit, Severity, Stage
from tapdiff.analysis.findings.formatting import counted, listed
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.analysis.findings.terms import terms_of
from tapdiff.analysis.report.shared_paths import inner_path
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
        return Message("{} message", Name(item.role or "user"))
    terms, is_function = terms_of(request_adapter(turn.call)), "function" in (item.wire_type or "function")
    if item.kind == "tool_call" and is_function:
        return terms.tool_call
    if item.kind == "tool_result" and (is_function or item.role):
        return terms.tool_result
    return Message("{} item", Name(item.wire_type))


def _inventory(items: Sequence[Item], turn: Turn, *, at_least: bool = False) -> Message:
    """Return a phrase such as "2 user messages and 1 tool call". An unknown item is described by its fields."""
    counts = Counter(item_noun(item, turn) for item in items)
    unknown = (wire.mapping(parsed(item.extra)) for item in items if item.kind == "other")
    fields = dict.fromkeys(path for extra in unknown for path in _field_paths(extra))
    phrase = listed(Message("{:,} {}" if count == 1 else "{:,} {}s", count, noun) for noun, count in counts.items())
    phrase = Message("at least {}", phrase) if at_least else phrase
    return Message("{} (with {})", phrase, listed(map(inner_path, fields))) if fields else phrase


def _field_paths(fields: wire.Object) -> Iterator[str]:
    for name, value in fields.items():
        yield from [f"{name}.{inner}" for inner in wire.mapping(value)] or [name]


def _history_size(turn: Turn, comparison: Comparison) -> Evidence:
    return in_request(turn.call, history_path(turn), counted(comparison.context_size[turn].items, "item"))


def _is_flattened(pair: TurnPair, comparison: Comparison) -> bool:
    ends = histories(pair, comparison)
    return len(ends.after) == 1 and len(ends.before) > 1 and is_transcript(text_of(ends.after), ends.before)


def _unseen_history(turn: Turn, partner: Turn, comparison: Comparison) -> WirePath | None:
    """Return the path that gives a first turn a history from outside the capture, if its partner has no such thing."""
    if turn.parent or turn.past_known or not partner.past_known or not turn.call.request:
        return None
    if comparison.context_size[partner].items > comparison.context_size[turn].items:
        return None  # it may replay that history
    stored = (item.path for item in turn.sent if item.kind == "reference" or item.wire_type == "compaction")
    return WirePath(turn.link) if turn.chained else next(map(WirePath, stored), None)


@RULES.rule(
    "error",
    "app",
    title="Part of the history is missing",
    fix="Send the whole history.",
    fixes={"responses": "Replay the whole history in input, or pass the latest response's id as previous_response_id."},
    root_cause=True,
    explains=("attachment-lost", "history-added", "preamble-lost", "previous-response-id-stale"),
)
def history_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """Messages, tool calls, tool results or other items that the model got in BEFORE do not reach it in AFTER.

    tapdiff follows `previous_response_id` and `conversation`, so a chain that holds the same history is not a loss.
    Neither is a difference that only comes from the model's own earlier answers.
    """
    holder, after = pair.turns
    path = history_path(after)
    if link := _unseen_history(holder, after, comparison):
        message = Message("Before, {} gave the model a history that is not in the capture. After, nothing does.", link)
        evidence = in_request(holder.call, link, Message("set")), _history_size(after, comparison)
        yield Hit(message, evidence, "unseen", "warning" if link == "conversation" else None)  # it may have been empty
    changes = changes_for("history-lost", pair, comparison)
    lost = items_of(change.source for change in changes)
    if (lost or changes_for("message-changed", pair, comparison)) and _is_flattened(pair, comparison):
        message = Message("The history is written out as the text of one user message in {}, with no roles.", path)
        evidence = of_item(holder, (lost or histories(pair, comparison).before)[0]), _history_size(after, comparison)
        fix = Message("Pass the list of messages itself, not a string made from it.")
        yield Hit(message, evidence, "flattened", fix=fix)
        return
    if not lost and pair.drifted and (rewrite := rewritten_tool_rounds(pair, comparison)):
        holder, lost = rewrite.earlier, rewrite.lost
    if not lost:
        return
    additions = changes_for("history-added", pair, comparison)
    if added := items_of(change.target for change in additions):
        why = Message("In place of that, {} has {}.", history_path(after, added[0]), _inventory(added, after))
    elif after.chained:
        why = Message("It is not in {}, or in the stored history that {} refers to.", path, WirePath(after.link))
    elif request_adapter(after.call).has(Feature.CHAINING):
        why = Message("It is not in {}, and no previous_response_id or conversation supplies it.", path)
    else:
        why = Message("It is not in {}.", path)
    truncated = histories(pair, comparison).truncated
    message = Message(
        "The model no longer gets {} of its history. {}", _inventory(lost, after, at_least=truncated), why
    )
    evidence = of_item(holder, lost[0]), _history_size(after, comparison)
    if truncated or not changes:
        yield Hit(message, evidence)
    else:
        changes = [*changes, *additions, *changes_for("attachment-lost", pair, comparison)]
        yield change_hit(pair, comparison, changes, message, evidence=evidence)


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
    title="The history has extra items",
    fix="Send each item once: either chain with previous_response_id or send the history, not both.",
    root_cause=True,
    explains=("attachment-changed", "history-replayed-and-chained"),
)
def history_added(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The model gets messages in AFTER that it did not get in BEFORE, or gets its history twice.

    The extra items are billed as input. A history is usually doubled by a call that both sends it and chains with
    `previous_response_id`. A new conversation may also continue another one by mistake.
    """
    before, after = pair.turns
    check_intent = Message("Remove these items, or accept the change if the model is meant to get them.")
    if (link := _unseen_history(after, before, comparison)) and link != "conversation":
        message = Message("{} now gives the model a history that is not in the capture. Before, nothing did.", link)
        evidence = _history_size(before, comparison), in_request(after.call, link, Message("set"))
        yield Hit(message, evidence, "unseen", "warning", fix=Message("Check that the model is meant to get it."))
    changes = changes_for("history-added", pair, comparison)
    if not (added := items_of(change.target for change in changes)):
        return
    was, now = (turn.response.usage.input if turn.response.usage else None for turn in pair.turns)
    billed = Message(" Input tokens went from {:,} to {:,}.", was, now) if was and now and now > was else ""
    evidence = _history_size(before, comparison), of_item(after, added[0])
    truncated = histories(pair, comparison).truncated
    what = _inventory(added, after, at_least=truncated)
    if _are_duplicates(added, pair, comparison):
        how = Message(": the request repeats what {} already supplies", WirePath(after.link)) if after.chained else ""
        yield Hit(Message("The model gets {} twice{}.{}", what, how, billed), evidence, "doubled")
    elif before.parent is None and after.parent in comparison.pair_of and any(item.role == "user" for item in added):
        link = WirePath(after.link) if after.chained else history_path(after)
        message = Message(
            "Before, this call began a new conversation. After, {} gives it {} from another one.{}", link, what, billed
        )
        fix = Message("Keep a separate {} for each user.", link if after.chained else Message("history"))
        yield Hit(message, evidence, "shared", fix=fix)
    else:
        path = history_path(after, added[0])
        message = Message("The model gets {} in {} that it did not get before.{}", what, path, billed)
        stated = [] if truncated else [*changes, *changes_for("attachment-changed", pair, comparison)]
        yield change_hit(pair, comparison, stated, message, fix=check_intent, evidence=evidence)


def field_changed(pair: TurnPair, comparison: Comparison, change: Change) -> Hit:
    """Return the hit for a change in any field of an item or a part, whether or not tapdiff knows the field."""
    item, field = change.locations[-1].item, path_suffix(change.keys)[1:] or "content"
    noun = item_noun(item, pair.after) if item else Message("item")
    if change.kind is not ChangeKind.CHANGED:
        clause = Message("is new" if change.kind is ChangeKind.ADDED else "is no longer sent")
    elif change.is_public:
        clause = Message("changed from {} to {}", *(one.value for one in of_change(pair, change)))
    else:
        clause = Message("has a different value")
    may_have_no_form = change.kind is not ChangeKind.CHANGED and crosses_protocols(pair)
    severity = _MINOR_FIELDS.get(change.keys and change.keys[0], "warning" if may_have_no_form else "error")
    if change.keys == ("cache_control",) and crosses_vendors(pair):
        severity = "note"  # other vendors cache without marks, and `cache-lost` goes by the tokens
    message = Message("In the {}, {} {}.", noun, WirePath(change.locations[-1].path), clause)
    fix = Message("Restore the value, or accept the change. To allow any value, add its path to `ignore-fields`.")
    return change_hit(pair, comparison, [change], message, f"{noun} {field}", severity, fix=fix)


@RULES.rule("error", "app", title="A message changed", fix=SEND_SAME_TEXT, root_cause=True)
def message_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """A message or other item that the app wrote has a different text, role, position or field.

    These are not changes: white space, timestamps, ids, quotes of an earlier answer, and answers that the app edits in
    both runs before it sends them back.

    The finding is a warning if the field exists in only one of the two protocols, if it only affects caching, or if
    the item is the result of a tool call that was not recorded. It is also a warning if several conversations begin
    alike and the message changed a lot, since tapdiff may then have paired the wrong two.
    """
    changes = changes_for("message-changed", pair, comparison)
    if not changes or _is_flattened(pair, comparison):
        return  # `history-lost` reports a flattened history
    for change in changes:
        hit = (field_changed if change.keys else _content_changed)(pair, comparison, change)
        if comparison.pairing.is_guess(pair.before):
            message = Message("{} The two calls may belong to different conversations.", hit.message)
            hit = replace(hit, message=message, severity="warning")
        elif _is_result_of_unseen_call(change, pair.after):
            hit = replace(hit, severity=hit.severity if hit.severity == "note" else "warning")
        yield hit


def _is_result_of_unseen_call(change: Change, turn: Turn) -> bool:
    """The model may have called the tool with other arguments, before the capture began."""
    return not turn.past_known and any(place.item and place.item.kind == "tool_result" for place in change.locations)


def _content_changed(pair: TurnPair, comparison: Comparison, change: Change) -> Hit:
    old_path, path = (WirePath(one.path) for one in of_change(pair, change))
    old_noun, noun = (item_noun(side.item, pair.after) if side.item else Message("item") for side in change.locations)
    subject = Message("The {} in {}", noun, path)
    if change.reason is Reason.ROLE:
        message = Message("{} has the text that the {} in {} had.", subject, old_noun, old_path)
        return change_hit(pair, comparison, [change], message, "role", fix=Message("Keep each message's role."))
    if change.reason is not None:
        message = Message("{} is in a different place in the history.", subject)
        return change_hit(pair, comparison, [change], message, "order", fix=Message("Keep the items in order."))
    was, now = (str(value_of(side)) for side in sides_of(change))
    return change_hit(pair, comparison, [change], Message("{} changed: {}.", subject, describe_edit(was, now)), noun)


@RULES.rule(
    "warning",
    "app",
    title="Messages no longer name their speaker",
    fix="Put the speaker's name in the text. Only Chat has a name field on a message.",
)
def speaker_names_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """BEFORE used `name` to tell several speakers apart. In AFTER, the model cannot tell who wrote what.

    The finding is a note if there was only one name, or if the names are now in the text.
    """
    if not (changes := changes_for("speaker-names-lost", pair, comparison)):
        return
    names = {item.name for item in pair.before.sent if item.role == "user" and item.name}
    text = text_of(item for item in pair.after.new_items if item.role == "user")
    evidence = of_change(pair, changes[0])
    is_needed = len(names) > 1 and not any(name in text for name in names)
    # Each conversation has its own speakers, so the difference is that names are gone, whichever they were.
    field = "names of several speakers" if is_needed else "name of a speaker"
    stated = (Difference(field, (ANY_VALUE_LOST,), [change.locations[0].value for change in changes], is_loss=True),)
    if is_needed:
        message = Message(
            "Before, the name field identified {} speakers. After, the user messages have no name.", len(names)
        )
        yield Hit(message, evidence, differences=stated)
    else:
        message = Message("{} is no longer sent.", WirePath(evidence[0].path))
        yield Hit(message, evidence, "harmless", "note", differences=stated)


def _preambles(turn: Turn) -> list[Item]:
    """Return the text that the model wrote beside the tool calls that this turn answers."""
    answer = turn.parent.output if turn.parent and not is_user_turn(turn) else ()
    return [item for item in dialogue(answer) if item.kind == "message"]


def _preambles_kept(traffic: Traffic) -> set[bool]:
    return {turn.extends_parent for turn in traffic.turns if _preambles(turn)}


@RULES.rule(
    "warning",
    "app",
    title="Text beside tool calls is not sent back",
    fix="Send back every item of the answer, not only its tool calls.",
)
def preamble_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The model wrote text along with its tool calls, and the app leaves that text out of the next request.

    In BEFORE, the app kept such text. Without it, the model cannot see what it has told the user, and may repeat it.
    """
    after = pair.after
    if after.extends_parent or not after.parent or not (preambles := _preambles(after)):
        return
    replayed = without_spaces(text_of(item for item in after.sent if item.role == "assistant"))
    lost = [item for item in preambles if without_spaces(text_of([item])) not in replayed]
    if lost and after.past_known and comparison.before.whole(_preambles_kept) == {True}:
        message = Message("The text that came with the model's tool calls is missing from {}.", history_path(after))
        yield Hit(message, (of_item(after.parent, lost[0]), _history_size(after, comparison)))
