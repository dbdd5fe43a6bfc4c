"""Finds texts that are each other's clear nearest, without comparing all with all."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise

from tapdiff.analysis.compare.text_similarity import distance, similarity, words

_MIN_SIMILARITY = 0.6  # unrelated prompts from one template can have half of their words in common
_MIN_SENTENCE_WORDS = 4  # a shorter text is contained in many others by chance
_MAX_GROWTH = 2  # a text with more than twice its length added is mostly another text
_MIN_LEAD = 1.5  # the second nearest must be this much farther away, or the choice is a guess
MAX_TEXTS_PER_TERM = 24  # a more common term does not say which text is meant, and is slow to count
_CANDIDATES = 6  # edit distances computed for each text


def nearest_pairs(unpaired: Iterable[str], before: Iterable[str], after: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield each unpaired text of BEFORE with its clear nearest in AFTER.

    `before` and `after` include the texts that are already paired, since a text that is as near to those is a guess.
    """
    before_index, after_index = _TermIndex(before), _TermIndex(after)
    for text in dict.fromkeys(unpaired):
        other = after_index.clear_nearest(text)
        if other is not None and before_index.clear_nearest(other) == text:
            yield text, other


class _TermIndex:
    def __init__(self, texts: Iterable[str]) -> None:
        self._texts_with: dict[str, list[str]] = defaultdict(list)
        for text in dict.fromkeys(texts):
            for term in terms_of(text):
                self._texts_with[term].append(text)

    def clear_nearest(self, text: str) -> str | None:
        scores: Counter[str] = Counter()
        for term in terms_of(text):
            if 0 < len(texts := self._texts_with.get(term, ())) <= MAX_TEXTS_PER_TERM:
                scores.update(dict.fromkeys(texts, MAX_TEXTS_PER_TERM // len(texts)))
        ranked = sorted((distance(text, other), other) for other, _ in scores.most_common(_CANDIDATES))
        if not ranked:
            return None
        least_distance, nearest = ranked[0]
        is_clear = len(ranked) == 1 or least_distance * _MIN_LEAD < ranked[1][0]
        return nearest if is_clear and _are_similar(text, nearest) else None


def _are_similar(one: str, another: str) -> bool:
    """Return whether they have mostly the same words, or one is a whole sentence that the other only adds to."""
    fewer, more = sorted(len(words(text)) for text in (one, another))
    extended = fewer >= _MIN_SENTENCE_WORDS and distance(one, another) == more - fewer <= _MAX_GROWTH * fewer
    return extended or similarity(one, another) >= _MIN_SIMILARITY


def terms_of(text: str) -> list[str]:
    """Return its words, and its pairs of neighbouring words, which are rare where each word alone is common."""
    found = words(text)
    return list(dict.fromkeys([*found, *map(" ".join, pairwise(found))]))
