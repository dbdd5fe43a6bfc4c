"""95% confidence intervals."""

from collections.abc import Sequence
from math import ceil, floor, hypot, sqrt
from statistics import NormalDist, fmean, median_low
from typing import NamedTuple

_Z = NormalDist().inv_cdf(0.975)


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def of_share(count: int, total: int) -> Estimate:
    """Wilson's score interval, which holds at a count of 0."""
    share, weight = count / total, _Z**2 / total
    centre = (share + weight / 2) / (1 + weight)
    reach = sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return Estimate(share, max(centre - reach, 0), min(centre + reach, 1))


def of_mean(values: Sequence[float]) -> Estimate:
    """By the normal approximation, so for samples of 30 or more."""
    mean = fmean(values)
    reach = _Z * sqrt(fmean((value - mean) ** 2 for value in values) / (len(values) - 1))
    return Estimate(mean, mean - reach, mean + reach)


def of_median(values: Sequence[float]) -> Estimate:
    """By ranks, which assumes nothing about the long tail of latencies."""
    ordered, reach = sorted(values), _Z * sqrt(len(values)) / 2
    low, high = floor(len(values) / 2 - reach) - 1, ceil(len(values) / 2 + reach)
    return Estimate(median_low(ordered), ordered[max(low, 0)], ordered[min(high, len(values) - 1)])


def difference(before: Estimate, after: Estimate) -> Estimate:
    """Of two independent estimates, by Newcombe's square-and-add."""
    value = after.value - before.value
    down = hypot(after.value - after.low, before.high - before.value)
    up = hypot(after.high - after.value, before.value - before.low)
    return Estimate(value, value - down, value + up)
