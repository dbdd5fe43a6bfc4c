"""Tokens, cost and time over a group of calls. What was not reported stays None."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from math import ceil, fsum, isnan, nan
from operator import and_, attrgetter
from sys import intern
from typing import Literal, NamedTuple

from tapdiff.analysis.findings.formatting import joined
from tapdiff.analysis.findings.message import NOTHING, Message
from tapdiff.analysis.findings.options import Price
from tapdiff.analysis.metrics.prices import billed_output, cost
from tapdiff.tap.model import Call, Usage
from tapdiff.tap.outcome import failed

type Unit = Literal["count", "tokens", "share", "usd", "ms"]
type Reading = Callable[[Call], float | None]
# For each side, a paired call and then the further calls that did the same job, such as retries and tool rounds.
type Job = tuple[Sequence[Call], Sequence[Call]]


@dataclass(frozen=True)
class Measure:
    key: str
    title: str
    unit: Unit
    values: tuple[float | None, ...]  # one for each side
    note: Message = NOTHING
    samples: tuple[Sequence[float], ...] = ()  # of a time, the values on each side
    comparable: bool = True  # False where the sides' values are of different calls, so that no change follows

    def text(self, side: int) -> Message:
        if (value := self.values[side]) is not None:
            return spell(value, self.unit)
        return {"usd": Message("unknown"), "ms": Message("not timed")}.get(self.unit, Message("not reported"))

    @property
    def rise(self) -> float | None:
        """From the first side to the last, as a share of the first."""
        before, after = self.values[0], self.values[-1]
        is_known = len(self.values) > 1 and self.comparable
        return (after - before) / before if is_known and before and after is not None else None

    @property
    def change(self) -> Message:
        before, after = self.values[0], self.values[-1]
        if len(self.values) < 2 or not self.comparable or before is None or after is None:
            return Message()
        if before == after:
            return Message("same")
        if self.unit == "share":
            return Message("{:+.1f} points", (after - before) * 100)
        if self.rise is None or self.unit == "count":
            return Message("+{}" if after > before else "-{}", spell(abs(after - before), self.unit))
        return Message("{:+.0%}" if round(abs(self.rise), 3) >= 0.1 else "{:+.1%}", self.rise)


def spell(value: float, unit: Unit) -> Message:
    size = abs(value)
    match unit:
        case "share":
            return Message("{:.0%}" if size == 0 or size >= 0.1 else "{:.1%}", value)
        case "usd":
            return Message("${:,.2f}" if size >= 1 else "${:.4f}" if size >= 0.001 else "${:.6f}", value)
        case "ms":
            return Message("{:,.2f} s", value / 1000) if size >= 1000 else Message("{:.0f} ms", value)
    return Message("{:,.0f}", value)


def percentile(values: Sequence[float], share: float) -> float | None:
    """Return the percentile by nearest rank, so it is always a value that was measured."""
    return sorted(values)[max(ceil(share * len(values)) - 1, 0)] if values else None


def _tokens(count: Callable[[Usage], int | None]) -> Reading:
    return lambda call: count(call.response.usage) if call.response.usage else None


TOKENS: dict[str, tuple[Message, Reading]] = {
    "input_tokens": (Message("Input tokens"), _tokens(attrgetter("input"))),
    "cached_tokens": (Message("Cached tokens"), _tokens(attrgetter("cached"))),
    "output_tokens": (Message("Output tokens"), _tokens(billed_output)),
    "reasoning_tokens": (Message("Reasoning tokens"), _tokens(attrgetter("reasoning"))),
}
TIMES: dict[str, tuple[Message, Reading]] = {
    "first_token": (Message("First token"), lambda call: call.first_token_ms),
    "latency": (Message("Total time"), lambda call: call.total_ms or None),
}


class Readings(NamedTuple):
    """The figures of one call."""

    input_tokens: float | None
    cached_tokens: float | None
    output_tokens: float | None
    reasoning_tokens: float | None
    first_token_ms: float | None
    latency_ms: float | None
    cost: float | None


_READERS = [reader for _, reader in (*TOKENS.values(), *TIMES.values())]
_COLUMNS = len(Readings._fields)


def read(call: Call, prices: Mapping[str, Price]) -> Readings:
    return Readings._make([*(reader(call) for reader in _READERS), cost(call, prices)])


class Figure(NamedTuple):
    key: str
    title: Message
    unit: Unit
    reading: str  # a field of `Readings`
    percentile: float | None = None  # where it is no total


FIGURES = {
    figure.key: figure
    for figure in (
        *(Figure(key, title, "tokens", key) for key, (title, _) in TOKENS.items()),
        Figure("cache_hit_rate", Message("Cache hit rate"), "share", "cached_tokens"),
        Figure("cost", Message("Cost"), "usd", "cost"),
        *(
            Figure(f"{key}_p{rank}", Message("{}, p{}", title, rank), "ms", f"{key}_ms", rank / 100)
            for key, (title, _) in TIMES.items()
            for rank in (50, 95)
        ),
    )
}


@dataclass
class CallFigures:
    """The figures of one side's calls, with a row for each. It takes under 100 bytes a call."""

    keys: "array[int]" = field(default_factory=lambda: array("q"))
    models: list[str] = field(default_factory=list)
    values: "array[float]" = field(default_factory=lambda: array("d"))  # each row's `Readings`, with NaN for None
    answered: bytearray = field(default_factory=bytearray)
    # For each reading, whether the call is part of a job that has it on both sides.
    paired: dict[str, bytearray] = field(default_factory=dict)
    failures: int = 0

    def row(self, index: int) -> Readings:
        *tokens, first_token, latency, price = (
            None if isnan(value) else value for value in self.values[index * _COLUMNS : (index + 1) * _COLUMNS]
        )
        return Readings._make([*(None if n is None else int(n) for n in tokens), first_token, latency, price])

    def column(self, reading: str) -> "array[float]":
        return self.values[Readings._fields.index(reading) :: _COLUMNS]

    def rows_with(self, reading: str) -> bytes:
        """Return for each row whether its call was answered, and has the reading."""
        pairs = zip(self.answered, self.column(reading), strict=True)
        return bytes([answered and not isnan(value) for answered, value in pairs])

    def sample(self, reading: str, rows: Iterable[int]) -> "array[float]":
        """Return the readings of the rows that are marked true."""
        return array("d", compress(self.column(reading), rows))

    def value(self, figure: Figure, rows: bytes) -> float | None:
        if not (sample := self.sample(figure.reading, rows)):
            return None
        if figure.percentile:
            return percentile(sample, figure.percentile)
        if figure.unit != "share":
            return int(fsum(sample)) if figure.unit == "tokens" else fsum(sample)
        inputs = self.sample("input_tokens", rows)
        has_input = [count != 0 and not isnan(count) for count in inputs]
        total = fsum(compress(inputs, has_input))
        return fsum(compress(sample, has_input)) / total if total else None


