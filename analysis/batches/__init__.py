"""Judging captures a batch of whole conversations at a time. docs/large-captures.md describes how.

A command gives a `Run` a function that judges some sides and returns a summary (summary.py), and makes its result
from the merged summaries. Captures in memory are one batch. Indexed ones are split (indexed.py).
"""

from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.diff.equivalence import Equivalence
from tapdiff.analysis.findings.result import AnswerPair, Pair, Result, Side
from tapdiff.analysis.metrics.measures import Figures
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.model import Call
from tapdiff.tap.store.capture import StoredCapture
from tapdiff.tap.store.derive import Progress
from tapdiff.tap.store.parallel import MOST_WORKERS, Spread, in_parallel, usable_cores

if TYPE_CHECKING:
    from tapdiff.tap.store.index import CaptureIndex

type Input = StoredCapture | LargeCapture
type Summarize[Summary] = Callable[[Sequence[Side]], Summary]

LOG_BYTES_PER_CALL = 2000  # so much of the compressed log takes the memory of one short call


def on_cores(
    function: Callable[[Any], Any], jobs: Sequence[Any], meanwhile: Callable[[], object] | None = None
) -> Iterator[Any]:
    from concurrent.futures import BrokenExecutor  # slow to import

    try:
        yield from in_parallel(function, jobs, meanwhile)
    except BrokenExecutor:
        raise TapdiffError("a worker process died, perhaps for lack of memory, so there is no verdict") from None


def _no_progress(_activity: str) -> AbstractContextManager[Progress]:
    return nullcontext(lambda done, total: None)


@dataclass(frozen=True)
class Executor:
    """Where batches run, and how large they are. Sizes count short calls, so a long call counts as several."""

    spread: Spread = on_cores
    workers: int = min(usable_cores(), MOST_WORKERS)
    progress: Callable[[str], AbstractContextManager[Progress]] = _no_progress
    unsplit_size: int = 20_000  # captures up to this size together are held whole
    batch_size: int = 4000  # it has no bearing on the result
    block_size: int = 10_000  # the most calls among which partners are sought at once

    def spreader(self, activity: str) -> Spread:
        """Return `spread` with a progress bar."""

        def spread(function: Callable[[Any], Any], jobs: Sequence[Any]) -> Iterator[Any]:
            with self.progress(activity) as advance:
                for done, result in enumerate(self.spread(function, jobs), 1):
                    advance(done, len(jobs))
                    yield result

        return spread


@dataclass(frozen=True)
class LargeCapture:
    index: "CaptureIndex"
    executor: Executor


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
    """Return the run over some captures, which are all large or all in memory."""
    if large := [capture for capture in captures if isinstance(capture, LargeCapture)]:
        from tapdiff.analysis.batches.indexed import SplitRun  # pandas and Arrow are slow to import

        return SplitRun(large, labels)
    whole = [capture for capture in captures if isinstance(capture, StoredCapture)]
    for side, capture in enumerate(whole):
        for call in capture.calls:
            call.side = side
    return Run([Side(label, one, Traffic(one.calls)) for label, one in zip(labels, whole, strict=True)])
