"""Tokens, cost and time over the paired conversations, checked against the team's thresholds."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tapdiff.analysis.compare.comparison import Comparison
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.finding import Hit
from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.findings.options import Options, Price
from tapdiff.analysis.findings.result import Cell, Table
from tapdiff.analysis.findings.ruleset import RuleSet
from tapdiff.analysis.metrics.measures import TIMES, TOKENS, Measure, Reading, Unit, measure, percentile, readings
from tapdiff.analysis.metrics.prices import cost
from tapdiff.tap.model import Call

type CallsBySide = tuple[list[Call], list[Call]]

_NOTABLE_RISE = 0.25  # the length of answers alone moves a total by less
_MIN_CONVERSATIONS = 5  # fewer say more about chance than about the change


@dataclass(frozen=True)
class TotalChange:
    measure: Measure
    conversations: int  # that it is known for on both sides
    limit: float | None
    noise: float  # the rise or fall between two runs of the baseline


TOTAL_RULES = RuleSet[[TotalChange]]()


def threshold_figures(options: Options) -> dict[str, tuple[str, Unit, Reading]]:
    """Return the figures that a threshold can be set on, by the threshold's name."""
    return {
        **{key: (TOKENS[key][0], "tokens", TOKENS[key][1]) for key in ("input_tokens", "output_tokens")},
        "cost": ("Cost", "usd", lambda call: cost(call, options.prices)),
        **{key: (title, "ms", read) for key, (title, read) in TIMES.items()},
    }


def total_changes(comparison: Comparison, baseline: Comparison | None) -> list[TotalChange]:
    noise = {measured.key: abs(measured.rise or 0) for measured, _ in _paired_totals(baseline)} if baseline else {}
    return [
        TotalChange(measured, count, getattr(comparison.options.thresholds, measured.key), noise.get(measured.key, 0))
        for measured, count in _paired_totals(comparison)
    ]


def _paired_totals(comparison: Comparison) -> Iterator[tuple[Measure, int]]:
    """Whole conversations count, so that extra turns do, and only where both sides report the figure for every call."""
    groups = _paired_conversations(comparison)
    for key, (title, unit, read) in threshold_figures(comparison.options).items():
        totals: tuple[list[float], list[float]] = ([], [])
        count = 0
        for before, after in groups:
            was, now = readings(before, read), readings(after, read)
            if was and now and len(was) == len(before) and len(now) == len(after):
                totals[0].extend(was)
                totals[1].extend(now)
                count += 1
        figures = tuple(percentile(side, 0.5) if unit == "ms" else sum(side) if side else None for side in totals)
        yield Measure(key, f"{title}, p50" if unit == "ms" else title, unit, figures), count


def _paired_conversations(comparison: Comparison) -> list[CallsBySide]:
    """Return the answered calls of each conversation in BEFORE, with those of its partners in AFTER."""
    groups: dict[Turn, CallsBySide] = {}
    taken: set[Turn] = set()
    for pair in comparison.pairs:
        group = groups.setdefault(comparison.pairing.first_turn(pair.before), ([], []))
        for calls, turn in zip(group, pair.turns, strict=True):
            conversation = comparison.pairing.conversation_of[turn]
            if conversation[0] not in taken:
                taken.add(conversation[0])
                calls += [member.final for member in conversation if member.final.answered]
            calls += [
                copy.final
                for copy in comparison.pairing.copies.get(turn, ())
                if copy.final.answered and not copy.parent
            ]
    return list(groups.values())


def _describe(total: TotalChange) -> str:
    figure = total.measure
    scope = counted(total.conversations, "paired conversation")
    return f"{figure.title} went from {figure.text(0)} to {figure.text(1)} ({figure.change}) over {scope}"


@TOTAL_RULES.rule("error", "app", fix="See the findings on tokens for a cause, or raise the threshold.")
def threshold_exceeded(total: TotalChange) -> Iterator[Hit]:
    """Tokens, cost or time rose by more than the team's threshold, and by more than a baseline's own noise.

    With no threshold set, a rise of a quarter over five or more conversations is a note.
    """
    rise, key = total.measure.rise, total.measure.key.replace("_", "-")
    if rise is None or rise <= total.noise:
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
    """A threshold is set on a figure that the two sides do not both have. Unknown is not zero, so this is no pass."""
    if total.limit is not None and total.measure.rise is None and total.measure.values[1] != 0:
        key = total.measure.key.replace("_", "-")
        yield Hit(f"thresholds.{key} is set, but no paired conversation has that figure on both sides.", (), key)


def by_model(sides: Sequence[Sequence[Call]], labels: Sequence[str], prices: Mapping[str, Price]) -> Table:
    keys = ("calls", *TOKENS, "cache_hit_rate", "cost", "first_token_p50", "latency_p50", "latency_p95")
    titles = ("Calls", "Input", "Cached", "Output", "Reasoning", "Cache hits", "Cost", "First token", "p50", "p95")
    groups: dict[tuple[str, int], list[Call]] = defaultdict(list)
    for side, calls in enumerate(sides):
        for call in calls:
            groups[call.model or "unknown", side].append(call)
    rows = []
    for model, side in sorted(groups):
        figures = {figure.key: figure for figure in measure([groups[model, side]], prices)}
        cells = [
            Cell("-" if f.values[0] is None else f.text(0), value=f.values[0]) for f in map(figures.__getitem__, keys)
        ]
        rows.append((Cell(model), Cell(labels[side]), *cells))
    return Table("models", "By model", ("Model", "Side", *titles), rows, "A dash is unknown, which is not zero.")
