"""Two populations of calls that share no prompts, compared by their statistics."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tapdiff.analysis.batches import Input, Run, open_run
from tapdiff.analysis.batches.summary import as_one
from tapdiff.analysis.check.evaluate import evaluate_calls
from tapdiff.analysis.check.verdict import SideSummary, notice_hits
from tapdiff.analysis.compare.regressions import Faults, with_status
from tapdiff.analysis.compare.totals import LABELS, THRESHOLD_FIGURES, by_model
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.evidence import at_url
from tapdiff.analysis.findings.finding import Hit, Hits, gather
from tapdiff.analysis.findings.formatting import counted, listed
from tapdiff.analysis.findings.message import NOTHING, Message, Name
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.findings.result import Cell, Result, Side, Table
from tapdiff.analysis.findings.ruleset import RuleSet
from tapdiff.analysis.metrics import intervals
from tapdiff.analysis.metrics.intervals import Estimate
from tapdiff.analysis.metrics.measures import FIGURES, Figures, Measure, Unit, spell
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.outcome import failed
from tapdiff.tap.protocols.base import Adapter
from tapdiff.tap.protocols.registry import adapters
from tapdiff.tap.store.gc import no_collections

ENOUGH_CALLS = 30  # the usual least sample for the normal approximation of a mean
_NOTABLE_RISE = 0.1  # a large sample makes even a trivial rise significant
_TITLES = {
    "error_rate": Message("Error rate"),
    "input_tokens": Message("Input tokens per call"),
    "output_tokens": Message("Output tokens per call"),
    "cost": Message("Cost a call"),
    "first_token": Message("First token, median"),
    "latency": Message("Total time, median"),
}
_COLUMNS = (
    Message("Figure"),
    Message("Calls"),
    Message("Before"),
    Message("After"),
    Message("Difference"),
    Message("Outcome"),
)


@dataclass(frozen=True)
class Contrast:
    """One figure in the two populations."""

    key: str
    unit: Unit
    sizes: tuple[int, ...]
    estimates: tuple[Estimate, ...]  # empty where a side has too few calls
    limit: float | None = None
    failures: Sequence[Hit] = ()  # for the error rate, one on each failed call of AFTER

    @property
    def change(self) -> Estimate:
        return intervals.difference(*self.estimates)

    def formatted(self, estimate: Estimate) -> Message:
        figures = [Message("-{}" if figure < 0 else "{}", spell(abs(figure), self.unit)) for figure in estimate]
        return Message("{} ({} to {})", *figures)

    def sentence(self) -> Message:
        before, after = map(self.formatted, self.estimates)
        template = "{} rose from {} in {:,} calls to {} in {:,}."
        return Message(template, _TITLES[self.key], before, self.sizes[0], after, self.sizes[1])


CANARY_RULES = RuleSet[[Contrast]]()


@CANARY_RULES.rule(
    "error",
    "recording",
    title="The canary has too few calls",
    fix="Record for longer, or send a larger share to the new side.",
)
def too_few_calls(contrast: Contrast) -> Iterator[Hit]:
    """A canary needs 30 calls on each side. With fewer, it is inconclusive and cannot pass.

    A figure that has a threshold, such as cost, must also be known for 30 calls on each side.
    """
    if not contrast.estimates and (contrast.key == "error_rate" or contrast.limit is not None):
        template = "{} cannot be judged from {:,} calls before and {:,} after: each side needs {}."
        yield Hit(Message(template, _TITLES[contrast.key], *contrast.sizes, ENOUGH_CALLS), ())


@CANARY_RULES.rule(
    "error", "server", title="More of the canary's calls fail", fix="See the other findings for the failures' causes."
)
def error_rate_rose(contrast: Contrast) -> Iterator[Hit]:
    """A larger share of the canary's calls fails, with 95% confidence. Every attempt counts, retried or not."""
    if contrast.key == "error_rate" and contrast.estimates and contrast.change.low > 0:
        yield as_one(contrast.failures, contrast.sentence())


