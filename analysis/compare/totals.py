"""Tokens, cost and time over the pairs that have them on both sides, checked against the team's thresholds."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from operator import and_
from typing import Self

from tapdiff.analysis.compare.comparison import Comparison
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.finding import Hit
from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.findings.message import Message, Name
from tapdiff.analysis.findings.options import Thresholds
from tapdiff.analysis.findings.result import Cell, Table
from tapdiff.analysis.findings.ruleset import RuleSet
from tapdiff.analysis.metrics.measures import FIGURES, Figures, Job, Measure, spell
from tapdiff.tap.model import Call

LABELS = ("before", "after")
# The figure that each threshold is set on.
THRESHOLD_FIGURES = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cost": "cost",
    "first_token": "first_token_p50",
    "latency": "latency_p50",
}


@dataclass(frozen=True)
class TotalChange:
    threshold: Name  # its key in the configuration
    measure: Measure
    pairs: int  # that have the figure on both sides
    is_representative: bool  # those are nearly all the pairs that should have it
    limit: float | None


TOTAL_RULES = RuleSet[[TotalChange]]()


def paired_figures(comparison: Comparison) -> Figures:
    billed = [list(side.traffic.billed()) for side in comparison.sides]
    return Figures.of(billed, comparison.options.prices, _jobs(comparison))


def _jobs(comparison: Comparison) -> list[Job]:
    """Return each pair with its retries and copies, and the tool rounds after it that only one side has."""
    further: dict[Turn, list[Turn]] = defaultdict(list)
    for index, side in enumerate(comparison.sides):
        for turn in side.traffic.turns:
            if pair := comparison.branch_points.get(turn):
                further[pair.turns[index]].append(turn)

    def calls(turn: Turn) -> list[Call]:
        turns = (turn, *comparison.pairing.copies.get(turn, ()), *further.get(turn, ()))
        return [call for one in turns for call in (one.final, *one.attempts)]

    return [(calls(pair.before), calls(pair.after)) for pair in comparison.pairs]


@dataclass
class ThresholdCounts:
    """For each threshold, how much of the run has its figure. Those of several batches can be merged."""

    expected: Counter[str]  # the pairs that should have it
    pairs: Counter[str]  # those that have it on both sides

    @classmethod
    def of(cls, comparison: Comparison, figures: Figures) -> Self:
        counts, before = cls(Counter(), Counter()), figures.sides[0]
        answered = [pair for pair in comparison.pairs if pair.both_answered]
        streamed = [pair for pair in answered if pair.before.final.stream and pair.after.final.stream]
        for name, key in THRESHOLD_FIGURES.items():
            reading = FIGURES[key].reading
            covered = set(compress(before.keys, map(and_, before.paired[reading], before.rows_with(reading))))
            known = [pair for pair in answered if pair.before.final.key in covered]
            counts.expected[name] = len(streamed if name == "first_token" else answered)
            counts.pairs[name] = len(known)
        return counts

    def changes(self, measures: Sequence[Measure], thresholds: Thresholds) -> Iterator[TotalChange]:
        by_key = {one.key: one for one in measures}
        for name, key in THRESHOLD_FIGURES.items():
            is_representative = self.pairs[name] >= thresholds.min_judged * self.expected[name]
            threshold, limit = Name(name.replace("_", "-")), getattr(thresholds, name)
            yield TotalChange(threshold, by_key[key], self.pairs[name], is_representative, limit)


def _describe(total: TotalChange) -> Message:
    figure, pairs = total.measure, counted(total.pairs, "pair")
    return Message(
        "{} went from {} to {} ({}) over {}", figure.title, figure.text(0), figure.text(1), figure.change, pairs
    )


@TOTAL_RULES.rule(
    "error",
    "app",
    title="Tokens, cost or time rose",
    fix="Look for the cause in the findings on tokens, or raise the threshold.",
)
def threshold_exceeded(total: TotalChange) -> Iterator[Hit]:
    """Tokens, cost or time rose by more than the configured threshold, and by more than they vary in the baseline."""
    rise, key = total.measure.rise, total.threshold
    if rise is not None and total.limit is not None and rise > total.limit:
        yield Hit(Message("{}. thresholds.{} allows {:+.0%}.", _describe(total), key, total.limit), (), key)


@TOTAL_RULES.rule(
    "error",
    "recording",
    title="A threshold could not be checked",
    fix="Ask for usage on Chat streams, set the price of a private model, or remove the threshold.",
)
def threshold_not_checked(total: TotalChange) -> Iterator[Hit]:
    """A threshold is set on a figure, such as cost, that is unknown for more than 5% of the pairs, so the run fails."""
    if total.limit is None:
        return
    key = total.threshold
    if not total.measure.comparable:
        yield Hit(Message("thresholds.{} is set, but no pair has that figure on both sides.", key), (), key)
    elif not total.is_representative:
        pairs = counted(total.pairs, "pair")
        yield Hit(Message("thresholds.{} is set, but only {} had it on both sides.", key, pairs), (), key)
    elif total.measure.rise is None and total.measure.values[1]:
        yield Hit(Message("thresholds.{} is set as a share of the figure before, which is zero.", key), (), key)


_MODEL_COLUMNS = {
    "input_tokens": Message("Input"),
    "cached_tokens": Message("Cached"),
    "output_tokens": Message("Output"),
    "reasoning_tokens": Message("Reasoning"),
    "cache_hit_rate": Message("Cache hits"),
    "cost": Message("Cost"),
    "first_token_p50": Message("First token"),
    "latency_p50": Message("p50"),
    "latency_p95": Message("p95"),
}


def by_model(figures: Figures) -> Table:
    """Return each model's part of the figures, so that the rows add up to the totals."""
    rows = []
    covered = {
        side: {key: figures.rows(side, FIGURES[key].reading) for key in _MODEL_COLUMNS} for side in figures.sides
    }
    for model, side in sorted({(model, side) for side, calls in figures.sides.items() for model in set(calls.models)}):
        calls = figures.sides[side]
        of_model = bytes(map(model.__eq__, calls.models))
        count = of_model.count(1)
        cells = [Cell(Name(model)), Cell(Name(LABELS[side])), Cell(spell(count, "count"), value=count)]
        for key, marked in covered[side].items():
            value = calls.value(FIGURES[key], bytes(map(and_, marked, of_model)))
            cells.append(Cell(Message("-") if value is None else spell(value, FIGURES[key].unit), value=value))
        rows.append(tuple(cells))
    columns = (Message("Model"), Message("Side"), Message("Calls"), *_MODEL_COLUMNS.values())
    note = Message("The figures cover the same calls as the totals. A dash means unknown or not compared, not zero.")
    return Table("models", Message("By model"), columns, rows, note)
