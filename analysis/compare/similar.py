"""Texts that are each other's clear nearest, found without comparing all with all."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise

from tapdiff.analysis.compare.text_similarity import distance, likeness, words

_LEAST_LIKENESS = 0.6
_SENTENCE = 4  # words
_COMMON = 24  # a word in more texts than this does not say which of them is meant
_CANDIDATES = 6


class _Index:
    def __init__(self, texts: Iterable[str]) -> None:
        self._holders: dict[str, list[str]] = defaultdict(list)
        for text in dict.fromkeys(texts):
            for term in _terms(text):
                self._holders[term].append(text)

    def clear_nearest(self, text: str) -> str | None:
        votes: Counter[str] = Counter()
        for term in _terms(text):
            if len(holders := self._holders.get(term, ())) <= _COMMON:
                votes.update(dict.fromkeys(holders, _COMMON // max(len(holders), 1)))
        ranked = sorted((distance(text, other), other) for other, _ in votes.most_common(_CANDIDATES))
        if not ranked or not _alike(text, ranked[0][1]):
            return None
        return ranked[0][1] if len(ranked) == 1 or ranked[0][0] * 1.5 < ranked[1][0] else None


def _alike(one: str, another: str) -> bool:
    """Mostly the same words, or one is a whole sentence that the other only adds to."""
    fewer, more = sorted(len(words(text)) for text in (one, another))
    extended = fewer >= _SENTENCE and distance(one, another) == more - fewer <= 2 * fewer
    return extended or likeness(one, another) >= _LEAST_LIKENESS


def _terms(text: str) -> list[str]:
    """Words, and neighbouring words, which are rare where each word alone is common."""
    found = words(text)
    return list(dict.fromkeys([*found, *map(" ".join, pairwise(found))]))


def nearest_pairs(open_before: Iterable[str], before: Iterable[str], after: Iterable[str]) -> Iterator[tuple[str, str]]:
    """`before` and `after` hold the texts that are paired already too: one that is as near to those is a guess."""
    among_before, among_after = _Index(before), _Index(after)
    for text in dict.fromkeys(open_before):
        other = among_after.clear_nearest(text)
        if other is not None and among_before.clear_nearest(other) == text:
            yield text, other
