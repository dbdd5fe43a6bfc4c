"""Chooses which part of a pair's histories to diff, and removes what only follows from the model's own output.

A history is rebuilt through its chain, so chained and replayed turns compare alike. Only the stretch since the last
pair that both turns extend is diffed: what differs further back was reported there, and the time stays linear.
"""

from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

from msgspec.structs import replace

from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.equivalence import InHistory
from tapdiff.analysis.compare.turns import in_history, is_user_turn
from tapdiff.analysis.conversation.caches import capture_cache
from tapdiff.analysis.conversation.canonical import canonical
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.tap.model import ATTACHMENTS, Item, Part
from tapdiff.tap.protocols.base import Feature
from tapdiff.tap.protocols.registry import request_adapter

_MAX_LOOKBACK = 200  # turns or items; to look further back on every turn of a broken chain would take quadratic time


class HistoryEnds(NamedTuple):
    """The ends of a pair's two histories."""

    before: Sequence[Item]
    after: Sequence[Item]
    truncated: bool = False  # one side is so much longer that its start was left out


class Rewrite(NamedTuple):
    """The tool calls and results of an earlier turn that a follow-up drops, and the results that it alters."""

    earlier: Turn
    lost: list[Item]
    changed: list[tuple[Item, Item]]


def attachments(items: Sequence[Item]) -> list[Part]:
    return [part for item in items if item.role != "assistant" for part in item.parts if part.kind in ATTACHMENTS]


def histories(pair: TurnPair, comparison: Comparison) -> HistoryEnds:
    if _only_new_items_count(pair):
        return HistoryEnds(
            list(filter(in_history, pair.before.new_items)), list(filter(in_history, pair.after.new_items))
        )
    fork = _common_ancestor(pair, comparison)
    sizes = [comparison.context_size[turn].items for turn in pair.turns]
    if fork:
        sizes = [size - comparison.context_size[start].items for size, start in zip(sizes, fork.turns, strict=True)]
    limit = min(sizes) + _MAX_LOOKBACK
    before, after = (_last_items(turn, min(size, limit)) for turn, size in zip(pair.turns, sizes, strict=True))
    # Where the server holds a part of a history that the capture does not show, only the visible length is compared.
    if visible := [
        len(items)
        for turn, items, size in zip(pair.turns, (before, after), sizes, strict=True)
        if not turn.past_known and (not fork or len(items) < size)
    ]:
        before, after = (items[len(items) - min(*visible, len(items)) :] for items in (before, after))
    return HistoryEnds(before, after, max(sizes) > limit)


def _only_new_items_count(pair: TurnPair) -> bool:
    before, after = pair.turns
    if pair.follows_unpaired or (pair.parent and before.extends_parent and after.extends_parent):
        return True
    # An app that trims its history cuts at another place once the runs hold other tool rounds.
    return pair.drifted_tools and bool(before.parent and after.parent) and not before.extends_parent


def _common_ancestor(pair: TurnPair, comparison: Comparison) -> TurnPair | None:
    """Return the nearest earlier pair that both turns extend."""
    ancestors_after = set(islice(_extended_turns(pair.after), _MAX_LOOKBACK))
    earlier = map(comparison.pair_of.get, islice(_extended_turns(pair.before), _MAX_LOOKBACK))
    return next((fork for fork in earlier if fork and fork.after in ancestors_after), None)


def _extended_turns(turn: Turn) -> Iterator[Turn]:
    while turn.extends_parent and turn.parent:
        turn = turn.parent
        yield turn


def _last_items(turn: Turn, count: int) -> list[Item]:
    """Return the end of its history, back to any item whose content only the server knows."""
    visible = takewhile(lambda item: item.kind != "reference" and item.wire_type != "compaction", turn.backwards())
    return list(islice(filter(in_history, visible), count))[::-1]


def history_equivalence(pair: TurnPair, comparison: Comparison) -> InHistory:
    is_follow_up = pair.before.parent or pair.after.parent
    return comparison.equivalences.follow_up if is_follow_up else comparison.equivalences.first_turn


def without_variation(items: Sequence[Item], turn: Turn, pair: TurnPair, comparison: Comparison) -> list[Item]:
    """Return one side's history without the items that a model writes in one run and not in another.

    Those are preambles, the further messages of one answer, and after drift the tool rounds. The attachments of a tool
    round are kept as a message of their own, which is how an app must send them where a result cannot hold any.
    """
    output, equivalence = comparison.model_output, history_equivalence(pair, comparison)
    kept: list[Item] = []
    in_round = False
    for item in items:
        carries_files = in_round and item.role == "user" and bool(attachments([item]))
        in_round = carries_files or output.is_tool_round(item)
        if in_round:
            if not pair.drifted and not carries_files:
                kept.append(item)
            if not pair.drifted or (not pair.drifted_this_round and item in turn.new_items):
                kept += _files_as_message(item, pair)
        elif item.kind == "other" and output.wrote(item):
            continue
        elif not equivalence.opaque(item) or (
            not output.is_preamble(item) and not (kept and _continues_answer(kept[-1], item, equivalence))
        ):
            kept.append(item)
    return kept


def _continues_answer(previous: Item, message: Item, equivalence: InHistory) -> bool:
    """An answer that is replayed twice does not continue itself."""
    return previous.kind == "message" and equivalence.opaque(previous) and canonical(previous) != canonical(message)


def _files_as_message(item: Item, pair: TurnPair) -> list[Item]:
    if not (files := attachments([item])):
        return []
    if item.kind == "message" and not moves_result_files(pair):
        return [item]
    return [replace(item, kind="message", role="user", call_id=None, name=None, extra=None, parts=tuple(files))]


def moves_result_files(pair: TurnPair) -> bool:
    """Return whether a tool result can hold files on one side only, so that the text around them has to differ."""
    before, after = (request_adapter(turn.call).has(Feature.RESULT_ATTACHMENTS) for turn in pair.turns)
    return before != after


@capture_cache(maxsize=1)  # two rules ask about one pair in a row
def rewritten_tool_rounds(pair: TurnPair, comparison: Comparison) -> Rewrite | None:
    """Return what AFTER drops or alters of its own earlier tool rounds, if the app kept them all in BEFORE.

    This compares AFTER with itself, so drift cannot hide it.
    """
    before, after = pair.turns
    earlier = _predecessor(after)
    if not earlier or _keeps_history(after) or not (before.parent and after.past_known and comparison.same_agent(pair)):
        return None
    kept_all = all(map(_keeps_history, comparison.pairing.conversation_of[before][1:]))
    if not kept_all or not any(item.kind == "tool_result" for item in before.context()):
        return None
    old, new = (
        [item for item in items if item.kind in ("tool_call", "tool_result")]
        for items in ((*earlier.context(), *earlier.output), after.context())
    )
    contents, by_id = set(map(canonical, new)), {(item.kind, item.call_key): item for item in new}
    missing = [(item, by_id.get((item.kind, item.call_key))) for item in old if canonical(item) not in contents]
    lost = [item for item, now in missing if now is None]
    return Rewrite(earlier, lost, [(item, now) for item, now in missing if now and now.kind == "tool_result"])


def _predecessor(turn: Turn) -> Turn | None:
    """A history with altered tool rounds links to the turn that began them, not to the one that ended them."""
    earlier = turn.parent
    while earlier and is_user_turn(turn) and (rounds := [one for one in earlier.children if not is_user_turn(one)]):
        earlier = rounds[0]
    return earlier


def _keeps_history(turn: Turn) -> bool:
    return turn.chained or (turn.extends_parent and _predecessor(turn) is turn.parent)
