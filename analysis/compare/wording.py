"""Whether two runs say the same, once what must differ between runs is set aside."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from rapidfuzz.distance import Indel

from analysis.gist import gist
from analysis.traffic import Traffic
from analysis.turn import Turn
from analysis.volatile import MARK, Mask
from tap.model import Item

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")
_MOST_WORDS = 4000  # keeps a distance quick; a longer text is judged by its two ends
_RECENT_ANSWERS = 32
_SHORTEST_QUOTE = 12


class Wording:
    def __init__(self, mask: Mask, *sides: Traffic) -> None:
        self.mask = mask
        self._places = {turn: (side.turns, place) for side in sides for place, turn in enumerate(side.turns)}

    def steady(self, turn: Turn, text: str) -> str:
        """The text less timestamps, ids, and the recent answers that it quotes, as a pipeline's prompts do."""
        turns, place = self._places[turn]
        for earlier in reversed(turns[max(place - _RECENT_ANSWERS, 0) : place]):
            if len(answer := earlier.answer.output_text.strip()) >= _SHORTEST_QUOTE:
                text = text.replace(answer, MARK)
        return self.mask(text)

    def same(self, before: Turn, one: str, after: Turn, another: str) -> bool:
        if one == another or squeezed(self.mask(one)) == squeezed(self.mask(another)):
            return True
        return squeezed(self.steady(before, one)) == squeezed(self.steady(after, another))


def text_of(items: Iterable[Item]) -> str:
    return "\n".join([said.text for item in items if (said := gist(item))])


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