@CANARY_RULES.rule(
    "warning",
    "app",
    title="The canary's tokens, cost or time rose",
    fix="Check that both sides get the same kind of traffic, then compare paired runs for the cause.",
)
def canary_figure_rose(contrast: Contrast) -> Iterator[Hit]:
    """Tokens, cost or time per call rose by more than 10%, with 95% confidence.

    A configured threshold replaces the 10%, and a rise above it is an error.
    """
    if contrast.key != "error_rate" and contrast.estimates:
        allowed = _NOTABLE_RISE if contrast.limit is None else contrast.limit
        if contrast.change.low > allowed * contrast.estimates[0].value:
            yield Hit(contrast.sentence(), (), contrast.key, None if contrast.limit is None else "error")


@dataclass
class _Summary:
    sides: dict[int, SideSummary]
    faults: Faults
    figures: Figures
    failures: list[Hit]  # one on each failed call of AFTER


@no_collections()
def canary(before: Input, after: Input | None, options: Options) -> Result:
    """Return how the two populations differ. A single capture is split into the calls of its two protocols."""
    if after is not None:
        run = open_run([before, after], LABELS)
        summary = run.summarize(partial(_compare_batch, options))
        for index, side in enumerate(run.sides):
            summary.sides[index].require_calls(side)
        notices = [hit for side in run.sides for hit in notice_hits(side)]
        return run.finish(_result(summary, run.sides, notices, list(map(Name, LABELS)), options))
    run = open_run([before], [""])
    protocols = _two_protocols(run)
    summary = run.summarize(partial(_compare_protocols, options, protocols[0].name))
    (whole,), names = run.sides, [Message("on {}", Name(protocol.title)) for protocol in protocols]
    sides = [replace(whole, label=label) for label in LABELS]
    result = run.finish(replace(_result(summary, sides, notice_hits(whole), names, options), sides=run.sides))
    return replace(result, sides=_split(result.sides[0], protocols[0].name))


def _compare_batch(options: Options, sides: Sequence[Side]) -> _Summary:
    return _summary(sides, [list(evaluate_calls(side.traffic)) for side in sides], options)


def _compare_protocols(options: Options, protocol_before: str, sides: Sequence[Side]) -> _Summary:
    """The capture is checked whole, as a fall-back crosses from one protocol to the other."""
    (whole,) = sides
    halves = _split(whole, protocol_before)
    faults: list[Hits] = [[], []]
    for rule, hit in evaluate_calls(whole.traffic):
        faults[hit.subjects[-1].side if hit.subjects else 1].append((rule, hit))
    return _summary(halves, faults, options)


def _split(whole: Side, protocol_before: str) -> tuple[Side, ...]:
    calls = whole.traffic.calls
    for call in calls:
        call.side = 0 if call.protocol == protocol_before else 1
    return tuple(
        Side(label, whole.capture, Traffic(call for call in calls if call.side == index))
        for index, label in enumerate(LABELS)
    )


def _summary(sides: Sequence[Side], faults: Sequence[Hits], options: Options) -> _Summary:
    calls = [[call for turn in side.traffic.turns for call in (*turn.attempts, turn.final)] for side in sides]
    return _Summary(
        dict(enumerate(map(SideSummary.of, sides))),
        Faults.of(faults[0], faults[1], lambda _: (), []),
        Figures.of(calls, options.prices),
        [Hit(NOTHING, (at_url(call),)) for call in calls[1] if failed(call)],
    )


