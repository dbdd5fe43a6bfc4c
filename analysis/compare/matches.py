"""The matches made so far, and the ways to make more."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import product

from tapdiff.analysis.compare.similar import nearest_pairs
from tapdiff.analysis.compare.text_similarity import distance
from tapdiff.analysis.conversation.turn import Turn

type Key = Callable[[Turn], Hashable | None]
type Describe = Callable[[Turn], str]

MOST_RIVALS = 900  # combinations weighed within one group; a larger one is paired in order


class Matches:
    def __init__(self) -> None:
        self.partner: dict[Turn, Turn] = {}  # both ways
        self.how: dict[Turn, str] = {}  # by the turn before
        self.closed: set[Turn] = set()  # have no partner, and are not to get one

    def join(self, before: Turn, after: Turn, how: str) -> None:
        self.partner[before], self.partner[after] = after, before
        self.how[before] = how

    def open(self, turns: Iterable[Turn]) -> list[Turn]:
        return [turn for turn in turns if turn not in self.partner and turn not in self.closed]

    def by_key(
        self, before: Iterable[Turn], after: Iterable[Turn], key: Key, how: str, describe: Describe | None = None
    ) -> None:
        """Turns with equal keys pair in order, unless `describe` tells them apart."""
        for rivals in groups(self.open(before), self.open(after), key):
            for one, another in _closest(*rivals, describe):
                self.join(one, another, how)

    def by_likeness(self, before: Sequence[Turn], after: Sequence[Turn], describe: Describe, how: str) -> None:
        open_before, open_after = self.open(before), self.open(after)
        if open_before and open_after:
            texts = {turn: describe(turn) for turn in (*before, *after)}
            nearest = dict(nearest_pairs(*([texts[turn] for turn in turns] for turns in (open_before, before, after))))
            keys = {turn: nearest.get(texts[turn]) for turn in open_before} | {turn: texts[turn] for turn in open_after}
            self.by_key(open_before, open_after, keys.get, how)


def groups(before: Sequence[Turn], after: Sequence[Turn], key: Key) -> Iterator[tuple[list[Turn], list[Turn]]]:
    """The turns of both sides that share each key. None is no key."""
    found: dict[Hashable, tuple[list[Turn], list[Turn]]] = defaultdict(lambda: ([], []))
    for side, turns in enumerate((before, after) if before and after else ()):
        for turn in turns:
            if (value := key(turn)) is not None:
                found[value][side].append(turn)
    return (rivals for rivals in found.values() if all(rivals))


def _closest(before: list[Turn], after: list[Turn], describe: Describe | None) -> Iterator[tuple[Turn, Turn]]:
    if describe is None or not 1 < len(before) * len(after) <= MOST_RIVALS:
        yield from zip(before, after, strict=False)
        return
    texts = {turn: describe(turn) for turn in (*before, *after)}
    places = product(range(len(before)), range(len(after)))
    taken: set[Turn] = set()
    for one, another in sorted(places, key=lambda at: distance(texts[before[at[0]]], texts[after[at[1]]])):
        if taken.isdisjoint(pair := (before[one], after[another])):
            taken.update(pair)
            yield pair
