"""Did the change change anything?"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tapdiff.analysis.check import blind_spots, side_from
from tapdiff.analysis.check.rules import evaluate_traffic
from tapdiff.analysis.compare.checklist import checklist
from tapdiff.analysis.compare.comparison import Comparison
from tapdiff.analysis.compare.differences import Differences, beyond_noise, differences
from tapdiff.analysis.compare.regressions import marked, sort_out
from tapdiff.analysis.compare.totals import TOTAL_RULES, by_model, shifts
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.findings.result import Pair, Result, Side
from tapdiff.analysis.findings.ruleset import Hits, unexplained
from tapdiff.analysis.metrics.measures import measure
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.model import Call
from tapdiff.tap.store.capture import Capture
from tapdiff.tap.store.gc import no_collections


@no_collections()
def compare(before: Capture, after: Capture, options: Options, baseline: Capture | None = None) -> Result:
    """`baseline` is a second run of the side before."""
    sides = side_from(before, "before"), side_from(after, "after")
    comparison = Comparison(sides[0].traffic, sides[1].traffic, options)
    found = differences(comparison)
    scope = _scope(comparison)
    second = side_from(baseline) if baseline else None
    noise_run = None
    if second:
        noise_run = Comparison(sides[0].traffic, second.traffic, options)
        noise = differences(noise_run)
        if any(rule.name == "too-few-pairs" for rule, _ in noise[None]):
            raise TapdiffError(f"{second.capture.name} is no second run of {before.name}: too few of their calls pair")
        count = sum(map(len, found.values()))
        found = beyond_noise(found, noise)
        scope += f" The baseline explains {counted(count - sum(map(len, found.values())), 'difference')} as noise."

    def partners(call: Call) -> Sequence[Call]:
        turn = comparison.after.turn_of.get(call)
        pair = comparison.pair_of.get(turn) if turn else None
        return (*pair.before.attempts, pair.before.call, pair.before.final) if pair else ()

    faults_after, found = _once_each(_faults(sides[1]), found, comparison)
    findings = sort_out(
        _faults(sides[0]), faults_after, partners, lambda was, now: now > was, _faults(second) if second else None
    )
    totals = [entry for shift in shifts(comparison, noise_run) for entry in TOTAL_RULES.evaluate(shift)]
    findings += marked([*(entry for hits in found.values() for entry in hits), *totals], "new")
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
        not_checked=[*(sentence for side in sides for sentence in blind_spots(side)), *_not_compared(comparison)],
    )
    result.tables.append(checklist(comparison.before, comparison.after, result.findings, result.fails))
    if len({call.model for calls in billed for call in calls}) > 1:
        result.tables.append(by_model(billed, [side.label for side in sides], options.prices))
    return result


def _faults(side: Side) -> Hits:
    return list(evaluate_traffic(side.traffic, side.capture.notices))


def _once_each(faults: Hits, found: Differences, comparison: Comparison) -> tuple[Hits, Differences]:
    """A rule of `check` may know the cause of a difference. Where both say the same, the pair's shows both sides."""
    by_pair: dict[Turn | None, Hits] = defaultdict(list)
    for rule, hit in faults:
        turn = comparison.after.turn_of.get(hit.subjects[-1]) if hit.subjects else None
        pair = comparison.pair_of.get(turn) if turn and hit.subjects[-1] not in turn.attempts else None
        by_pair[pair.before if pair else None].append((rule, hit))
    found = {turn: unexplained(hits) for turn, hits in found.items()}
    found = {turn: unexplained(hits, by_pair.get(turn, [])) if turn else hits for turn, hits in found.items()}
    left = (unexplained(hits, found.get(turn, [])) if turn else hits for turn, hits in by_pair.items())
    return [entry for hits in left for entry in hits], found


def _call_pairs(comparison: Comparison) -> Iterator[Pair]:
    for pair in comparison.pairs:
        before, after = pair.turns
        for attempts in zip(before.attempts, after.attempts, strict=False):
            yield Pair(*attempts, "same failed attempt")
        yield Pair(before.call, after.call, comparison.pairing.matched_by[before])
        for copy in comparison.pairing.copies.get(after, ()):
            yield Pair(before.call, copy.call, "one of n identical calls")
        for copy in comparison.pairing.copies.get(before, ()):
            yield Pair(copy.call, after.call, "one of n identical calls")


def _not_compared(comparison: Comparison) -> Iterator[str]:
    """A pass must not seem to speak for calls that never worked on the new side."""
    if failed := sum(not any(turn.succeeded for turn in pair.turns) for pair in comparison.pairs):
        yield f"The answers of {counted(failed, 'pair')}: the call failed on both sides."
    fell_back = [
        p for p in comparison.pairs if any(call.protocol != p.after.call.protocol for call in p.after.attempts)
    ]
    if fell_back:
        yield f"The first protocol of {counted(len(fell_back), 'call')} after: the fall-back was compared in its place."


def _scope(comparison: Comparison) -> str:
    conversations = len({id(comparison.pairing.conversation_of[pair.before]) for pair in comparison.pairs})
    alone = [len(comparison.unpaired(side)) for side in (comparison.before, comparison.after)]
    rest = f", leaving {alone[0]:,} before and {alone[1]:,} after unpaired" if any(alone) else ""
    return (
        f"Compared {counted(len(comparison.pairs), 'pair')} of calls in {counted(conversations, 'conversation')}{rest}."
    )
