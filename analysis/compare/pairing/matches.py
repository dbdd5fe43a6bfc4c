"""The pairs made so far, and the two ways to make more: by an equal key, and by similar text."""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import product

from tapdiff.analysis.compare.pairing.nearest import nearest_pairs
from tapdiff.analysis.compare.text_similarity import distance
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.tap.exchange import TEST_HEADER, header

type TurnKey = Callable[[Turn], Hashable | None]
type TurnText = Callable[[Turn], str]

MAX_COMBINATIONS = 900  # 30 turns a side; weighing them takes quadratic time, so a larger group is paired in order

logger = logging.getLogger(__name__)


class Matches:
    """The turns of a test that both runs have pair only with each other. All other turns form one more group."""

    def __init__(self, before: Traffic, after: Traffic) -> None:
        self.traffic = (before, after)
        self._common_tests = _tests(before)
        if self._common_tests != _tests(after):  # a batch may hold a test's calls on one side only
            self._common_tests = self.whole_common_tests()
        self.partner: dict[Turn, Turn] = {}  # in both directions
        self.matched_by: dict[Turn, str] = {}  # by the turn of BEFORE
        self.excluded: set[Turn] = set()  # have no partner, and are not to get one

    def join(self, before: Turn, after: Turn, matched_by: str) -> None:
        self.partner[before], self.partner[after] = after, before
        self.matched_by[before] = matched_by
        logger.debug("BEFORE #%d is paired with AFTER #%d: %s.", before.call.number, after.call.number, matched_by)

    def available(self, turns: Iterable[Turn]) -> list[Turn]:
        return [turn for turn in turns if turn not in self.partner and turn not in self.excluded]

    def whole_common_tests(self) -> set[str]:
        return self.traffic[0].whole(_tests) & self.traffic[1].whole(_tests)

    def common_test(self, turn: Turn) -> str | None:
        """Return the test that made a turn, if the other run has that test too."""
        return turn.call.test if turn.call.test in self._common_tests else None

    def has_own_test(self, turn: Turn) -> bool:
        """Return whether the runs share tests, and this turn's is not among them. A pairing key names no test."""
        is_labelled = bool(header(turn.call.request_headers, TEST_HEADER))
        return is_labelled and any(self._common_tests) and self.common_test(turn) is None

    def group_by_key(
        self, before: Sequence[Turn], after: Sequence[Turn], key: TurnKey
    ) -> Iterator[tuple[list[Turn], list[Turn]]]:
        """Yield the turns of each side for every key that both sides have within one test. None is no key."""
        if not (before and after):
            return
        groups: dict[Hashable, tuple[list[Turn], list[Turn]]] = defaultdict(lambda: ([], []))
        for side, turns in enumerate((before, after)):
            for turn in turns:
                if (value := key(turn)) is not None:
                    groups[self.common_test(turn), value][side].append(turn)
        yield from filter(all, groups.values())

    def join_by_key(
        self,
        before: Iterable[Turn],
        after: Iterable[Turn],
        key: TurnKey,
        matched_by: str,
        tie_breaker: TurnText | None = None,
    ) -> None:
        """Pair the turns that have equal keys: those with the nearest `tie_breaker` text, or else in order."""
        for group in self.group_by_key(self.available(before), self.available(after), key):
            for one, another in _closest(*group, tie_breaker):
                self.join(one, another, matched_by)

    def join_similar(self, before: Sequence[Turn], after: Sequence[Turn], text: TurnText, matched_by: str) -> None:
        """Pair the turns whose texts are each other's clear nearest within one test."""
        for group in self.group_by_key(before, after, lambda _: True):
            self._join_nearest(*group, text, matched_by)

    def _join_nearest(self, before: list[Turn], after: list[Turn], text: TurnText, matched_by: str) -> None:
        unpaired_before, unpaired_after = self.available(before), self.available(after)
        if not (unpaired_before and unpaired_after):
            return
        texts = {turn: text(turn) for turn in (*before, *after)}
        nearest = dict(nearest_pairs(*([texts[turn] for turn in turns] for turns in (unpaired_before, before, after))))
        keys = {turn: nearest.get(texts[turn]) for turn in unpaired_before}
        keys |= {turn: texts[turn] for turn in unpaired_after}
        self.join_by_key(unpaired_before, unpaired_after, keys.get, matched_by)


def _tests(traffic: Traffic) -> set[str]:
    return {turn.call.test for turn in traffic.turns if turn.call.test}


def _closest(before: list[Turn], after: list[Turn], text: TurnText | None) -> Iterator[tuple[Turn, Turn]]:
    if text is None or not 1 < len(before) * len(after) <= MAX_COMBINATIONS:
        yield from zip(before, after, strict=False)
        return
    texts = {turn: text(turn) for turn in (*before, *after)}
    taken: set[Turn] = set()
    for pair in sorted(product(before, after), key=lambda pair: distance(texts[pair[0]], texts[pair[1]])):
        if taken.isdisjoint(pair):
            taken.update(pair)
            yield pair
