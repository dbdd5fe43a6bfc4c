"""Tokens, cost and time over a group of calls. What was not reported stays None."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from operator import attrgetter
from typing import Literal, NamedTuple

from tapdiff.analysis.findings.options import Price
from tapdiff.analysis.metrics.prices import billed_output, cost
from tapdiff.tap.model import Call, Usage
from tapdiff.tap.outcome import failed

type Unit = Literal["count", "tokens", "share", "usd", "ms"]
type Reading = Callable[[Call], float | None]
type Sample = dict[Call, float]
# For each side, a paired call and then the further calls that did the same job, such as retries and tool rounds.
type Job = tuple[Sequence[Call], Sequence[Call]]


@dataclass(frozen=True)
class Measure:
    key: str
    title: str
    unit: Unit
    values: tuple[float | None, ...]  # one for each side
    note: str = ""
    samples: tuple[Sample, ...] = ()  # what each value was computed from
    comparable: bool = True  # False where the sides' values are of different calls, so that no change follows

    def text(self, side: int) -> str:
        value = self.values[side]
        return (
            {"usd": "unknown", "ms": "not timed"}.get(self.unit, "not reported")
            if value is None
            else spell(value, self.unit)
        )

    @property
    def rise(self) -> float | None:
        """From the first side to the last, as a share of the first."""
        before, after = self.values[0], self.values[-1]
        is_known = len(self.values) > 1 and self.comparable
        return (after - before) / before if is_known and before and after is not None else None

    @property
    def change(self) -> str:
        before, after = self.values[0], self.values[-1]
        if len(self.values) < 2 or not self.comparable or before is None or after is None:
            return ""
        if before == after:
            return "same"
        if self.unit == "share":
            return f"{(after - before) * 100:+.1f} points"
        if self.rise is None or self.unit == "count":
            return ("+" if after > before else "-") + spell(abs(after - before), self.unit)
        return f"{self.rise:+.0%}" if round(abs(self.rise), 3) >= 0.1 else f"{self.rise:+.1%}"


def spell(value: float, unit: Unit) -> str:
    match unit:
        case "share":
            return f"{value:.0%}" if value == 0 or abs(value) >= 0.1 else f"{value:.1%}"
        case "usd":
            return f"${value:,.2f}" if abs(value) >= 1 else f"${value:.4f}" if abs(value) >= 0.001 else f"${value:.6f}"
        case "ms":
            return f"{value / 1000:,.2f} s" if abs(value) >= 1000 else f"{value:.0f} ms"
    return f"{value:,.0f}"


def percentile(values: Sequence[float], share: float) -> float | None:
    """Return the percentile by nearest rank, so it is always a value that was measured."""
    return sorted(values)[max(ceil(share * len(values)) - 1, 0)] if values else None


def _tokens(count: Callable[[Usage], int | None]) -> Reading:
    return lambda call: count(call.response.usage) if call.response.usage else None


TOKENS: dict[str, tuple[str, Reading]] = {
    "input_tokens": ("Input tokens", _tokens(attrgetter("input"))),
    "cached_tokens": ("Cached tokens", _tokens(attrgetter("cached"))),
    "output_tokens": ("Output tokens", _tokens(billed_output)),
    "reasoning_tokens": ("Reasoning tokens", _tokens(attrgetter("reasoning"))),
}
TIMES: dict[str, tuple[str, Reading]] = {
    "first_token": ("First token", lambda call: call.first_token_ms),
    "latency": ("Total time", lambda call: call.total_ms or None),
}


class Figure(NamedTuple):
    key: str
    title: str
    unit: Unit
    read: Reading
    combine: Callable[[Sample], float | None]

    def of(self, sample: Sample) -> float | None:
        return self.combine(sample) if sample else None


def figures(prices: Mapping[str, Price]) -> list[Figure]:
    return [
        *(Figure(key, title, "tokens", read, _total) for key, (title, read) in TOKENS.items()),
        Figure("cache_hit_rate", "Cache hit rate", "share", _tokens(_cached_of_input), _share_of_input),
        Figure("cost", "Cost", "usd", partial(cost, own_prices=prices), _total),
        *(
            Figure(f"{key}_{name}", f"{title}, {name}", "ms", read, partial(_percentile, share))
            for key, (title, read) in TIMES.items()
            for name, share in (("p50", 0.5), ("p95", 0.95))
        ),
    ]


def _total(sample: Sample) -> float:
    return sum(sample.values())


def _percentile(share: float, sample: Sample) -> float | None:
    return percentile(list(sample.values()), share)


def _cached_of_input(usage: Usage) -> int | None:
    return usage.cached if usage.input else None


def _share_of_input(sample: Sample) -> float | None:
    inputs = sum(call.response.usage.input or 0 for call in sample if call.response.usage)
    return _total(sample) / inputs if inputs else None


def measure(
    sides: Sequence[Sequence[Call]], prices: Mapping[str, Price], jobs: Sequence[Job] | None = None
) -> list[Measure]:
    """Return the figures of each side's calls. Where a figure is of only some of them, its note says how many.

    With `jobs`, a figure covers just those that have it on both sides. If none has, each side shows what it knows, and
    there is no change.
    """
    measures = [
        Measure("calls", "Calls", "count", tuple(len(calls) for calls in sides)),
        Measure("failures", "Failed calls", "count", tuple(sum(map(failed, calls)) for calls in sides)),
    ]
    answered = [[call for call in calls if call.answered] for calls in sides]
    return measures + [_measure(figure, answered, jobs) for figure in figures(prices)]


def _measure(figure: Figure, answered: Sequence[Sequence[Call]], jobs: Sequence[Job] | None) -> Measure:
    samples = [{call: n for call in calls if (n := figure.read(call)) is not None} for calls in answered]
    known = [job for job in jobs or () if job[0][0] in samples[0] and job[1][0] in samples[1]]
    if known:
        samples = [
            {call: sample[call] for job in known for call in job[side] if call in sample}
            for side, sample in enumerate(samples)
        ]
    counts = [(len(sample), len(calls)) for sample, calls in zip(samples, answered, strict=True)]
    is_partial, is_comparable = any(0 < some < every for some, every in counts), jobs is None or bool(known)
    note = ""
    if jobs and known and is_partial:
        note = f"over {len(known):,} of {len(jobs):,} pairs" if len(known) < len(jobs) else "over the paired calls"
    elif not is_comparable and all(samples):
        note = "no pair has it on both sides"
    elif is_partial and figure.unit != "ms":
        note = f"known for {' and '.join(f'{some:,} of {every:,}' for some, every in counts)} calls"
    values = tuple(map(figure.of, samples))
    return Measure(figure.key, figure.title, figure.unit, values, note, tuple(samples), is_comparable)
