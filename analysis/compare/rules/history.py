"""The dialogue that the model saw, chained or replayed."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.history import line_up, rewritten
from tapdiff.analysis.compare.rules.attachments import attachments
from tapdiff.analysis.compare.rules.registry import (
    FOLLOWS_FROM_CONTEXT,
    PAIR_RULES,
    history_path,
    item_at,
    protocol,
    sent,
)
from tapdiff.analysis.compare.text_similarity import distance, is_transcript, without_spaces
from tapdiff.analysis.compare.turns import context_sizes, is_user_turn, text_of
from tapdiff.analysis.conversation.canonical import CanonicalItem, canonical, dialogue
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.finding import Evidence, Hit
from tapdiff.analysis.findings.formatting import counted, listed, quoted, quoted_difference
from tapdiff.tap.model import Item

_MESSAGES = {"user": "user message", "assistant": "assistant message"}
_NOUNS = {
    "chat": _MESSAGES | {"call": "tool call", "result": "tool message"},
    "responses": _MESSAGES | {"call": "function_call item", "result": "function_call_output item"},
}


def _inventory(items: Sequence[Item], turn: Turn) -> str:
    counts = Counter(said.speaker for item in items if (said := canonical(item)))
    return listed(counted(count, _NOUNS[protocol(turn)][speaker]) for speaker, count in counts.items())


def _held(turn: Turn, comparison: Comparison) -> Evidence:
    return sent(turn, history_path(turn), counted(comparison.context_size[turn].items, "item"), public=True)


def _telling(items: Sequence[Item], pair: TurnPair) -> list[Item]:
    """Chat's tool results cannot hold files, so apps put them in a user message after the results. Less those."""
    rounds = [turn.new_items for turn in pair.turns if turn.new_items and turn.new_items[0].kind == "tool_result"]
    carriers = {item for news in rounds for item in news if item.role == "user" and attachments([item])}
    return [item for item in items if item not in carriers]


@PAIR_RULES.rule(
    "error",
    "app",
    fix="Replay the whole history in input, or pass the latest response's id as previous_response_id.",
    explains=(*FOLLOWS_FROM_CONTEXT, "attachment-lost", "history-added", "preamble-lost", "previous-response-id-stale"),
)
def history_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """Messages, tool calls or tool results that the model saw before do not reach it after.

    The context is rebuilt through `previous_response_id` and `conversation`, so a chain that holds the same history
    is no loss. Neither is a difference that only follows from an earlier answer.
    """
    lineup = line_up(pair, comparison)
    holder, after = pair.turns
    lost = _telling(lineup.lost, pair)
    if not lost and pair.drifted and (rewrite := rewritten(pair, comparison)):
        holder, lost = rewrite.earlier, rewrite.lost
    if not lost:
        return
    cause, fix, what = "", None, "at least " * lineup.cut + _inventory(lost, after)
    if len(lineup.after) == 1 and is_transcript(text_of(lineup.after), lineup.before):
        message = f"The history is written out as the text of one user message in {history_path(after)}, with no roles."
        cause, fix = "flattened", "Pass the list of messages itself, not a string made from it."
    elif added := _telling(lineup.added, pair):
        message = (
            f"The model no longer sees {what} of its history. "
            f"In place of that, {history_path(after, added[0])} gives it {_inventory(added, after)}."
        )
    else:
        source = f"input and the chain that {after.link} names" if after.chained else history_path(after)
        if protocol(after) == "responses" and not after.chained:
            source += ", and no previous_response_id or conversation supplies it"
        message = f"The model no longer sees {what} of its history. That is missing from {source}."
    yield Hit(message, (item_at(holder, lost[0]), _held(after, comparison)), cause, fix=fix, size=len(lost))


def _first_said(traffic: Traffic) -> dict[tuple[Turn, CanonicalItem | None], int]:
    """By each conversation's first turn, the place in its dialogue where each thing first stands."""
    places: dict[tuple[Turn, CanonicalItem | None], int] = {}
    extent = traffic.derived(context_sizes)
    for tree in traffic.conversations():
        for turn in tree:
            news = dialogue(turn.new_items)
            for place, item in enumerate((*news, *dialogue(turn.output)), extent[turn].items - len(news)):
                places.setdefault((tree[0], canonical(item)), place)
    return places


