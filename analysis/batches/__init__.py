"""Judging captures a batch of whole conversations at a time. docs/large-captures.md describes how.

A command gives a `Run` a function that judges some sides and returns a summary (summary.py), and makes its result
from the merged summaries. Captures in memory are one batch. Indexed ones are split (indexed.py).
"""

from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.diff.equivalence import Equivalence
from tapdiff.analysis.findings.result import AnswerPair, Pair, Result, Side
from tapdiff.analysis.metrics.measures import Figures
from tapdiff.tap.model import Call
from tapdiff.tap.store.capture import StoredCapture

type Input = StoredCapture
type Summarize[Summary] = Callable[[Sequence[Side]], Summary]


class PairKeys(NamedTuple):
    """The `Call.key` of a pair's calls, and of the calls that hold their answers."""

    before: int
    after: int
    before_final: int
    after_final: int


@dataclass
class PairListing:
    """A comparison's pairs, unpaired calls and answers, by `Call.key`."""

    pairs: dict[str, "array[int]"] = field(default_factory=dict)  # by how they matched, `PairKeys` one after another
    unpaired: "array[int]" = field(default_factory=lambda: array("q"))
    answers_before: "array[int]" = field(default_factory=lambda: array("q"))
    answers_after: "array[int]" = field(default_factory=lambda: array("q"))
    similarities: "array[float]" = field(default_factory=lambda: array("d"))

    def add_pair(self, keys: PairKeys, matched_by: str) -> None:
        self.pairs.setdefault(matched_by, array("q")).extend(keys)

    def add_answer(self, answer: AnswerPair) -> None:
        self.answers_before.append(answer.before.key)
        self.answers_after.append(answer.after.key)
        self.similarities.append(answer.similarity)

    def each_pair(self) -> Iterator[tuple[PairKeys, str]]:
        size = len(PairKeys._fields)
        for matched_by, keys in self.pairs.items():
            for start in range(0, len(keys), size):
                yield PairKeys(*keys[start : start + size]), matched_by

    def each_answer(self) -> Iterator[tuple[int, int, float]]:
        return zip(self.answers_before, self.answers_after, self.similarities, strict=True)


class Run:
    """The captures of one command, in memory and judged as one batch."""

    is_split = False

    def __init__(self, sides: Sequence[Side]) -> None:
        self.sides = tuple(sides)

    def summarize[Summary](self, function: Summarize[Summary], activity: str = "Checking") -> Summary:
        """Return the merged summaries of all batches. `function` and its summary must be fit for pickling."""
        return function(self.sides)

    def calls(self, keys: Sequence[int]) -> tuple[Call, ...]:
        """Return the calls with some keys. Of split captures, that is only the first few."""
        return tuple(map(self._by_key.__getitem__, keys))

    def finish(self, result: Result) -> Result:
        """Return the result, with sides that hold every call that it names."""
        return result

    def finish_paired(self, result: Result, listing: PairListing, figures: Figures, same: Equivalence) -> Result:
        """Return the result as `finish` does, with the listing's pairs, unpaired calls and answers."""
        held = self._by_key
        pairs = sorted(entry for entry in listing.each_pair() if entry[0].before in held and entry[0].after in held)
        answers = sorted(entry for entry in listing.each_answer() if entry[0] in held and entry[1] in held)
        unpaired = [held[key] for key in listing.unpaired if key in held]
        return replace(
            result,
            pairs=[Pair(held[keys.before], held[keys.after], matched_by, same) for keys, matched_by in pairs],
            unpaired=sorted(unpaired, key=lambda call: (call.side, call.number)),
            answers=[AnswerPair(held[before], held[after], similarity) for before, after, similarity in answers],
        )

    @cached_property
    def _by_key(self) -> dict[int, Call]:
        return {call.key: call for side in self.sides for call in side.traffic.calls}


def open_run(captures: Sequence[Input], labels: Sequence[str]) -> Run:
    for side, capture in enumerate(captures):
        for call in capture.calls:
            call.side = side
    return Run([Side(label, one, Traffic(one.calls)) for label, one in zip(labels, captures, strict=True)])
