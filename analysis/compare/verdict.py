"""Compares two runs: pairs their calls, applies the rules of `compare` and `check`, and builds the result."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import lt

from tapdiff.analysis.check import evaluate_traffic, side_from
from tapdiff.analysis.check.verdict import left_out, not_checked, thin_evidence
from tapdiff.analysis.compare.acceptance import Acceptance
from tapdiff.analysis.compare.answers import answer_pairs, how_many_differ
from tapdiff.analysis.compare.baseline import HitsByPair, Variation, split_noise
from tapdiff.analysis.compare.checklist import checklist
from tapdiff.analysis.compare.comparison import Comparison
from tapdiff.analysis.compare.regressions import classify_faults, with_status, without_intended
from tapdiff.analysis.compare.rules import PAIR_RULES, RUN_RULES
from tapdiff.analysis.compare.rules.registry import of_change
from tapdiff.analysis.compare.totals import TOTAL_RULES, by_model, paired_measures, total_changes
from tapdiff.analysis.compare.turns import is_user_turn
from tapdiff.analysis.findings.finding import Finding, Hit, Hits, as_ignored, gather
from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.findings.result import Pair, Result, Side
from tapdiff.analysis.findings.ruleset import REGISTERED
from tapdiff.analysis.findings.suppression import suppress
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.model import Call
from tapdiff.tap.store.capture import StoredCapture
from tapdiff.tap.store.gc import no_collections

_LEAST_BASELINE_PAIRED = 0.5  # with fewer of its calls paired, it is a run of something else


@dataclass(frozen=True)
class _Baseline:
    """What a second run of BEFORE shows."""

    variation: Variation | None = None
    differences: HitsByPair = field(default_factory=dict)
    faults: Hits = field(default_factory=list)
    movement: dict[str, float] = field(default_factory=dict)  # of each figure, up or down, as a share


@no_collections()
def compare(
    before: StoredCapture, after: StoredCapture, options: Options, baseline: StoredCapture | None = None
) -> Result:
    """Return what changed from `before` to `after`. `baseline` is a second run of `before`, which shows the noise."""
    sides = side_from(before, "before"), side_from(after, "after")
    noise = _baseline(sides[0], side_from(baseline), options) if baseline else _Baseline()
    comparison = Comparison(sides, options, noise.variation)
    differences, excused = split_noise(_differences(comparison), noise.differences)
    faults_before = _faults(sides[0])
    faults = without_intended(_faults(sides[1]), faults_before, comparison)
    faults, differences = _suppress_symptoms(faults, differences, comparison)

    measures = paired_measures(comparison)
    totals: Hits = []
    for total in total_changes(comparison, measures):
        for rule, hit in TOTAL_RULES.evaluate(total):
            is_noise = rule.party == "app" and (total.measure.rise or 0) <= noise.movement.get(total.measure.key, 0)
            (excused if is_noise else totals).append((rule, hit))

    others = {side: _not_paired(side) for side in sides}
    answers = list(answer_pairs(comparison))
    result = Result(
        "compare",
        sides,
        options,
        f"{_scope(comparison)} {how_many_differ(answers)}"
        + left_out([call for calls in others.values() for call in calls], "compared"),
        [
            *classify_faults(faults_before, faults, partial(_partners, comparison), lt, noise.faults),
            *with_status(_flatten(differences) + totals, "new"),
            *gather(hit for side in sides for hit in thin_evidence(side, options)),
            *as_ignored(excused, "the baseline has the same difference"),
            *_hidden_changes(comparison),
        ],
        measures,
        list(_call_pairs(comparison)),
        [turn.call for side in sides for turn in comparison.unpaired(side.traffic)],
        not_checked=[*(line for side in sides for line in not_checked(side, others[side])), *_not_compared(comparison)],
        answers=answers,
    )
    result.tables.append(checklist(comparison.before, comparison.after, result.findings, result.fails))
    billed = [list(side.traffic.billed()) for side in sides]
    if len({call.model for calls in billed for call in calls}) > 1:
        result.tables.append(by_model(billed, [side.label for side in sides], measures, options.prices))
    return result


def _baseline(before: Side, again: Side, options: Options) -> _Baseline:
    comparison = Comparison((before, again), options, is_baseline=True)
    user_turns = [turn for side in comparison.sides for turn in side.traffic.turns if is_user_turn(turn)]
    if sum(turn in comparison.pair_of for turn in user_turns) < _LEAST_BASELINE_PAIRED * len(user_turns):
        raise TapdiffError(
            f"{again.capture.name} is no second run of {before.capture.name}: too few of their calls pair"
        )
    differences = _differences(comparison)
    movement = {one.key: abs(one.rise or 0) for one in paired_measures(comparison)}
    return _Baseline(comparison.variation, differences, _faults(again), movement)


def _hidden_changes(comparison: Comparison) -> Iterator[Finding]:
    """Yield the changes that no rule was given, each under the rule that would have reported it."""
    by_reason: dict[str, Hits] = defaultdict(list)
    for (pair, rule, ignored_by), change in comparison.hidden.items():
        message = f"{change.locations[-1].path} was {change.kind.name.lower()}."
        by_reason[ignored_by].append((REGISTERED[rule], Hit(message, of_change(pair, change))))
    for ignored_by, hits in by_reason.items():
        yield from as_ignored(hits, ignored_by)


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
    acceptance = Acceptance(comparison.options)
    for rule, hit in acceptance.marked(faults):
        turn = comparison.after.turn_of.get(hit.subjects[-1]) if hit.subjects else None
        pair = comparison.pair_of.get(turn) if turn and hit.subjects[-1] not in turn.attempts else None
        faults_by_pair[pair.before if pair else None].append((rule, hit))
    differences = {turn: acceptance.marked(hits) for turn, hits in differences.items()}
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


def _not_paired(side: Side) -> list[Call]:
    """Return the requests that belong to no turn. What is put into a stored conversation is compared as history."""
    traffic = side.traffic
    return [call for call in traffic.calls if call not in traffic.turn_of and call.operation != "conversation"]


def _not_compared(comparison: Comparison) -> Iterator[str]:
    """A pass must not seem to cover calls that never worked in AFTER."""
    pairs = comparison.pairs
    if both_failed := sum(not any(turn.succeeded for turn in pair.turns) for pair in pairs):
        yield f"The answers of {counted(both_failed, 'pair')}: the call failed on both sides."
    if handed_over := sum(not comparison.same_agent(pair) for pair in pairs):
        yield f"The prompt, tools and parameters of {counted(handed_over, 'pair')}: the models chose different agents."
    turns = (pair.after for pair in pairs)
    if fell_back := sum(any(call.protocol != turn.call.protocol for call in turn.attempts) for turn in turns):
        yield f"The first protocol of {counted(fell_back, 'call')} after: the fall-back was compared in its place."


def _scope(comparison: Comparison) -> str:
    pairs = counted(len(comparison.pairs), "pair")
    conversations = len({comparison.pairing.first_turn(pair.before) for pair in comparison.pairs})
    before, after = (len(comparison.unpaired(side)) for side in (comparison.before, comparison.after))
    unpaired = f", leaving {before:,} before and {after:,} after unpaired" if before or after else ""
    return f"Compared {pairs} of calls in {counted(conversations, 'conversation')}{unpaired}."
