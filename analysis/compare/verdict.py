"""Compares two runs: pairs their calls, applies the rules of `compare` and `check`, and builds the result."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from operator import lt

from tapdiff.analysis.check import evaluate_traffic, not_checked, side_from
from tapdiff.analysis.compare.baseline import HitsByPair, without_noise
from tapdiff.analysis.compare.checklist import checklist
from tapdiff.analysis.compare.comparison import Comparison
from tapdiff.analysis.compare.regressions import classify_faults, with_status
from tapdiff.analysis.compare.rules import PAIR_RULES, RUN_RULES
from tapdiff.analysis.compare.totals import TOTAL_RULES, by_model, total_changes
from tapdiff.analysis.findings.finding import Hits
from tapdiff.analysis.findings.formatting import counted, listed
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.findings.result import Pair, Result, Side
from tapdiff.analysis.findings.suppression import suppress
from tapdiff.analysis.metrics.measures import measure
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.model import Call
from tapdiff.tap.store.capture import Capture
from tapdiff.tap.store.gc import no_collections


@no_collections()
def compare(before: Capture, after: Capture, options: Options, baseline: Capture | None = None) -> Result:
    """Return what changed from `before` to `after`. `baseline` is a second run of `before`, which shows the noise."""
    sides = side_from(before, "before"), side_from(after, "after")
    comparison = Comparison(sides[0].traffic, sides[1].traffic, options)
    differences, scope = _differences(comparison), _scope(comparison)

    baseline_comparison, baseline_faults = None, []
    if baseline:
        second_run = side_from(baseline)
        baseline_comparison = Comparison(sides[0].traffic, second_run.traffic, options)
        baseline_faults, noise = _faults(second_run), _differences(baseline_comparison)
        if any(rule.name == "too-few-pairs" for rule, _ in noise[None]):
            raise TapdiffError(f"{baseline.name} is no second run of {before.name}: too few of their calls pair")
        found = len(_flatten(differences))
        differences = without_noise(differences, noise)
        scope += f" The baseline explains {counted(found - len(_flatten(differences)), 'difference')} as noise."

    faults, differences = _suppress_symptoms(_faults(sides[1]), differences, comparison)
    findings = classify_faults(_faults(sides[0]), faults, partial(_partners, comparison), lt, baseline_faults)
    totals = [hit for change in total_changes(comparison, baseline_comparison) for hit in TOTAL_RULES.evaluate(change)]
    findings += with_status(_flatten(differences) + totals, "new")

    billed = [list(side.traffic.billed()) for side in sides]
    result = Result(
        "compare",
        sides,
        options,
        scope,
        findings,
        measure(billed, options.prices),
        list(_call_pairs(comparison)),
        [turn.call for side in sides for turn in comparison.unpaired(side.traffic)],
        not_checked=[*(sentence for side in sides for sentence in not_checked(side)), *_not_compared(comparison)],
    )
    result.tables.append(checklist(comparison.before, comparison.after, result.findings, result.fails))
    if len({call.model for calls in billed for call in calls}) > 1:
        result.tables.append(by_model(billed, [side.label for side in sides], options.prices))
    return result


def _differences(comparison: Comparison) -> HitsByPair:
    found: HitsByPair = {None: suppress(RUN_RULES.evaluate(comparison))}
    for pair in comparison.pairs:
        if hits := PAIR_RULES.evaluate(pair, comparison):
            found[pair.before] = hits
    return found


def _faults(side: Side) -> Hits:
    return list(evaluate_traffic(side.traffic, side.capture.notices))


def _flatten(found: HitsByPair) -> Hits:
    return [entry for hits in found.values() for entry in hits]


def _partners(comparison: Comparison, call: Call) -> Sequence[Call]:
    """Return the calls of BEFORE that correspond to a call of AFTER."""
    turn = comparison.after.turn_of.get(call)
    pair = comparison.pair_of.get(turn) if turn else None
    return (*pair.before.attempts, pair.before.call, pair.before.final) if pair else ()


def _suppress_symptoms(faults: Hits, differences: HitsByPair, comparison: Comparison) -> tuple[Hits, HitsByPair]:
    """Return AFTER's faults and the differences, without those that another hit on the same pair explains."""
    faults_by_pair: HitsByPair = defaultdict(list)
    for rule, hit in faults:
        turn = comparison.after.turn_of.get(hit.subjects[-1]) if hit.subjects else None
        pair = comparison.pair_of.get(turn) if turn and hit.subjects[-1] not in turn.attempts else None
        faults_by_pair[pair.before if pair else None].append((rule, hit))
    differences = dict(differences)
    for turn in filter(None, differences):
        differences[turn] = suppress(suppress(differences[turn]), faults_by_pair[turn])
        faults_by_pair[turn] = suppress(faults_by_pair[turn], differences[turn])
    return _flatten(faults_by_pair), differences


def _call_pairs(comparison: Comparison) -> Iterator[Pair]:
    pairing, equivalence = comparison.pairing, comparison.equivalences.masked
    for pair in comparison.pairs:
        before, after = pair.turns
        for attempts in zip(before.attempts, after.attempts, strict=False):
            yield Pair(*attempts, "same failed attempt", equivalence)
        yield Pair(before.call, after.call, pairing.matched_by[before], equivalence)
        for copy in pairing.copies.get(after, ()):
            yield Pair(before.call, copy.call, "one of n identical calls", equivalence)
        for copy in pairing.copies.get(before, ()):
            yield Pair(copy.call, after.call, "one of n identical calls", equivalence)


def _not_compared(comparison: Comparison) -> Iterator[str]:
    """A pass must not seem to cover calls that never worked in AFTER."""
    pairs = comparison.pairs
    if both_failed := sum(not any(turn.succeeded for turn in pair.turns) for pair in pairs):
        yield f"The answers of {counted(both_failed, 'pair')}: the call failed on both sides."
    turns = (pair.after for pair in pairs)
    if fell_back := sum(any(call.protocol != turn.call.protocol for call in turn.attempts) for turn in turns):
        yield f"The first protocol of {counted(fell_back, 'call')} after: the fall-back was compared in its place."
    for rule, paths in comparison.ignored_changes.items():
        yield f"Changes to {listed(paths)}: ignore-fields covers them, so {rule} was not applied."


def _scope(comparison: Comparison) -> str:
    pairs = counted(len(comparison.pairs), "pair")
    conversations = len({comparison.pairing.first_turn(pair.before) for pair in comparison.pairs})
    before, after = (len(comparison.unpaired(side)) for side in (comparison.before, comparison.after))
    unpaired = f", leaving {before:,} before and {after:,} after unpaired" if before or after else ""
    return f"Compared {pairs} of calls in {counted(conversations, 'conversation')}{unpaired}."
