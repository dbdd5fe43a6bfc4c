"""Whether two runs send the same text, apart from what must differ between runs, and how far apart two texts are."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import chain
from typing import Self

from rapidfuzz.distance import Indel, Postfix, Prefix

from tapdiff.analysis.conversation.caches import capture_cache
from tapdiff.analysis.conversation.traffic import RECENT_ANSWERS, Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff.text import words as all_words
from tapdiff.analysis.diff.volatile import MARK, Mask
from tapdiff.tap.model import Call, Item
from tapdiff.tap.protocols import wire
from tapdiff.tap.redact.marks import MarkedPlaces

_MAX_WORDS = 4000  # an edit distance takes quadratic time, so a longer text is measured by its two ends
_MAX_QUOTES_PER_ANSWER = 8  # each one is searched for in every later prompt
MIN_QUOTE_LENGTH = 12  # characters; a shorter answer, such as "yes", turns up in prompts by chance


class TextMatcher:
    """Compares the texts of two runs without timestamps, ids, `volatile` patterns and quotes of earlier answers."""

    def __init__(self, mask: Mask, *sides: Traffic) -> None:
        self.mask = mask
        self._sides = sides
        self._quotable = cache(_quotable)
        self.mask_quotes = cache(self._mask_quotes)

    @classmethod
    def of(cls, volatile: Sequence[str], *sides: Traffic) -> Self:
        return cls(Mask(volatile, MarkedPlaces(text for side in sides for text in side.prompt_texts())), *sides)

    def same(self, before: Turn, one: str, after: Turn, another: str) -> bool:
        """Return whether the text `one` of the turn `before` means the same as `another` of the turn `after`."""
        if one == another or without_spaces(self.mask(one)) == without_spaces(self.mask(another)):
            return True
        if without_spaces(self.mask_quotes(before, one)) == without_spaces(self.mask_quotes(after, another)):
            return True
        # A short answer, such as a label, counts as quoted only where it is all that differs.
        parts = zip((before, after), _differing_middle(words(one), words(another)), strict=True)
        return all(part and part in map(words, self._recent_answers(turn)) for turn, part in parts)

    def _mask_quotes(self, turn: Turn, text: str) -> str:
        """Return the masked text, with the recent answers that it quotes masked too."""
        return self.mask(self.without_quotes(turn, text))

    def without_quotes(self, turn: Turn, text: str) -> str:
        for quote in self._recent_answers(turn):
            if len(quote) >= MIN_QUOTE_LENGTH:
                text = text.replace(quote, MARK)
        return text

    def is_answer(self, turn: Turn, text: str) -> bool:
        """Return whether a text is a recent answer, or a string in one's JSON."""
        return text in self._recent_answers(turn)

    def caller(self, turn: Turn) -> Call | None:
        """Return the recent answer whose tool call this one quotes, as when a tool asks a model in its turn."""
        text = "".join(item.text for item in turn.new_items)
        for earlier in self._recent_calls(turn):
            quotes = self._quotable(earlier) if earlier.response.finish == "tool_calls" else ()
            if any(len(quote) >= MIN_QUOTE_LENGTH and quote in text for quote in quotes):
                return earlier
        return None

    def _recent_answers(self, turn: Turn) -> Iterator[str]:
        return chain.from_iterable(map(self._quotable, self._recent_calls(turn)))

    def _recent_calls(self, turn: Turn) -> Iterator[Call]:
        answers, count = self._answers_before[turn.attempts[0] if turn.attempts else turn.call]
        return reversed(answers[max(count - RECENT_ANSWERS, 0) : count])

    @cached_property
    def _answers_before(self) -> dict[Call, tuple[list[Call], int]]:
        """For each call, its side's answers and how many of them came before it."""
        found = {}
        for side in self._sides:
            answers: list[Call] = []
            for call in side.in_time_order():
                found[call] = answers, len(answers)
                if call.response.items:
                    answers.append(call)
        return found


def _quotable(call: Call) -> list[str]:
    """Return what an app may pass on, longest first: the answer, and the strings in its JSON or its tool calls."""
    text = call.response.output_text.strip()
    arguments = [item.arguments for item in call.response.items if not item.choice]
    values = [wire.parse(source) for source in (text, *arguments) if source]
    for value in values:  # it grows by the members of each
        values += wire.mapping(value).values() or wire.sequence(value)
    strings = [text, *(value.strip() for value in values if type(value) is str)]
    return sorted(filter(None, strings), key=len, reverse=True)[:_MAX_QUOTES_PER_ANSWER]


def _differing_middle(one: Sequence[str], another: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """Return each without the words that both begin and end with."""
    start = Prefix.similarity(one, another)
    end = Postfix.similarity(one[start:], another[start:])
    return one[start : len(one) - end], another[start : len(another) - end]


def is_transcript(text: str, items: Iterable[Item]) -> bool:
    """Return whether one text holds the items' user messages in order, where there are several."""
    remaining = iter(words(text))
    messages = [words(item.text) for item in items if item.role == "user"]
    return len(messages) > 1 and all(word in remaining for message in messages for word in message)


def without_spaces(text: str) -> str:
    """Apps join parts and messages with any white space, or none."""
    return "".join(text.split())


@capture_cache(maxsize=1 << 12)
def words(text: str) -> Sequence[str]:
    """Return the words of a text, or of its two ends if it is long. Pairing asks about each text many times."""
    found = all_words(text)
    return found if len(found) <= _MAX_WORDS else found[: _MAX_WORDS // 2] + found[-_MAX_WORDS // 2 :]


def distance(one: str, another: str) -> int:
    """Return how many words must be removed and added to turn one text into the other."""
    return Indel.distance(words(one), words(another))


def similarity(one: str, another: str) -> float:
    """Return the share of their words that the texts have in common, in order."""
    return Indel.normalized_similarity(words(one), words(another))
