"""What the models answered in the two runs, whatever tool rounds each took on the way."""

import heapq
from collections.abc import Iterator, Sequence
from operator import attrgetter

from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.text_similarity import without_spaces
from tapdiff.analysis.compare.turns import is_user_turn, text_of
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff.text import similarity
from tapdiff.analysis.diff.volatile import Mask
from tapdiff.analysis.findings.difference import shortened
from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.findings.message import Message
from tapdiff.analysis.findings.result import AnswerPair
from tapdiff.tap.model import Call

_MOST_ALIKE = 0.99  # for answers that have the same words, and differ in punctuation or case


def last_turn(turn: Turn) -> Turn:
    """Return the turn that ends the tool loop which begins with `turn`."""
    while rounds := [child for child in turn.children if not is_user_turn(child)]:
        turn = rounds[-1]
    return turn


def answering_turns(pair: TurnPair) -> tuple[Turn, Turn] | None:
    """Return the turns that answer a pair of user turns, or None if a side has no whole answer."""
    if not is_user_turn(pair.before):
        return None
    before, after = map(last_turn, pair.turns)
    return (before, after) if before.has_whole_answer and after.has_whole_answer else None


def answer_text(call: Call) -> str:
    """Return the text and the tool calls of an answer. Of several choices, that is the first."""
    return text_of(item for item in call.response.items if not item.choice and item.kind != "tool_result")


def question(pair: TurnPair, mask: Mask) -> str:
    """Return the last message that the model got, as the `question` of a difference."""
    return shortened(mask(text_of(pair.before.new_items[-1:])))


def are_alike(before: Turn, after: Turn, mask: Mask) -> bool:
    """Return whether two answers differ at most in white space, timestamps and random ids."""
    was, now = answer_text(before.final), answer_text(after.final)
    return was == now or without_spaces(mask(was)) == without_spaces(mask(now))


def answer_pairs(comparison: Comparison) -> Iterator[AnswerPair]:
    for before, after in filter(None, map(answering_turns, comparison.pairs)):
        if are_alike(before, after, comparison.texts.mask):
            yield AnswerPair(before.final, after.final, 1)
        else:
            shared = similarity(answer_text(before.final), answer_text(after.final))
            yield AnswerPair(before.final, after.final, min(shared, _MOST_ALIKE))


def answer_row(pair: AnswerPair) -> dict[str, object]:
    """Return a row of the Python API's `answers`."""
    return {
        "before": pair.before.id,
        "after": pair.after.id,
        "test": pair.after.test,
        "call_site": pair.after.call_site,
        "before_text": answer_text(pair.before),
        "after_text": answer_text(pair.after),
        "similarity": pair.similarity,
        "differs": pair.differs,
    }


def how_many_differ(similarities: Sequence[float]) -> Message:
    """Return the verdict's sentence on the answers."""
    if not similarities:
        return Message("No answers could be compared.")
    count, total = sum(one < 1 for one in similarities), counted(len(similarities), "answer")
    return Message("{:,} of {} differs." if 1 in (count, len(similarities)) else "{:,} of {} differ.", count, total)


def most_changed(answers: Sequence[AnswerPair], count: int) -> list[AnswerPair]:
    return heapq.nsmallest(count, (answer for answer in answers if answer.differs), key=attrgetter("similarity"))
