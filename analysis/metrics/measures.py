"""Tokens, cost and time over a group of calls. What was not reported stays None."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from operator import attrgetter
from typing import Literal

from tapdiff.analysis.findings.options import Price
from tapdiff.analysis.metrics.prices import billed_output, cost
from tapdiff.tap.model import Call, Usage
from tapdiff.tap.outcome import failed

type Unit = Literal["count", "tokens", "share", "usd", "ms"]
type Reading = Callable[[Call], float | None]


@dataclass(frozen=True)
class Measure:
    key: str
    title: str
    unit: Unit
    values: tuple[float | None, ...]  # one for each side
    note: str = ""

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
        return (after - before) / before if len(self.values) > 1 and before and after is not None else None

    @property
    def change(self) -> str:
        before, after = self.values[0], self.values[-1]
        if len(self.values) < 2 or before is None or after is None:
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


def readings(calls: Iterable[Call], read: Reading) -> list[float]:
    return [value for call in calls if call.answered and (value := read(call)) is not None]


def measure(sides: Sequence[Sequence[Call]], prices: Mapping[str, Price]) -> list[Measure]:
    """Return the totals over each side's calls. Where only some calls report a figure, its note says how many."""
    measures = [
        Measure("calls", "Calls", "count", tuple(len(calls) for calls in sides)),
        Measure("failures", "Failed calls", "count", tuple(sum(map(failed, calls)) for calls in sides)),
        *(_total(key, title, "tokens", sides, read) for key, (title, read) in TOKENS.items()),
        Measure("cache_hit_rate", "Cache hit rate", "share", tuple(map(_cache_hit_rate, sides))),
        _total("cost", "Cost", "usd", sides, lambda call: cost(call, prices)),
    ]
    for key, (title, read) in TIMES.items():
        samples = [readings(calls, read) for calls in sides]
        for name, share in (("p50", 0.5), ("p95", 0.95)):
            values = tuple(percentile(sample, share) for sample in samples)
            measures.append(Measure(f"{key}_{name}", f"{title}, {name}", "ms", values))
    return measures


def _total(key: str, title: str, unit: Unit, sides: Sequence[Sequence[Call]], read: Reading) -> Measure:
    samples = [readings(calls, read) for calls in sides]
    answered = [sum(call.answered for call in calls) for calls in sides]
    partial = any(0 < len(sample) < count for sample, count in zip(samples, answered, strict=True))
    known = " and ".join(f"{len(sample)} of {count}" for sample, count in zip(samples, answered, strict=True))
    values = tuple(sum(sample) if sample else None for sample in samples)
    return Measure(key, title, unit, values, f"known for {known} calls" if partial else "")


def _cache_hit_rate(calls: Sequence[Call]) -> float | None:
    usages = [usage for call in calls if (usage := call.response.usage) and usage.input and usage.cached is not None]
    inputs = sum(usage.input or 0 for usage in usages)
    return sum(usage.cached or 0 for usage in usages) / inputs if inputs else None
