"""Compares two runs: pairs their calls, applies the rules of `compare` and `check`, and builds the result."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from operator import lt
from typing import TYPE_CHECKING, cast

from msgspec.structs import replace

from tapdiff.analysis.batches import Input, PairKeys, PairListing, open_run
from tapdiff.analysis.batches.summary import HitGroups, grouped, total, ungrouped
from tapdiff.analysis.check.in_workers import evaluate_each
from tapdiff.analysis.check.verdict import SideSummary, left_out, notice_hits
from tapdiff.analysis.compare.acceptance import Acceptance
from tapdiff.analysis.compare.answers import answer_pairs, how_many_differ
from tapdiff.analysis.compare.baseline import HitsByPair, NoiseCounts, split_noise
from tapdiff.analysis.compare.checklist import Scenarios, checklist
from tapdiff.analysis.compare.comparison import Comparison
from tapdiff.analysis.compare.equivalence import Masked
from tapdiff.analysis.compare.regressions import Faults, with_status, without_intended
from tapdiff.analysis.compare.rules import PAIR_RULES, RUN_RULES
from tapdiff.analysis.compare.rules.coverage import PAIR_COUNT_RULES, PairCounts
from tapdiff.analysis.compare.rules.judged_answers import JUDGE_RULES
from tapdiff.analysis.compare.rules.registry import of_change
from tapdiff.analysis.compare.totals import LABELS, TOTAL_RULES, ThresholdCounts, by_model, paired_figures
from tapdiff.analysis.compare.turns import is_user_turn
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.diff.volatile import Mask
from tapdiff.analysis.findings.finding import Hit, Hits, Rule, as_ignored, gather
from tapdiff.analysis.findings.formatting import counted, sentences
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.findings.result import Result, Side
from tapdiff.analysis.findings.ruleset import REGISTERED
from tapdiff.analysis.findings.suppression import suppress
from tapdiff.analysis.metrics.measures import Figures, Measure
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.model import Call
from tapdiff.tap.store.gc import no_collections

if TYPE_CHECKING:
    from tapdiff.analysis.batches.indexed import SplitRun

_LEAST_BASELINE_PAIRED = 0.5  # with fewer of its calls paired, it is a run of something else


@dataclass
class _BaselineSummary:
    """What a second run of BEFORE shows."""

    side: SideSummary
    user_turns: int  # of both runs
    paired_user_turns: int
    figures: Figures


@dataclass
class _ScopeCounts:
    conversations: int
    both_failed: int
    other_agent: int
    fell_back: int
    unpaired: Counter[str]  # by the side's label


@dataclass
class _Summary:
    sides: dict[int, SideSummary]
    faults: Faults
    differences: HitGroups
    noise: HitGroups  # the differences that the baseline has too
    judged_in_baseline: Counter[str]  # by rule
    hidden: dict[Message, HitGroups]  # the changes that no rule was given, by the reason
    pairs: PairCounts
    scope: _ScopeCounts
    listing: PairListing
    figures: Figures
    thresholds: ThresholdCounts
    scenarios: dict[int, Scenarios]
    baseline: dict[int, _BaselineSummary] = field(default_factory=dict)  # by its side, if there is one


@no_collections()
def compare(before: Input, after: Input, options: Options, baseline: Input | None = None) -> Result:
    """Return what changed from `before` to `after`. `baseline` is a second run of `before`, which shows the noise."""
    captures = [before, after] if baseline is None else [before, after, baseline]
    run = open_run(captures, [*LABELS, ""][: len(captures)])
    if run.is_split:
        from tapdiff.analysis.compare.pairing.indexed import pair_up  # pandas is slow to import

        pair_up(cast("SplitRun", run), options)
    is_counted_first = baseline is not None and run.is_split
    noise_counts = run.summarize(partial(_count_noise, options), "Reading the baseline") if is_counted_first else None
    summary = run.summarize(partial(_compare_batch, options, noise_counts), "Comparing")
    sides = {run.sides[index]: side_summary for index, side_summary in summary.sides.items()}
    for side, side_summary in sides.items():
        side_summary.require_calls(side)

    _excuse_verdicts(summary)
    measures = summary.figures.measures()
    too_few = PAIR_COUNT_RULES.evaluate(summary.pairs, run.sides, options)
    totals, usual_totals = _total_hits(summary, measures, _baseline_movement(summary, run.sides), options)
    differences, noise = (suppress(ungrouped(hits), too_few) for hits in (summary.differences, summary.noise))
    other_paths = sum((side_summary.other_paths for side_summary in sides.values()), Counter[str]())
    result = Result(
        "compare",
        tuple(sides),
        options,
        sentences(
            _scope(summary), how_many_differ(summary.listing.similarities), left_out(other_paths, Message("compared"))
        ),
        [
            *summary.faults.findings([hit for side in sides for hit in notice_hits(side)], lt),
            *with_status(too_few + differences + totals, "new"),
            *gather(hit for side, side_summary in sides.items() for hit in side_summary.too_few_judged(side, options)),
            *as_ignored(noise + usual_totals, Message("the baseline has the same difference")),
            *(one for reason, hits in summary.hidden.items() for one in as_ignored(ungrouped(hits), reason)),
        ],
        measures,
        not_checked=[*(line for side, one in sides.items() for line in one.not_checked(side)), *_not_compared(summary)],
    )
    result.tables.append(checklist(summary.scenarios[0], summary.scenarios[1], result, run))
    if len({model for calls in summary.figures.sides.values() for model in calls.models}) > 1:
        result.tables.append(by_model(summary.figures))
    return run.finish_paired(result, summary.listing, summary.figures, Masked(Mask(options.volatile)))


class _Differences:
    """A batch compared with AFTER, and with the baseline if there is one."""

    def __init__(self, options: Options, sides: Sequence[Side]) -> None:
        before, after, *again = sides
        self.baseline = Comparison((before, again[0]), options, is_baseline=True) if again else None
        self.in_baseline = _differences(self.baseline) if self.baseline else {}
        self.judged_in_baseline = Counter(rule.name for rule, _ in self.in_baseline.get(None, ()) if _is_judged(rule))
        if self.judged_in_baseline:
            self.in_baseline[None] = [entry for entry in self.in_baseline[None] if not _is_judged(entry[0])]
        self.comparison = Comparison((before, after), options, self.baseline.variation if self.baseline else None)
        self.found = _differences(self.comparison)

    def counts(self) -> NoiseCounts:
        return NoiseCounts.of(self.found if self.baseline else {}, self.in_baseline)


def _count_noise(options: Options, sides: Sequence[Side]) -> NoiseCounts:
    return _Differences(replace(options, judge=()), sides).counts()


def _is_judged(rule: Rule) -> bool:
    """The judge's verdicts meet the baseline's only at the end, so that it is asked once about each answer."""
    return rule.name in JUDGE_RULES


def _excuse_verdicts(summary: _Summary) -> None:
    """Count as noise each verdict of the judge that the baseline gets as often."""
    for name, count in summary.judged_in_baseline.items():
        kinds = [kind for kind in summary.differences if kind.rule.name == name]
        if sum(total(summary.differences[kind]) for kind in kinds) <= count:
            summary.noise |= {kind: summary.differences.pop(kind) for kind in kinds}


def _compare_batch(options: Options, noise_counts: NoiseCounts | None, sides: Sequence[Side]) -> _Summary:
    """`noise_counts` are those of the whole run, where that is more than this batch."""
    compared = cache(partial(_Differences, options, sides))
    faults_before, faults, *faults_again = evaluate_each([side.traffic for side in sides], meanwhile=compared)
    batch = compared()
    comparison = batch.comparison
    differences, noise = split_noise(batch.found, batch.in_baseline, noise_counts or batch.counts())
    faults = without_intended(faults, faults_before, comparison)
    faults, differences = _suppress_symptoms(faults, differences, comparison)
    figures = paired_figures(comparison)
    return _Summary(
        {index: SideSummary.of(side, _not_paired(side)) for index, side in enumerate(comparison.sides)},
        Faults.of(faults_before, faults, partial(_partners, comparison), faults_again[0] if faults_again else []),
        grouped(_flatten(differences)),
        grouped(noise),
        batch.judged_in_baseline,
        _hidden_changes(comparison),
        PairCounts.of(comparison),
        _scope_counts(comparison),
        _listing(comparison),
        figures,
        ThresholdCounts.of(comparison, figures),
        {index: Scenarios.of(side.traffic) for index, side in enumerate(comparison.sides)},
        {len(LABELS): _baseline_summary(batch.baseline)} if batch.baseline else {},
    )


def _baseline_summary(comparison: Comparison) -> _BaselineSummary:
    user_turns = [turn for side in comparison.sides for turn in side.traffic.turns if is_user_turn(turn)]
    paired = sum(turn in comparison.pair_of for turn in user_turns)
    return _BaselineSummary(SideSummary.of(comparison.sides[1]), len(user_turns), paired, paired_figures(comparison))


def _baseline_movement(summary: _Summary, sides: Sequence[Side]) -> dict[str, float]:
    """Return how far each figure moved in the baseline, up or down, as a share. A wrong baseline is refused."""
    movement = {}
    for index, baseline in summary.baseline.items():
        baseline.side.require_calls(sides[index])
        if baseline.paired_user_turns < _LEAST_BASELINE_PAIRED * baseline.user_turns:
            again, before = sides[index].capture.name, sides[0].capture.name
            raise TapdiffError(f"{again} does not look like a second run of {before}: too few of their calls pair")
        movement = {one.key: abs(one.rise or 0) for one in baseline.figures.measures()}
    return movement


def _total_hits(
    summary: _Summary, measures: Sequence[Measure], movement: dict[str, float], options: Options
) -> tuple[Hits, Hits]:
    """Return the hits on the totals that count, and those that moved no further than in the baseline."""
    hits: Hits = []
    noise: Hits = []
    for change in summary.thresholds.changes(measures, options.thresholds):
        for rule, hit in TOTAL_RULES.evaluate(change):
            is_noise = rule.party == "app" and (change.measure.rise or 0) <= movement.get(change.measure.key, 0)
            (noise if is_noise else hits).append((rule, hit))
    return hits, noise


def _hidden_changes(comparison: Comparison) -> dict[Message, HitGroups]:
    """Return the changes that no rule was given, each under the rule that would have reported it."""
    by_reason: dict[Message, Hits] = defaultdict(list)
    for (pair, rule, ignored_by), change in comparison.hidden.items():
        message = Message("{} was {}.", WirePath(change.locations[-1].path), Name(change.kind.name.lower()))
        by_reason[ignored_by].append((REGISTERED[rule], Hit(message, of_change(pair, change))))
    return {reason: grouped(hits) for reason, hits in by_reason.items()}


def _differences(comparison: Comparison) -> HitsByPair:
    found: HitsByPair = {None: []}
    for pair in comparison.pairs:
        if hits := PAIR_RULES.evaluate(pair, comparison):
            found[pair.before] = hits
    # Last, since a batch may start over until then, and the team's judge is slow or costs money.
    found[None] = suppress(RUN_RULES.evaluate(comparison))
    return found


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


def _listing(comparison: Comparison) -> PairListing:
    listing, pairing = PairListing(), comparison.pairing

    def add(before: Turn, after: Turn, matched_by: str) -> None:
        listing.add_pair(PairKeys(before.call.key, after.call.key, before.final.key, after.final.key), matched_by)

    for pair in comparison.pairs:
        before, after = pair.turns
        for was, now in zip(before.attempts, after.attempts, strict=False):
            listing.add_pair(PairKeys(was.key, now.key, was.key, now.key), "same failed attempt")
        add(before, after, pairing.matched_by[before])
        for copy in pairing.copies.get(after, ()):
            add(before, copy, "one of n identical calls")
        for copy in pairing.copies.get(before, ()):
            add(copy, after, "one of n identical calls")
    listing.unpaired.extend(turn.call.key for side in comparison.sides for turn in comparison.unpaired(side.traffic))
    for answer in answer_pairs(comparison):
        listing.add_answer(answer)
    return listing


def _not_paired(side: Side) -> list[Call]:
    """Return the requests that belong to no turn. What is put into a stored conversation is compared as history."""
    traffic = side.traffic
    return [call for call in traffic.calls if call not in traffic.turn_of and call.operation != "conversation"]


def _scope_counts(comparison: Comparison) -> _ScopeCounts:
    pairs = comparison.pairs
    turns = [pair.after for pair in pairs]
    return _ScopeCounts(
        conversations=len({comparison.pairing.first_turn(pair.before) for pair in pairs}),
        both_failed=sum(not (pair.before.succeeded or pair.after.succeeded) for pair in pairs),
        other_agent=sum(not comparison.same_agent(pair) for pair in pairs),
        fell_back=sum(any(call.protocol != turn.call.protocol for call in turn.attempts) for turn in turns),
        unpaired=Counter({side.label: len(comparison.unpaired(side.traffic)) for side in comparison.sides}),
    )


def _not_compared(summary: _Summary) -> Iterator[Message]:
    """Yield what the pairs do not cover, so that a pass does not seem to include calls that never worked in AFTER."""
    if count := summary.scope.both_failed:
        yield Message("The answers of {}: the call failed on both sides.", counted(count, "pair"))
    if count := summary.scope.other_agent:
        template = "The prompt, tools and parameters of {}: the models chose different agents."
        yield Message(template, counted(count, "pair"))
    if count := summary.scope.fell_back:
        template = "The first protocol of {} after: the fall-back was compared in its place."
        yield Message(template, counted(count, "call"))


def _scope(summary: _Summary) -> Message:
    pairs, conversations = counted(summary.pairs.pairs, "pair"), counted(summary.scope.conversations, "conversation")
    before, after = (summary.scope.unpaired[label] for label in LABELS)
    unpaired = Message(", leaving {:,} before and {:,} after unpaired", before, after) if before or after else Message()
    return Message("Compared {} of calls in {}{}.", pairs, conversations, unpaired)
