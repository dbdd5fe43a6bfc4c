"""A run over indexed captures, which holds one batch at a time in each worker."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from tapdiff.analysis.batches import LargeCapture, PairListing, Run, Summarize
from tapdiff.analysis.batches.batch import BatchSide, Build, FactNeededError, summarize_batch
from tapdiff.analysis.batches.plan import Nodes, Plan
from tapdiff.analysis.batches.sample import WholeRun, load_calls, with_sample
from tapdiff.analysis.batches.summary import KEPT_HITS, merge
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.diff.equivalence import Equivalence
from tapdiff.analysis.findings.result import Result, Side
from tapdiff.analysis.metrics.measures import Figures
from tapdiff.tap.model import Call
from tapdiff.tap.store.capture import StoredCapture

_BATCHES_PER_WORKER = 4  # that are handed out at once; their jobs and summaries are held meanwhile
_NO_NODES = np.zeros(0, np.int64)


class SplitRun(Run):
    is_split = True

    def __init__(self, captures: Sequence[LargeCapture], labels: Sequence[str]) -> None:
        self.indexes, self.executor = [capture.index for capture in captures], captures[0].executor
        empty = (StoredCapture(index.path, index.name, [], index.notices) for index in self.indexes)
        super().__init__([Side(label, one, Traffic()) for label, one in zip(labels, empty, strict=True)])
        self.plan = Plan(self.indexes, self.executor)
        self.groups = self.plan.groups  # which pairing joins further
        # For each node, its partner in the first side and how they matched, or -1.
        self.partners = np.full(len(self.groups), -1, np.int64)
        self.matched_by = np.full(len(self.groups), None, object)
        self._facts: dict[Build, dict[int, Any]] = {}

    def summarize[Summary](self, function: Summarize[Summary], activity: str = "Checking") -> Summary:
        batches = self.plan.batches(self.groups, self.executor.batch_size)
        return reduce(merge, self.each(function, batches, activity, with_context=True))

    def each[Summary](
        self, function: Summarize[Summary], batches: Sequence[Nodes], activity: str, *, with_context: bool = False
    ) -> Iterator[Summary]:
        """Yield each batch's summary. A batch that needs a fact about the whole run is run again once that is known.

        Few batches are handed out at first, since those that follow would mostly need the same facts.
        """
        waiting, done, per_worker = deque(batches), 0, 1
        while waiting:
            needs: dict[Build, tuple[Any, ...]] = {}
            with self.executor.progress(activity) as advance:
                while waiting and not needs:
                    given = [waiting.popleft() for _ in range(min(per_worker * self.executor.workers, len(waiting)))]
                    jobs = [self._batch(nodes, with_context) for nodes in given]
                    summaries = self.executor.spread(partial(summarize_batch, function), jobs)
                    for nodes, summary in zip(given, summaries, strict=True):
                        if isinstance(summary, FactNeededError):
                            needs[summary.args[0]] = summary.args[1]
                            waiting.append(nodes)
                        else:
                            advance(done := done + 1, len(batches))
                            yield summary
                    per_worker = _BATCHES_PER_WORKER
            if needs:
                everything = self.plan.batches(self.plan.groups, self.executor.batch_size)
                self._facts |= reduce(merge, self.each(partial(_gather, needs), everything, "Reading"))

    def _batch(self, nodes: Nodes, with_context: bool) -> list[BatchSide]:
        plan = self.plan
        loaded = np.union1d(nodes, plan.context(nodes) if with_context else _NO_NODES)
        recent = np.setdiff1d(plan.recent_answers(nodes), loaded) if len(self.sides) > 1 else _NO_NODES
        paired = nodes[self.partners[nodes] >= 0]
        partners = zip(plan.keys(self.partners[paired]).tolist(), self.matched_by[paired], strict=True)
        pairs = dict(zip(plan.keys(paired).tolist(), partners, strict=True))
        return [
            BatchSide(
                side,
                self.sides[side].label,
                index.locate(plan.numbers(loaded, side)),
                plan.numbers(nodes, side),
                index.locate(plan.numbers(recent, side)),
                {build: values[side] for build, values in self._facts.items()},
                pairs,
            )
            for side, index in enumerate(self.indexes)
        ]

    def calls(self, keys: Sequence[int]) -> tuple[Call, ...]:
        return tuple(load_calls(self.indexes, keys[:KEPT_HITS]))

    def finish(self, result: Result) -> Result:
        return replace(with_sample(result, self.indexes, self.plan, self.groups), unsampled=WholeRun(self.indexes))

    def finish_paired(self, result: Result, listing: PairListing, figures: Figures, same: Equivalence) -> Result:
        unsampled = WholeRun(self.indexes[: len(result.sides)], listing, figures)
        sampled = with_sample(result, self.indexes, self.plan, self.groups, unsampled.examples())
        return replace(Run(sampled.sides).finish_paired(sampled, listing, figures, same), unsampled=unsampled)


def _gather(needs: dict[Build, tuple[Any, ...]], sides: Sequence[Side]) -> dict[Build, dict[int, Any]]:
    return {
        build: {index: build(side.traffic, *arguments) for index, side in enumerate(sides)}
        for build, arguments in needs.items()
    }
