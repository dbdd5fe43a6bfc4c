"""Tokens, cost and time over the pairs that have them on both sides, checked against the team's thresholds."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tapdiff.analysis.compare.comparison import Comparison
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.finding import Hit
from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.findings.options import Price
from tapdiff.analysis.findings.result import Cell, Table
from tapdiff.analysis.findings.ruleset import RuleSet
from tapdiff.analysis.metrics.measures import Job, Measure, figures, measure, spell
from tapdiff.tap.model import Call

# The figure that each threshold is set on.
THRESHOLD_FIGURES = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cost": "cost",
    "first_token": "first_token_p50",
    "latency": "latency_p50",
}
_NOTABLE_RISE = 0.25  # the length of answers alone moves a total by less
_MIN_CONVERSATIONS = 5  # fewer say more about chance than about the change


@dataclass(frozen=True)
class TotalChange:
    threshold: str  # its key in the configuration
    measure: Measure
    pairs: int  # that have the figure on both sides
    is_representative: bool  # those are nearly all the pairs that should have it
    conversations: int  # that they are in
    limit: float | None


TOTAL_RULES = RuleSet[[TotalChange]]()


def paired_measures(comparison: Comparison) -> list[Measure]:
    billed = [list(side.traffic.billed()) for side in comparison.sides]
    return measure(billed, comparison.options.prices, _jobs(comparison))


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


def total_changes(comparison: Comparison, measures: Sequence[Measure]) -> Iterator[TotalChange]:
    by_key, thresholds = {one.key: one for one in measures}, comparison.options.thresholds
    answered = [pair for pair in comparison.pairs if pair.both_answered]
    for name, key in THRESHOLD_FIGURES.items():
        figure = by_key[key]
        known = [pair for pair in answered if figure.comparable and pair.before.final in figure.samples[0]]
        expected = [pair for pair in answered if name != "first_token" or all(t.final.stream for t in pair.turns)]
        is_representative = len(known) >= thresholds.min_judged * len(expected)
        conversations = len({comparison.pairing.first_turn(pair.before) for pair in known})
        limit = getattr(thresholds, name)
        yield TotalChange(name.replace("_", "-"), figure, len(known), is_representative, conversations, limit)


def _describe(total: TotalChange) -> str:
    figure, scope = total.measure, counted(total.pairs, "pair")
    return f"{figure.title} went from {figure.text(0)} to {figure.text(1)} ({figure.change}) over {scope}"


@TOTAL_RULES.rule("error", "app", fix="See the findings on tokens for a cause, or raise the threshold.")
def threshold_exceeded(total: TotalChange) -> Iterator[Hit]:
    """Tokens, cost or time rose by more than the team's threshold, and by more than a baseline's own noise.

    With no threshold set, a rise of a quarter over five or more conversations is a note.
    """
    rise, key = total.measure.rise, total.threshold
    if rise is None:
        return
    if total.limit is not None and rise > total.limit:
        yield Hit(f"{_describe(total)}. thresholds.{key} allows {total.limit:+.0%}.", (), key)
    elif total.limit is None and rise >= _NOTABLE_RISE and total.conversations >= _MIN_CONVERSATIONS:
        yield Hit(f"{_describe(total)}.", (), key, "note", fix=f"To fail the run on such a rise, set thresholds.{key}.")


@TOTAL_RULES.rule(
    "error",
    "recording",
    fix="Ask for usage on Chat streams, give a private model its price, or remove the threshold.",
)
def threshold_not_checked(total: TotalChange) -> Iterator[Hit]:
    """A threshold is set on a figure that over a twentieth of the pairs lack. Unknown is not zero, so it is no pass."""
    if total.limit is None:
        return
    key = total.threshold
    if not total.measure.comparable:
        yield Hit(f"thresholds.{key} is set, but no pair has that figure on both sides.", (), key)
    elif not total.is_representative:
        yield Hit(f"thresholds.{key} is set, but only {counted(total.pairs, 'pair')} had it on both sides.", (), key)
    elif total.measure.rise is None and total.measure.values[1]:
        yield Hit(f"thresholds.{key} is set as a share of the figure before, which is zero.", (), key)


def by_model(
    sides: Sequence[Sequence[Call]], labels: Sequence[str], measures: Sequence[Measure], prices: Mapping[str, Price]
) -> Table:
    """Return each model's part of `measures`, so that the rows add up to the totals."""
    titles = {
        "input_tokens": "Input",
        "cached_tokens": "Cached",
        "output_tokens": "Output",
        "reasoning_tokens": "Reasoning",
        "cache_hit_rate": "Cache hits",
        "cost": "Cost",
        "first_token_p50": "First token",
        "latency_p50": "p50",
        "latency_p95": "p95",
    }
    samples = {one.key: one.samples for one in measures}
    groups: dict[tuple[str, int], list[Call]] = defaultdict(list)
    for side, calls in enumerate(sides):
        for call in calls:
            groups[call.model or "unknown", side].append(call)
    rows = []
    for model, side in sorted(groups):
        calls = groups[model, side]
        cells = [Cell(model), Cell(labels[side]), Cell(spell(len(calls), "count"), value=len(calls))]
        for figure in figures(prices):
            if figure.key in titles:
                sample = samples[figure.key][side]
                value = figure.of({call: sample[call] for call in calls if call in sample})
                cells.append(Cell("-" if value is None else spell(value, figure.unit), value=value))
        rows.append(tuple(cells))
    note = "The figures cover the same calls as the totals. A dash is unknown or not compared, which is not zero."
    return Table("models", "By model", ("Model", "Side", "Calls", *titles.values()), rows, note)
