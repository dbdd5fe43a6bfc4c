"""Whether two runs say the same, once what must differ between runs is set aside."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain

from rapidfuzz.distance import Indel, Postfix, Prefix

from tapdiff.analysis.conversation.canonical import canonical
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff.volatile import MARK, Mask
from tapdiff.tap.model import Item
from tapdiff.tap.protocols import wire

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")
_MOST_WORDS = 4000  # keeps a distance quick; a longer text is judged by its two ends
_RECENT_ANSWERS = 32
_MOST_QUOTES = 8  # from one answer
SHORTEST_QUOTE = 12


class Wording:
    def __init__(self, mask: Mask, *sides: Traffic) -> None:
        self.mask = mask
        self._places = {turn: (side.turns, place) for side in sides for place, turn in enumerate(side.turns)}
        self._quotable = cache(_quotable)
        self.steady = cache(self._steady)

    def _steady(self, turn: Turn, text: str) -> str:
        """The text less timestamps, ids, and the recent answers that it quotes, as a pipeline's prompts do."""
        for quote in self._recent(turn):
            if len(quote) >= SHORTEST_QUOTE:
                text = text.replace(quote, MARK)
        return self.mask(text)

    def same(self, before: Turn, one: str, after: Turn, another: str) -> bool:
        if one == another or squeezed(self.mask(one)) == squeezed(self.mask(another)):
            return True
        if squeezed(self.steady(before, one)) == squeezed(self.steady(after, another)):
            return True
        # A short answer, such as a label, counts as quoted only where it is all that differs.
        parts = zip((before, after), _differing(words(one), words(another)), strict=True)
        return all(part and part in map(words, self._recent(turn)) for turn, part in parts)

    def _recent(self, turn: Turn) -> Iterator[str]:
        turns, place = self._places[turn]
        return chain.from_iterable(map(self._quotable, reversed(turns[max(place - _RECENT_ANSWERS, 0) : place])))


def _quotable(turn: Turn) -> list[str]:
    """What an app may pass on: the answer, and the strings in its JSON or in its tool calls, the longest first."""
    text = turn.response.output_text.strip()
    values = [wire.parse(source) for source in (text, *(item.arguments for item in turn.output)) if source]
    for value in values:  # it grows by the members of each
        values += wire.mapping(value).values() or wire.sequence(value)
    strings = [text, *(value.strip() for value in values if type(value) is str)]
    return sorted(filter(None, strings), key=len, reverse=True)[:_MOST_QUOTES]


def _differing(one: Sequence[str], another: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """Each less the words that both begin and end with."""
    start = Prefix.similarity(one, another)
    end = Postfix.similarity(one[start:], another[start:])
    return one[start : len(one) - end], another[start : len(another) - end]


def text_of(items: Iterable[Item]) -> str:
    return "\n".join([said.text for item in items if (said := canonical(item))])


def written_out(items: Iterable[Item], text: str) -> bool:
    """Whether one text holds several messages of the user in turn, as a transcript or a dump of them does."""
    rest = iter(words(text))
    said = [words(item.text) for item in items if item.role == "user"]
    return len(said) > 1 and all(word in rest for message in said for word in message)


def squeezed(text: str) -> str:
    """Parts and messages are joined with any white space, or none."""
    return "".join(text.split())


@lru_cache(maxsize=1 << 12)
def words(text: str) -> Sequence[str]:
    found = _WORD.findall(text.lower())
    return found if len(found) <= _MOST_WORDS else found[: _MOST_WORDS // 2] + found[-_MOST_WORDS // 2 :]


def distance(one: str, another: str) -> int:
    """The words that must be removed and added."""
    return Indel.distance(words(one), words(another))


def likeness(one: str, another: str) -> float:
    return Indel.normalized_similarity(words(one), words(another))