@PAIR_RULES.rule(
    "warning",
    "app",
    fix="Send each item once: chain or replay, not both.",
    explains=(*FOLLOWS_FROM_CONTEXT, "attachment-changed", "history-replayed-and-chained"),
)
def history_added(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The model sees messages after that it did not see before, or sees its history twice.

    It is billed for them. Doubled history is an error, and its usual cause is a call that both replays the history
    and chains with `previous_response_id`. So is a new conversation that continues another one.
    """
    lineup = line_up(pair, comparison)
    if not (added := _telling(lineup.added, pair)):
        return
    before, after = pair.turns
    was, now = (turn.response.usage.input if turn.response.usage else None for turn in pair.turns)
    billed = f" Input tokens went from {was:,} to {now:,}." if was and now and now > was else ""
    evidence, what = (
        (_held(before, comparison), item_at(after, added[0])),
        "at least " * lineup.cut + _inventory(added, after),
    )
    seen, places, root = (
        Counter(map(canonical, lineup.after)),
        comparison.after.derived(_first_said),
        comparison.pairing.first_turn(after),
    )
    start = comparison.context_size[after].items - len(lineup.after) if after.extends_parent else 0

    def is_doubled(said: CanonicalItem | None) -> bool:
        return seen[said] > 1 or places.get((root, said), start) < start

    if all(is_doubled(canonical(item)) for item in added):
        how = f": the request replays what {after.link} already supplies" if after.chained else ""
        yield Hit(f"The model sees {what} twice{how}.{billed}", evidence, "doubled", "error")
    elif before.parent is None and after.parent in comparison.pair_of and any(item.role == "user" for item in added):
        link = after.link if after.chained else history_path(after)
        message = f"Before, this call began a conversation. After, {link} gives it {what} of another one.{billed}"
        yield Hit(message, evidence, "shared", "error", fix="Keep a history, or a previous_response_id, for each user.")
    else:
        message = f"The model sees {what} in {history_path(after, added[0])} that it did not see before.{billed}"
        yield Hit(message, evidence, fix="Check that this context is meant to be there.", size=len(added))


@PAIR_RULES.rule(
    "warning",
    "app",
    fix="Send the same text. If a part changes on every run, add its pattern to `volatile`.",
    explains=FOLLOWS_FROM_CONTEXT,
)
def message_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """A message that the app wrote has other words.

    White space, timestamps, ids and quotes of an earlier answer are set aside, and so are answers that the app edits
    on both sides before it replays them.
    """
    before, after = pair.turns
    lineup = line_up(pair, comparison)
    for one, another in lineup.changed:
        edits_answers = (
            before.parent and after.parent and one.role == "assistant" and canonical(one) not in comparison.model_output
        )
        if edits_answers or not _telling([one], pair) or is_transcript(another.text, lineup.before):
            continue
        texts = text_of([one]), text_of([another])
        whole = text_of(before.system) + texts[0], text_of(after.system) + texts[1]
        if not any(comparison.texts.same(before, was, after, now) for was, now in (texts, whole)):
            paths = history_path(before, one), history_path(after, another)
            evidence = tuple(map(sent, pair.turns, paths, quoted_difference(*texts)))
            noun = _inventory([one], after).removeprefix("1 ")
            part = "arguments" if one.kind == "tool_call" else "text"
            message = f"The {noun} in {paths[1]} does not have the {part} that {paths[0]} had."
            yield Hit(message, evidence, noun, size=distance(*texts))
            return


@PAIR_RULES.rule("warning", "app", fix="Responses has no name on a message: put the speaker's name in the text.")
def speaker_names_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """`name` told several speakers apart before. After, the model cannot tell who said what."""
    before, after = pair.turns
    named = [item for item in before.sent if item.role == "user" and item.name]
    names = {str(item.name) for item in named}
    if (
        len(names) < 2
        or not pair.requests
        or comparison.ignores("name")
        or not any(item.name for item in before.new_items)
    ):
        return
    spoken = [item for item in after.new_items if item.role == "user"]
    if spoken and not any(item.name or any(name in item.text for name in names) for item in spoken):
        evidence = (
            sent(before, f"{named[0].path}.name", quoted(str(named[0].name))),
            sent(after, f"{spoken[0].path}.name"),
        )
        yield Hit(f"Before, name told {len(names)} speakers apart. After, the user messages have no name.", evidence)


def _preambles(turn: Turn) -> list[Item]:
    """What the model said on the way to the tool calls that this turn answers."""
    calling = turn.parent.output if turn.parent and not is_user_turn(turn) else ()
    return [item for item in dialogue(calling) if item.kind == "message"]


def _keeps_preambles(traffic: Traffic) -> bool:
    kept = [turn.extends_parent for turn in traffic.turns if _preambles(turn)]
    return bool(kept) and all(kept)


@PAIR_RULES.rule("warning", "app", fix="Replay every item of the answer, not only its tool calls.")
def preamble_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The model wrote text beside its tool calls, and the app replays the calls without it. Before, it kept such text.

    The model does not see what it has told the user, and may say it again.
    """
    after = pair.after
    if after.extends_parent or not after.parent or not (said := _preambles(after)):
        return
    held = without_spaces(text_of(item for item in after.sent if item.role == "assistant"))
    lost = [item for item in said if without_spaces(text_of([item])) not in held]
    if lost and after.past_known and comparison.before.derived(_keeps_preambles):
        message = f"The text that came with the model's tool calls is not replayed in {history_path(after)}."
        yield Hit(message, (item_at(after.parent, lost[0]), _held(after, comparison)))
