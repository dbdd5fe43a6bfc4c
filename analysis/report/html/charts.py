"""The geometry of the charts. Lengths are shares of the plot, from 0 to 1."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import floor, log, log10

from tapdiff.analysis.findings.result import Result
from tapdiff.analysis.metrics.measures import TIMES, TOKENS, percentile, spell

_BINS = 36
_WIDEST_LINEAR_SPREAD = 50  # the slowest over the median; beyond it, one outlier would squeeze the rest into a bin


@dataclass(frozen=True)
class Bar:
    side: str
    text: str
    length: float


@dataclass(frozen=True)
class Bin:
    start: float
    width: float
    height: float
    count: int


@dataclass(frozen=True)
class Histogram:
    side: str
    count: int
    bins: list[Bin]
    percentiles: list[tuple[str, str, float]]  # a percentile's name, its value, and its place


@dataclass(frozen=True)
class Distribution:
    title: str
    histograms: list[Histogram]
    ticks: list[tuple[str, float]]
    logarithmic: bool


def token_bars(result: Result) -> dict[str, list[Bar]]:
    """Return the bars for each kind of token. Empty where no usage was reported."""
    measures = [m for m in result.measures if m.key in TOKENS and any(value is not None for value in m.values)]
    most = max((value or 0 for measure in measures for value in measure.values), default=0)
    return {
        measure.title.removesuffix(" tokens"): [
            Bar(side.label, measure.text(n), max(value or 0, 0) / max(most, 1))
            for n, (side, value) in enumerate(zip(result.sides, measure.values, strict=False))
        ]
        for measure in measures
    }


def distributions(result: Result) -> Iterator[Distribution]:
    by_key = {measure.key: measure.samples for measure in result.measures}
    for key, (title, _) in TIMES.items():
        samples = [[max(ms, 0) for ms in sample] for sample in by_key.get(f"{key}_p50", ())]
        if times := sorted(ms for sample in samples for ms in sample):
            logarithmic = times[-1] > _WIDEST_LINEAR_SPREAD * max(times[len(times) // 2], 1)
            ticks, place = (_log_axis if logarithmic else _linear_axis)(times)
            histograms = [
                _histogram(side.label, sample, place) for side, sample in zip(result.sides, samples, strict=True)
            ]
            yield Distribution(title, histograms, [(_tick(ms), place(ms)) for ms in ticks], logarithmic)


type _Axis = tuple[list[float], Callable[[float], float]]


def _linear_axis(times: list[float]) -> _Axis:
    most = max(times[-1], 4)
    power = 10 ** floor(log10(most / 4))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 5 > most)
    count = floor(most / step) + 1
    return [step * n for n in range(count + 1)], lambda ms: ms / (step * count)


def _log_axis(times: list[float]) -> _Axis:
    low, high = floor(log10(max(times[0], 1))), floor(log10(times[-1])) + 1
    return [10**power for power in range(low, high + 1)], lambda ms: (log(max(ms, 1), 10) - low) / (high - low)


def _tick(ms: float) -> str:
    return f"{ms / 1000:g} s" if ms >= 1000 else f"{ms:g} ms" if ms else "0"


def _histogram(side: str, times: list[float], place: Callable[[float], float]) -> Histogram:
    counts = Counter(min(floor(place(ms) * _BINS), _BINS - 1) for ms in times)
    tallest = max(counts.values(), default=0)
    bins = [Bin(n / _BINS, 1 / _BINS, count / tallest, count) for n, count in sorted(counts.items())]
    values = {name: percentile(times, share) for name, share in (("p50", 0.5), ("p95", 0.95))}
    percentiles: list[tuple[str, str, float]] = [
        (name, spell(ms, "ms"), place(ms)) for name, ms in values.items() if ms is not None
    ]
    return Histogram(side, len(times), bins, percentiles)
