"""Two populations of calls that share no prompts, compared by their statistics."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tapdiff.analysis.check import evaluate_traffic, side_from
from tapdiff.analysis.check.verdict import not_checked, thin_evidence
from tapdiff.analysis.compare.regressions import classify_faults, with_status
from tapdiff.analysis.compare.totals import THRESHOLD_FIGURES, by_model
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.finding import Hit, Hits, gather
from tapdiff.analysis.findings.formatting import counted, listed
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.findings.result import Cell, Result, Side, Table
from tapdiff.analysis.findings.ruleset import RuleSet
from tapdiff.analysis.metrics import intervals
from tapdiff.analysis.metrics.intervals import Estimate
from tapdiff.analysis.metrics.measures import Measure, Unit, measure, spell
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.model import Call
from tapdiff.tap.outcome import failed
from tapdiff.tap.protocols.base import Adapter
from tapdiff.tap.protocols.registry import adapters
from tapdiff.tap.store.capture import StoredCapture

ENOUGH_CALLS = 30  # the usual least sample for the normal approximation of a mean
_NOTABLE_RISE = 0.1  # a large sample makes even a trivial rise significant
_LABELS = ("before", "after")


@dataclass(frozen=True)
class Contrast:
    key: str
    title: str
    unit: Unit
    sizes: tuple[int, ...]
    estimates: tuple[Estimate, ...]  # empty where a side has too few calls
    limit: float | None = None
    calls: tuple[Call, ...] = ()

    @property
    def change(self) -> Estimate:
        return intervals.difference(*self.estimates)

    def formatted(self, estimate: Estimate) -> str:
        value, low, high = (("-" if figure < 0 else "") + spell(abs(figure), self.unit) for figure in estimate)
        return f"{value} ({low} to {high})"

    def sentence(self) -> str:
        before, after = map(self.formatted, self.estimates)
        return f"{self.title} rose from {before} in {self.sizes[0]:,} calls to {after} in {self.sizes[1]:,}."


CANARY_RULES = RuleSet[[Contrast]]()


@CANARY_RULES.rule("error", "recording", fix="Record for longer, or send a larger share to the new side.")
def too_few_calls(contrast: Contrast) -> Iterator[Hit]:
    """A canary needs 30 calls on each side to say anything, and saying nothing is no pass.

    The same holds for a figure with a threshold, counting the calls that report it.
    """
    if not contrast.estimates and (contrast.key == "error_rate" or contrast.limit is not None):
        sizes = f"{contrast.sizes[0]:,} before and {contrast.sizes[1]:,} after"
        yield Hit(
            f"Too few calls to judge {contrast.title.lower()}: {sizes}, where each side needs {ENOUGH_CALLS}.", ()
        )


@CANARY_RULES.rule("error", "server", fix="See the other findings for the failures' causes.")
def error_rate_rose(contrast: Contrast) -> Iterator[Hit]:
    """A larger share of the canary's calls fails, with 95% confidence. Every attempt counts, retried or not."""
    if contrast.key == "error_rate" and contrast.estimates and contrast.change.low > 0:
        yield Hit(contrast.sentence(), (), calls=contrast.calls)


@CANARY_RULES.rule(
    "warning", "app", fix="Check that both sides get the same kind of traffic, then compare paired runs for the cause."
)
def canary_figure_rose(contrast: Contrast) -> Iterator[Hit]:
    """Tokens, cost or time for a call rose by more than 10%, with 95% confidence.

    Where a threshold is set, that takes the place of the 10%, and passing it is an error.
    """
    if contrast.key != "error_rate" and contrast.estimates:
        allowed = _NOTABLE_RISE if contrast.limit is None else contrast.limit
        if contrast.change.low > allowed * contrast.estimates[0].value:
            yield Hit(contrast.sentence(), (), contrast.key, None if contrast.limit is None else "error")


def canary(before: StoredCapture, after: StoredCapture | None, options: Options) -> Result:
    """Return how the two populations differ. A single capture is split into the calls of its two protocols."""
    if after is None:
        protocols = _two_protocols(before)
        sides, faults = _split(before, protocols[0].name)
        names = [f"on {protocol.title}" for protocol in protocols]
    else:
        sides = side_from(before, "before"), side_from(after, "after")
        faults = [list(evaluate_traffic(side.traffic, side.capture.notices)) for side in sides]
        names = list(_LABELS)
    calls = [[call for turn in side.traffic.turns for call in (*turn.attempts, turn.final)] for side in sides]
    measures = measure(calls, options.prices)
    contrasts = list(_contrasts(calls, measures, options))

    def share_has_grown(was: int, now: int) -> bool:
        shares = (
            intervals.of_share(min(n, len(side)), len(side) or 1) for n, side in zip((was, now), calls, strict=True)
        )
        return intervals.difference(*shares).low > 0

    findings = classify_faults(faults[0], faults[1], lambda _: (), share_has_grown)
    findings += with_status([entry for contrast in contrasts for entry in CANARY_RULES.evaluate(contrast)], "new")
    findings += gather(hit for side in sides for hit in thin_evidence(side, options))
    # Totals of two populations of different sizes say nothing about the change.
    comparable = [one for one in measures if one.unit in ("share", "ms") or one.key == "calls"]
    return Result(
        "compare",
        sides,
        options,
        f"Compared {counted(len(calls[0]), 'call')} {names[0]} with {len(calls[1]):,} {names[1]}, as populations.",
        findings,
        [*comparable, _error_rate(calls)],
        tables=[_table(contrasts), by_model(calls, _LABELS, measures, options.prices)],
        not_checked=["What the app sent: no calls were paired.", *(s for side in sides for s in not_checked(side))],
    )