@dataclass
class Figures:
    """The figures of each side's calls. Those of several batches can be merged."""

    sides: dict[int, CallFigures]
    is_paired: bool = False
    jobs: int = 0
    jobs_with: Counter[str] = field(default_factory=Counter)  # by reading, those that have it on both sides

    @classmethod
    def of(
        cls, sides: Sequence[Sequence[Call]], prices: Mapping[str, Price], jobs: Sequence[Job] | None = None
    ) -> "Figures":
        readings = [{call: read(call, prices) for call in calls} for calls in sides]
        figures = cls(dict(enumerate(map(_call_figures, readings))), jobs is not None, len(jobs or ()))
        if jobs is None:
            return figures
        answered = [
            (job, readings[0][before], readings[1][after])
            for job in jobs
            if (before := job[0][0]) in readings[0] and (after := job[1][0]) in readings[1]
            if before.answered and after.answered
        ]
        for index, reading in enumerate(Readings._fields):
            known = [job for job, was, now in answered if was[index] is not None and now[index] is not None]
            figures.jobs_with[reading] = len(known)
            for side, calls in enumerate(readings):
                members = {call for job in known for call in job[side]}
                figures.sides[side].paired[reading] = bytearray(map(members.__contains__, calls))
        return figures

    def rows(self, side: int, reading: str) -> bytes:
        """Return for each of a side's rows whether a figure covers it."""
        calls = self.sides[side]
        rows = calls.rows_with(reading)
        return bytes(map(and_, rows, calls.paired[reading])) if self.jobs_with[reading] else rows

    def measures(self) -> list[Measure]:
        """Return each side's figures. Where a figure is of only some calls, its note says how many.

        With jobs, a figure covers just those that have it on both sides. If none has, each side shows what it knows,
        and there is no change.
        """
        sides = self.sides.values()
        rows = {reading: [self.rows(side, reading) for side in self.sides] for reading in Readings._fields}
        return [
            Measure("calls", Message("Calls"), "count", tuple(len(calls.keys) for calls in sides)),
            Measure("failures", Message("Failed calls"), "count", tuple(calls.failures for calls in sides)),
            *(self._measure(figure, rows[figure.reading]) for figure in FIGURES.values()),
        ]

    def _measure(self, figure: Figure, rows: Sequence[bytes]) -> Measure:
        sides = list(zip(self.sides.values(), rows, strict=True))
        values = tuple(calls.value(figure, marked) for calls, marked in sides)
        counts = [(marked.count(1), calls.answered.count(1)) for calls, marked in sides]
        is_partial = any(0 < some < every for some, every in counts)
        known = self.jobs_with[figure.reading]
        is_comparable = bool(known or not self.is_paired)
        note = Message()
        if known and is_partial:
            some_pairs = Message("over {:,} of {:,} pairs", known, self.jobs)
            note = some_pairs if known < self.jobs else Message("over the paired calls")
        elif not is_comparable and all(some for some, _ in counts):
            note = Message("no pair has it on both sides")
        elif is_partial and figure.unit != "ms":
            note = Message("known for {}", joined(" and ", [Message("{:,} of {:,} calls", *one) for one in counts]))
        samples = tuple(calls.sample(figure.reading, marked) for calls, marked in sides if figure.percentile == 0.5)
        return Measure(figure.key, figure.title, figure.unit, values, note, samples, is_comparable)


def _call_figures(readings: Mapping[Call, Readings]) -> CallFigures:
    return CallFigures(
        array("q", [call.key for call in readings]),
        [intern(call.model or "unknown") for call in readings],
        array("d", [nan if value is None else value for row in readings.values() for value in row]),
        bytearray([call.answered for call in readings]),
        failures=sum(map(failed, readings)),
    )


def measure(
    sides: Sequence[Sequence[Call]], prices: Mapping[str, Price], jobs: Sequence[Job] | None = None
) -> list[Measure]:
    """Return the figures of each side's calls, as `Figures.measures` does."""
    return Figures.of(sides, prices, jobs).measures()
