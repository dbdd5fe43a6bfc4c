"""The two dialogues of a pair, lined up."""

from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import islice, takewhile
from typing import NamedTuple

from rapidfuzz.distance import Indel

from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.text_similarity import MIN_QUOTE_LENGTH, similarity, without_spaces
from tapdiff.analysis.compare.turns import is_user_turn, text_of
from tapdiff.analysis.conversation.canonical import canonical, dialogue, in_dialogue
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.tap.model import Item

_REWORDED = 0.3  # the similarity below which two messages at one place are a lost one and an added one
_FARTHEST = 200  # turns or items; to look further back on every turn of a broken chain would take quadratic time


class Lineup(NamedTuple):
    before: Sequence[Item] = ()
    after: Sequence[Item] = ()
    lost: Sequence[Item] = ()
    added: Sequence[Item] = ()
    changed: Sequence[tuple[Item, Item]] = ()
    cut: bool = False  # one side is so much longer that its start was left out


class Rewrite(NamedTuple):
    """The tool calls and results of an earlier turn that a follow-up drops, and the results that it alters."""

    earlier: Turn
    lost: list[Item]
    changed: list[tuple[Item, Item]]


@lru_cache(maxsize=1)  # several rules ask about one pair in a row
def line_up(pair: TurnPair, comparison: Comparison) -> Lineup:
    """Where both turns only extend a pair, just what came since: what differs further back was found there."""
    if pair.requests is None:
        return Lineup()
    before, after, cut = _stretches(pair, comparison)
    if list(map(canonical, before)) == list(map(canonical, after)):
        return Lineup(before, after)
    ones, others = _marked(pair, before, comparison), _marked(pair, after, comparison)
    gaps = _gaps(ones, others)
    lost, added, changed = list[Item](), list[Item](), list[tuple[Item, Item]]()
    for gone, new in gaps:
        if gone and new and _same_words(pair, gone, new, comparison):
            continue
        while gone and new and _stands_for(gone[0], new[0]):
            changed.append((gone.pop(0), new.pop(0)))
        lost += gone
        added += new
    return Lineup(before, after, lost, added, changed, cut)


def _stretches(pair: TurnPair, comparison: Comparison) -> tuple[list[Item], list[Item], bool]:
    """The end of each dialogue that is to be lined up, and whether the longer was cut."""
    if _only_news_compare(pair):
        return dialogue(pair.before.new_items), dialogue(pair.after.new_items), False
    fork = _fork(pair, comparison)
    sizes = [comparison.context_size[turn].items for turn in pair.turns]
    if fork:
        sizes = [size - comparison.context_size[start].items for size, start in zip(sizes, fork.turns, strict=True)]
    reach = min(sizes) + _FARTHEST
    before, after = (_last(turn, min(size, reach)) for turn, size in zip(pair.turns, sizes, strict=True))
    if known := [
        len(items)
        for turn, items, size in zip(pair.turns, (before, after), sizes, strict=True)
        if not turn.past_known and (not fork or len(items) < size)
    ]:
        before, after = (items[len(items) - min(*known, len(items)) :] for items in (before, after))
    return before, after, max(sizes) > reach


def _only_news_compare(pair: TurnPair) -> bool:
    before, after = pair.turns
    if pair.follows_unpaired or (pair.parent and before.extends_parent and after.extends_parent):
        return True
    # An app that trims its history cuts at another place once the runs hold other tool turns.
    return pair.drifted_tools and bool(before.parent and after.parent) and not before.extends_parent


def _fork(pair: TurnPair, comparison: Comparison) -> TurnPair | None:
    """The nearest earlier pair that both turns extend."""
    passed = set(islice(_extended(pair.after), _FARTHEST))
    earlier = map(comparison.pair_of.get, islice(_extended(pair.before), _FARTHEST))
    return next((fork for fork in earlier if fork and fork.after in passed), None)


def _extended(turn: Turn) -> Iterator[Turn]:
    while turn.extends_parent and turn.parent:
        turn = turn.parent
        yield turn


def _last(turn: Turn, count: int) -> list[Item]:
    """The end of its dialogue. Nothing can be lined up across an item whose content only the server knows."""
    seen = takewhile(lambda item: item.kind != "reference" and item.wire_type != "compaction", turn.backwards())
    return list(islice(filter(in_dialogue, seen), count))[::-1]