def _error_rate(calls: Sequence[Sequence[Call]]) -> Measure:
    shares = tuple(sum(map(failed, side)) / len(side) if side else None for side in calls)
    return Measure("error_rate", "Error rate", "share", shares)


def _two_protocols(capture: StoredCapture) -> list[Adapter]:
    used = {call.protocol for call in capture.calls if call.generates}
    protocols = [protocol for protocol in adapters() if protocol.name in used]
    if len(protocols) != len(_LABELS):
        found = f"calls on {listed(protocol.title for protocol in protocols)}" if protocols else "no model calls"
        raise TapdiffError(
            f"a single capture is split by protocol and needs exactly two, but {capture.name} has {found}: "
            "give a second capture"
        )
    return protocols


def _split(capture: StoredCapture, protocol_before: str) -> tuple[tuple[Side, Side], list[Hits]]:
    """Return the two sides and their faults. The capture is checked whole, as a fall-back crosses between them."""
    calls: dict[bool, list[Call]] = {True: [], False: []}
    for call in capture.calls:
        calls[call.protocol == protocol_before].append(call)
    faults: dict[bool, Hits] = {True: [], False: []}
    for rule, hit in evaluate_traffic(Traffic(capture.calls), capture.notices):
        faults[bool(hit.subjects) and hit.subjects[-1].protocol == protocol_before].append((rule, hit))
    sides = Side("before", capture, Traffic(calls[True])), Side("after", capture, Traffic(calls[False]))
    return sides, [faults[True], faults[False]]


def _contrasts(calls: Sequence[Sequence[Call]], measures: Sequence[Measure], options: Options) -> Iterator[Contrast]:
    sizes = tuple(map(len, calls))
    failures = [list(filter(failed, side)) for side in calls]
    rates = map(intervals.of_share, map(len, failures), sizes) if min(sizes) >= ENOUGH_CALLS else ()
    yield Contrast("error_rate", "The error rate", "share", sizes, tuple(rates), calls=tuple(failures[1]))
    by_key = {one.key: one for one in measures}
    for key, figure in ((key, by_key[name]) for key, name in THRESHOLD_FIGURES.items()):
        samples, unit = [list(sample.values()) for sample in figure.samples], figure.unit
        sizes = tuple(map(len, samples))
        estimate = intervals.of_median if unit == "ms" else intervals.of_mean
        estimates = tuple(map(estimate, samples)) if min(sizes) >= ENOUGH_CALLS else ()
        title = figure.title.replace("p50", "median") if unit == "ms" else f"{figure.title} a call"
        yield Contrast(key, title, unit, sizes, estimates, getattr(options.thresholds, key))


def _table(contrasts: Sequence[Contrast]) -> Table:
    rows: list[tuple[Cell, ...]] = []
    for contrast in contrasts:
        head = (
            Cell(contrast.title.removeprefix("The ").capitalize()),
            Cell(" and ".join(f"{n:,}" for n in contrast.sizes)),
        )
        if not contrast.estimates:
            rows.append((*head, Cell("-"), Cell("-"), Cell("-"), Cell("too few calls", "muted")))
            continue
        change, outcome = contrast.change, _direction(contrast)
        rows.append(
            (*head, *(Cell(contrast.formatted(estimate)) for estimate in (*contrast.estimates, change)), outcome)
        )
    columns = ("Figure", "Calls", "Before", "After", "Difference", "Outcome")
    return Table("canary", "Canary", columns, rows, "In brackets: 95% confidence intervals.")


def _direction(contrast: Contrast) -> Cell:
    """A difference too small to show in the printed figures is not worth naming, however certain it is."""
    before, after = (spell(estimate.value, contrast.unit) for estimate in contrast.estimates)
    if before != after and contrast.change.low > 0:
        return Cell("higher", "warning")
    if before != after and contrast.change.high < 0:
        return Cell("lower", "good")
    return Cell("no clear change")
