"""The two dialogues of a pair, lined up."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple

from rapidfuzz.distance import Indel

from analysis.compare.run import Run, TurnPair
from analysis.compare.wording import likeness, squeezed, text_of
from analysis.gist import dialogue, gist
from analysis.turn import Turn
from tap.model import Item

_REWORDED = 0.3  # the likeness below which two messages at one place are a lost one and an added one


class Lineup(NamedTuple):
    before: Sequence[Item] = ()
    after: Sequence[Item] = ()
    lost: Sequence[Item] = ()
    added: Sequence[Item] = ()
    changed: Sequence[tuple[Item, Item]] = ()


@lru_cache(maxsize=1)  # several rules ask about one pair in a row
def line_up(pair: TurnPair, run: Run) -> Lineup:
    """Where both turns only extend a pair, just what is new: what differs further back was found there."""
    if pair.requests is None:
        return Lineup()
    if pair.rejoined or (pair.parent and pair.before.extends_parent and pair.after.extends_parent):
        before, after = (dialogue(turn.news) for turn in pair.turns)
    else:
        before, after = (dialogue(turn.context()) for turn in pair.turns)
        if known := [
            len(items) for turn, items in zip(pair.turns, (before, after), strict=True) if not turn.past_known
        ]:
            before, after = (
                before[len(before) - min(*known, len(before)) :],
                after[len(after) - min(*known, len(after)) :],
            )
    if list(map(gist, before)) == list(map(gist, after)):
        return Lineup(before, after)
    ones, others = _marked(pair, pair.before, before, run), _marked(pair, pair.after, after, run)
    gaps = _gaps(ones, others)
    lost, added, changed = list[Item](), list[Item](), list[tuple[Item, Item]]()
    for gone, new in gaps:
        if gone and new and _same_words(pair, gone, new, run):
            continue
        while gone and new and _stands_for(gone[0], new[0]):
            changed.append((gone.pop(0), new.pop(0)))
        lost += gone
        added += new
    return Lineup(before, after, lost, added, changed)


def _marked(pair: TurnPair, turn: Turn, items: Sequence[Item], run: Run) -> list[tuple[Hashable, Item]]:
    """Each item with what must be equal about it. Of the model's own words, only that they are there."""
    names = {
        item.call_id: item.name
        for item in (*(turn.parent.output if turn.parent else ()), *items)
        if item.kind == "tool_call"
    }
    scripted = {item.call_id for item in items if item.kind == "tool_call" and gist(item) not in run.answers}
    marked: list[tuple[Hashable, Item]] = []
    for item in items:
        said = gist(item)
        assert said, "a dialogue holds only items with a gist"
        if said.speaker in ("call", "result") and item.call_id not in scripted:
            if not pair.drifted:
                marked.append(((said.speaker, item.name or names.get(item.call_id)), item))
        elif said.speaker == "assistant" and said in run.answers:
            if not run.answers[said] and not (marked and marked[-1][0] == "answer"):
                marked.append(("answer", item))
        else:
            marked.append(((said.speaker, squeezed(run.wording.mask(said.text))), item))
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


def _same_words(pair: TurnPair, gone: list[Item], new: list[Item], run: Run) -> bool:
    """One message may have become several, or the reverse."""
    same_speakers = {item.role if item.kind == "message" else item.kind for item in gone} == {
        item.role if item.kind == "message" else item.kind for item in new
    }
    return same_speakers and run.wording.same(pair.before, text_of(gone), pair.after, text_of(new))


def _stands_for(one: Item, another: Item) -> bool:
    if one.kind != another.kind or (one.kind == "message" and one.role != another.role):
        return False
    texts = text_of([one]), text_of([another])
    return one.role != "user" or likeness(*texts) >= _REWORDED or texts[0] in texts[1] or texts[1] in texts[0]