@lru_cache(maxsize=1)
def rewritten(pair: TurnPair, comparison: Comparison) -> Rewrite | None:
    """Held against the run's own earlier turn, so drift cannot hide it. None unless the app kept all of them before."""
    before, after = pair.turns
    earlier = _predecessor(after)
    if not earlier or _keeps_all(after) or not (before.parent and after.past_known and comparison.same_agent(pair)):
        return None
    kept_all = all(map(_keeps_all, comparison.pairing.conversation_of[before][1:]))
    if not kept_all or not any(item.kind == "tool_result" for item in before.context()):
        return None
    held, holds = (
        [item for item in items if item.kind in ("tool_call", "tool_result")]
        for items in ((*earlier.context(), *earlier.output), after.context())
    )
    said, by_id = set(map(canonical, holds)), {(item.kind, item.call_id): item for item in holds}
    missing = [(item, by_id.get((item.kind, item.call_id))) for item in held if canonical(item) not in said]
    lost = [item for item, now in missing if now is None]
    return Rewrite(earlier, lost, [(item, now) for item, now in missing if now and now.kind == "tool_result"])


def _predecessor(turn: Turn) -> Turn | None:
    """A history with altered tool rounds links to the turn that began them, not to the one that ended them."""
    earlier = turn.parent
    while (
        earlier and is_user_turn(turn) and (rounds := [child for child in earlier.children if not is_user_turn(child)])
    ):
        earlier = rounds[0]
    return earlier


def _keeps_all(turn: Turn) -> bool:
    return turn.chained or (turn.extends_parent and _predecessor(turn) is turn.parent)


def _marked(pair: TurnPair, items: Sequence[Item], comparison: Comparison) -> list[tuple[Hashable, Item]]:
    """Each item with what must be equal about it. Of the model's own words, only that they are there."""
    names = {item.call_id: item.name for item in items if item.kind == "tool_call"}
    follows = bool(pair.before.parent or pair.after.parent)  # else "yes" is an example, whoever else has said it
    scripted = {
        item.call_id for item in items if item.kind == "tool_call" and canonical(item) not in comparison.model_output
    }
    marked: list[tuple[Hashable, Item]] = []
    for item in items:
        said = canonical(item)
        assert said, "a dialogue holds only items with a gist"
        if said.speaker in ("call", "result") and item.call_id not in scripted:
            if not pair.drifted:
                marked.append(
                    ((said.speaker, item.name or names.get(item.call_id) or comparison.tool_of.get(item.call_id)), item)
                )
        elif (
            said.speaker == "assistant"
            and said in comparison.model_output
            and (follows or len(said.text) >= MIN_QUOTE_LENGTH)
        ):
            goes_on = marked and marked[-1][0] == "answer" and canonical(marked[-1][1]) != said
            if not comparison.model_output[said] and not goes_on:
                marked.append(("answer", item))
        else:
            marked.append(((said.speaker, without_spaces(comparison.texts.mask(said.text))), item))
    return _tool_rounds_sorted(marked)


def _tool_rounds_sorted(marked: list[tuple[Hashable, Item]]) -> list[tuple[Hashable, Item]]:
    """Parallel calls and their results may come in any order."""
    rounds = 0
    places: list[tuple[int, str]] = []
    for mark, item in marked:
        is_tool = item.kind != "message"
        rounds += 0 if is_tool else 2
        places.append((rounds + is_tool, str(mark) if is_tool else ""))
    return [marked[index] for index in sorted(range(len(marked)), key=places.__getitem__)]


def _gaps(
    ones: list[tuple[Hashable, Item]], others: list[tuple[Hashable, Item]]
) -> list[tuple[list[Item], list[Item]]]:
    gaps: list[tuple[list[Item], list[Item]]] = [([], [])]
    for op in Indel.opcodes([mark for mark, _ in ones], [mark for mark, _ in others]):
        if op.tag == "equal":
            gaps.append(([], []))
        else:
            gaps[-1][0].extend(item for _, item in ones[op.src_start : op.src_end])
            gaps[-1][1].extend(item for _, item in others[op.dest_start : op.dest_end])
    return gaps


def _same_words(pair: TurnPair, gone: list[Item], new: list[Item], comparison: Comparison) -> bool:
    """One message may have become several, or the reverse."""
    same_speakers = {item.role if item.kind == "message" else item.kind for item in gone} == {
        item.role if item.kind == "message" else item.kind for item in new
    }
    return same_speakers and comparison.texts.same(pair.before, text_of(gone), pair.after, text_of(new))


def _stands_for(one: Item, another: Item) -> bool:
    if one.kind != another.kind or (one.kind == "message" and one.role != another.role):
        return False
    texts = text_of([one]), text_of([another])
    return one.role != "user" or similarity(*texts) >= _REWORDED or texts[0] in texts[1] or texts[1] in texts[0]
