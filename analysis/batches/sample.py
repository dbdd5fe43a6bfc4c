"""The calls that a large run's result holds, and the way to all the others."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import batched
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tapdiff.analysis.batches import PairKeys, PairListing
from tapdiff.analysis.batches.plan import Nodes, Plan, members
from tapdiff.analysis.batches.summary import KEPT_HITS
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.finding import Evidence, Hit
from tapdiff.analysis.findings.result import AnswerPair, Cell, PairedCall, Result, Side
from tapdiff.analysis.metrics.measures import Figures
from tapdiff.tap.model import MOST_SIDES, Call
from tapdiff.tap.store.index import CaptureIndex

_FIRST_CALLS = 200  # of each side; they show ordinary traffic beside the findings
_ROWS_AT_ONCE = 2000
_MOST_CHANGED_ANSWERS = 50


def load_calls(indexes: Sequence[CaptureIndex], keys: Sequence[int]) -> list[Call]:
    """Return the call for each `Call.key`."""
    calls = {}
    for side, index in enumerate(indexes):
        for call in index.load(key // MOST_SIDES for key in keys if key % MOST_SIDES == side).calls:
            call.side = side
            calls[call.key] = call
    return [calls[key] for key in keys]


def with_sample(
    result: Result, indexes: Sequence[CaptureIndex], plan: Plan, groups: Nodes, examples: Iterable[int] = ()
) -> Result:
    """Return the result with sides that hold the group of each call that it names, in place of the workers' copies."""
    hits = [hit for finding in result.all_findings for hit in finding.hits]
    cells = [cell for table in result.tables for row in table.rows for cell in row]
    citing: list[Hit | Cell] = [*hits, *cells]
    named = [call.key for one in citing for call in (*one.calls, *(evidence.call for evidence in one.evidence))]
    first = [plan.starts[side] + np.arange(min(len(index), _FIRST_CALLS)) for side, index in enumerate(indexes)]
    nodes = members(groups, np.concatenate([plan.nodes([*named, *examples]), *first]))
    sides, held = [], {}
    for number, (side, index) in enumerate(zip(result.sides, indexes, strict=False)):
        capture = replace(index.load(plan.numbers(nodes, number)), notices=index.notices)
        for call in capture.calls:
            call.side = number
            held[call.key] = call
        sides.append(Side(side.label, capture, Traffic(capture.calls)))

    def own(call: Call) -> Call:
        return held[call.key if len(indexes) > 1 else call.number * MOST_SIDES]

    def cited(evidence: Evidence) -> Evidence:
        return replace(evidence, call=own(evidence.call))

    def rebound[Citing: (Hit, Cell)](one: Citing) -> Citing:
        return replace(one, calls=tuple(map(own, one.calls)), evidence=tuple(map(cited, one.evidence)))

    return replace(
        result,
        sides=tuple(sides),
        all_findings=[replace(one, hits=[rebound(hit) for hit in one.hits]) for one in result.all_findings],
        tables=[replace(one, rows=[tuple(rebound(cell) for cell in row) for row in one.rows]) for one in result.tables],
    )


@dataclass
class WholeRun:
    """The `Unsampled` of a result."""

    indexes: Sequence[CaptureIndex]
    listing: PairListing = field(default_factory=PairListing)
    figures: Figures = field(default_factory=lambda: Figures({}))

    @property
    def unpaired(self) -> Sequence[int]:
        return sorted(self.listing.unpaired, key=lambda key: (key % MOST_SIDES, key))

    @property
    def tests(self) -> Iterable[str | None]:
        return (test for index in self.indexes for test in pc.unique(index.exchanges(["test"])["test"]).to_pylist())

    def examples(self) -> list[int]:
        """Return the keys of the first unpaired calls, and of the answers that changed most."""
        changed = heapq.nsmallest(_MOST_CHANGED_ANSWERS, self.listing.each_answer(), key=lambda one: (one[2], one[0]))
        return [*heapq.nsmallest(KEPT_HITS, self.listing.unpaired), *(before for before, _, _ in changed)]

    @cached_property
    def _ids(self) -> list[Any]:
        return [index.exchanges(["id"])["id"] for index in self.indexes]

    def id_of(self, key: int) -> str:
        number, side = divmod(key, MOST_SIDES)
        return str(self._ids[min(side, len(self._ids) - 1)][number - 1].as_py())

    def pairs(self) -> Iterator[tuple[PairedCall, PairedCall, str]]:
        if not (by_way := self.listing.pairs):
            return
        keys = np.concatenate(list(by_way.values())).reshape(-1, len(PairKeys._fields))
        ways = np.repeat(np.array(list(by_way), object), [len(one) // len(PairKeys._fields) for one in by_way.values()])
        rows = np.zeros(keys.max() + 1, np.int32)  # of the figures, by key
        for calls in self.figures.sides.values():
            billed = np.asarray(calls.keys)
            rows[billed[billed < len(rows)]] = np.flatnonzero(billed < len(rows))

        def paired(key: int, final: int) -> PairedCall:
            readings = self.figures.sides[key % MOST_SIDES].row(int(rows[final]))
            return PairedCall(self.id_of(key), key // MOST_SIDES, readings)

        for place in np.lexsort((keys[:, 1], keys[:, 0])):
            pair = PairKeys(*keys[place].tolist())
            yield paired(pair.before, pair.before_final), paired(pair.after, pair.after_final), ways[place]

    def answers(self) -> Iterator[AnswerPair]:
        listing = self.listing
        for places in batched(np.lexsort((listing.answers_after, listing.answers_before)), _ROWS_AT_ONCE):
            before, after = (
                load_calls(self.indexes, [keys[place] for place in places])
                for keys in (listing.answers_before, listing.answers_after)
            )
            yield from map(AnswerPair, before, after, [listing.similarities[place] for place in places])
