"""One batch, as a worker loads and judges it."""

import gc
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Concatenate

import msgspec

from tapdiff.analysis.batches import Summarize
from tapdiff.analysis.batches.summary import trimmed
from tapdiff.analysis.conversation.caches import clear_capture_caches
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.result import Side
from tapdiff.tap.model import Call
from tapdiff.tap.store.gc import no_collections
from tapdiff.tap.store.index import CallLocations

type Build = Callable[Concatenate[Traffic, ...], Any]


class FactNeededError(Exception):
    """A batch asked `Traffic.whole` for something that has not been gathered from all batches yet.

    Its arguments are the function, and those that the function takes.
    """


@dataclass(frozen=True)
class BatchSide:
    """One capture's share of a batch. It is the `Rest` of its traffic."""

    index: int
    label: str
    calls: CallLocations  # its own, and their context
    own: list[int]  # by `Call.number`
    recent_answers: CallLocations
    facts: Mapping[Build, Any]
    pairs: Mapping[int, tuple[int, str]]

    def load(self) -> Side:
        capture = self.calls.load()
        for call in capture.calls:
            call.side = self.index
        return Side(self.label, capture, Traffic(capture.calls).narrowed(set(self.own), self))

    def whole(self, build: Build, arguments: tuple[Any, ...]) -> Any:
        if build not in self.facts:
            raise FactNeededError(build, arguments)
        return self.facts[build]

    def answers(self) -> Iterator[Call]:
        for stem, numbers in self.recent_answers.numbers.items():
            for call in replace(self.recent_answers, numbers={stem: numbers}).load().calls:
                yield msgspec.structs.replace(call, side=self.index, request=None, stream=None)


def summarize_batch[Summary](function: Summarize[Summary], batch: list[BatchSide]) -> Summary | FactNeededError:
    with no_collections():
        try:
            return trimmed(function([side.load() for side in batch]))
        except FactNeededError as need:
            return FactNeededError(*need.args)  # without the traceback, which holds the calls
        finally:
            clear_capture_caches()
            gc.collect(0)  # the youngest generation has all that was made while collections were off