def _result(summary: _Summary, sides: Sequence[Side], notices: Hits, names: Sequence[str], options: Options) -> Result:
    figures, contrasts = summary.figures, list(_contrasts(summary, options))
    sizes = [len(calls.keys) for calls in figures.sides.values()]

    def share_has_grown(*counts: int) -> bool:
        shares = (intervals.of_share(min(count, size), size or 1) for count, size in zip(counts, sizes, strict=True))
        return intervals.difference(*shares).low > 0

    by_side = list(zip(sides, summary.sides.values(), strict=True))
    findings = summary.faults.findings(notices, share_has_grown)
    findings += with_status([entry for contrast in contrasts for entry in CANARY_RULES.evaluate(contrast)], "new")
    findings += gather(hit for side, one in by_side for hit in one.too_few_judged(side, options))
    # Totals of two populations of different sizes say nothing about the change.
    comparable = [one for one in figures.measures() if one.unit in ("share", "ms") or one.key == "calls"]
    rates = tuple(calls.failures / len(calls.keys) if calls.keys else None for calls in figures.sides.values())
    return Result(
        "compare",
        tuple(sides),
        options,
        Message(
            "Compared {} {} with {:,} {}, as populations.", counted(sizes[0], "call"), names[0], sizes[1], names[1]
        ),
        findings,
        [*comparable, Measure("error_rate", _TITLES["error_rate"], "share", rates)],
        tables=[_table(contrasts), by_model(figures)],
        not_checked=[
            Message("What the app sent: no calls were paired."),
            *(line for side, one in by_side for line in one.not_checked(side)),
        ],
    )


def _two_protocols(run: Run) -> list[Adapter]:
    used = run.summarize(_protocols_used, "Reading")
    protocols = [protocol for protocol in adapters() if protocol.name in used]
    if len(protocols) != len(LABELS):
        found = f"calls on {listed(protocol.title for protocol in protocols)}" if protocols else "no model calls"
        raise TapdiffError(
            f"with one capture, --canary compares its two protocols, but {run.sides[0].capture.name} has {found}: "
            "give a second capture"
        )
    return protocols


def _protocols_used(sides: Sequence[Side]) -> set[str | None]:
    return {call.protocol for call in sides[0].traffic.calls if call.generates}


def _contrasts(summary: _Summary, options: Options) -> Iterator[Contrast]:
    sides = summary.figures.sides.values()
    sizes = tuple(len(calls.keys) for calls in sides)
    rates = map(intervals.of_share, [calls.failures for calls in sides], sizes) if min(sizes) >= ENOUGH_CALLS else ()
    yield Contrast("error_rate", "share", sizes, tuple(rates), failures=summary.failures)
    for key, name in THRESHOLD_FIGURES.items():
        figure = FIGURES[name]
        samples = [calls.sample(figure.reading, calls.rows_with(figure.reading)) for calls in sides]
        sizes = tuple(map(len, samples))
        estimate = intervals.of_median if figure.unit == "ms" else intervals.of_mean
        estimates = tuple(map(estimate, samples)) if min(sizes) >= ENOUGH_CALLS else ()
        yield Contrast(key, figure.unit, sizes, estimates, getattr(options.thresholds, key))


def _table(contrasts: Sequence[Contrast]) -> Table:
    rows: list[tuple[Cell, ...]] = []
    for contrast in contrasts:
        head = Cell(_TITLES[contrast.key]), Cell(Message("{:,} and {:,}", *contrast.sizes))
        if contrast.estimates:
            figures = [Cell(contrast.formatted(estimate)) for estimate in (*contrast.estimates, contrast.change)]
            rows.append((*head, *figures, _direction(contrast)))
        else:
            unknown = Cell(Message("-"))
            rows.append((*head, unknown, unknown, unknown, Cell(Message("too few calls"), "muted")))
    return Table("canary", Message("Canary"), _COLUMNS, rows, Message("In brackets: 95% confidence intervals."))


def _direction(contrast: Contrast) -> Cell:
    """A difference too small to show in the printed figures is not worth naming, however certain it is."""
    before, after = (spell(estimate.value, contrast.unit) for estimate in contrast.estimates)
    if before != after and contrast.change.low > 0:
        return Cell(Message("higher"), "warning")
    if before != after and contrast.change.high < 0:
        return Cell(Message("lower"), "good")
    return Cell(Message("no clear change"))
