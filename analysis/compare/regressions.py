"""Sorts the faults that `check` finds on both sides into new, already there and fixed."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from tapdiff.analysis.batches.summary import HitGroups, grouped, ungrouped
from tapdiff.analysis.compare.changes import changes_for
from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.turns import offered_tools, text_of
from tapdiff.analysis.findings.finding import SEVERITIES, Finding, Hit, Hits, Rule, Status, gather, rank
from tapdiff.analysis.findings.suppression import suppress
from tapdiff.tap.model import Call

_NEVER_SEEN = len(SEVERITIES)  # a rank below every severity


def _has_same_history(pair: TurnPair, comparison: Comparison) -> bool:
    """A fork that BEFORE makes too continues from the partner of the same turn."""
    return pair.parent is not None and not changes_for("history-lost", pair, comparison)


# Rules of `check` that guess what the app meant to send, each with the test that BEFORE sent just the same.
_SUSPICIONS: dict[str, Callable[[TurnPair, Comparison], bool]] = {
    "tools-stopped": lambda pair, _: not offered_tools(pair.before),
    "instructions-stopped": lambda pair, _: text_of(pair.before.system) == text_of(pair.after.system),
    "system-prompt-repeated": lambda pair, _: text_of(pair.before.system) == text_of(pair.after.system),
    "previous-response-id-stale": _has_same_history,
}


def without_intended(faults: Hits, faults_before: Hits, comparison: Comparison) -> Hits:
    """Return AFTER's faults, less the suspicions about a call's context that its partner shows to be unfounded.

    One that the partner has too stays, and shows as already there.
    """
    had = {(rule.name, call) for rule, hit in faults_before if rule.name in _SUSPICIONS for call in hit.subjects}
    kept: Hits = []
    for rule, hit in faults:
        turn = comparison.after.turn_of.get(hit.subjects[-1]) if rule.name in _SUSPICIONS else None
        pair = comparison.pair_of.get(turn) if turn else None
        if (
            pair
            and pair.requests
            and (rule.name, pair.before.call) not in had
            and _SUSPICIONS[rule.name](pair, comparison)
        ):
            suppress([(rule, hit)], covered={rule.name: "the paired call gives the model the same"})
        else:
            kept.append((rule, hit))
    return kept


@dataclass
class Faults:
    """The hits of `check` in a comparison. Those of several batches can be merged."""

    before: HitGroups
    baseline: HitGroups
    shared: HitGroups  # those of AFTER that the paired call has too
    unshared: HitGroups  # the other ones of AFTER

    @classmethod
    def of(cls, before: Hits, after: Hits, partners: Callable[[Call], Sequence[Call]], baseline: Hits) -> Self:
        """`partners` returns the calls of BEFORE that correspond to a call of AFTER."""
        worst = _worst_ranks(((rule.name, call), rank(rule, hit)) for rule, hit in before for call in hit.subjects)
        causes = _causes_by_call(before) | _causes_by_call(after)

        def partner_has(rule: Rule, hit: Hit, call: Call) -> bool:
            affected = [one for one in partners(call) if worst.get((rule.name, one), _NEVER_SEEN) <= rank(rule, hit)]
            old = {cause for partner in affected for cause in causes[rule.name, partner]}
            # A cause may have another name on the other protocol, but more causes than before are new.
            return hit.cause in old or len(old) >= len(causes[rule.name, call])

        shared: Hits = []
        unshared: Hits = []
        for rule, hit in after:
            (shared if any(partner_has(rule, hit, call) for call in hit.subjects) else unshared).append((rule, hit))
        return cls(*map(grouped, (before, baseline, shared, unshared)))

    def findings(self, notices: Hits, has_grown: Callable[[int, int], bool]) -> list[Finding]:
        """Return the faults, each as new, already there or fixed. `notices` are the hits on what the captures lack.

        A fault on both sides is still new on the calls whose partners did not have it, if its count `has_grown`.
        """
        before, baseline = ungrouped(self.before), ungrouped(self.baseline)
        after = ungrouped(self.shared, self.unshared)
        worst = _worst_ranks(((rule.name, hit.cause), rank(rule, hit)) for rule, hit in (*before, *baseline))
        in_before, in_baseline, in_after = map(_counts, (before, baseline, after))
        new: HitGroups = {}
        no_worse: HitGroups = {}
        for kind, hits in self.unshared.items():
            key = kind.rule.name, kind.cause
            was_seen = worst.get(key, _NEVER_SEEN) <= SEVERITIES.index(kind.severity)
            is_new = not was_seen or has_grown(max(in_before[key], in_baseline[key]), in_after[key])
            (new if is_new else no_worse)[kind] = hits
        remaining = {rule.name for rule, _ in after}
        fixed = {kind: hits for kind, hits in self.before.items() if kind.rule.name not in remaining}
        by_status: dict[Status, Hits] = {
            "new": ungrouped(new),
            "existing": ungrouped(self.shared, no_worse),
            "fixed": ungrouped({kind: hits for kind, hits in fixed.items() if kind.severity != "note"}),
        }
        # A capture that lacks calls weakens the verdict, whichever side it is.
        findings = gather((rule, hit) for rule, hit in (*before, *after, *notices) if rule.party == "recording")
        for status, entries in by_status.items():
            findings += with_status([(rule, hit) for rule, hit in entries if rule.party != "recording"], status)
        return findings


def _worst_ranks[Key](ranks: Iterable[tuple[Key, int]]) -> dict[Key, int]:
    worst: dict[Key, int] = {}
    for key, value in ranks:
        worst[key] = min(worst.get(key, _NEVER_SEEN), value)
    return worst


def _counts(hits: Hits) -> Counter[tuple[str, str]]:
    counts: Counter[tuple[str, str]] = Counter()
    for rule, hit in hits:
        counts[rule.name, hit.cause] += hit.count
    return counts


def with_status(hits: Hits, status: Status) -> list[Finding]:
    return [replace(finding, status=status) for finding in gather(hits)]


def _causes_by_call(hits: Hits) -> dict[tuple[str, Call], set[str]]:
    causes: dict[tuple[str, Call], set[str]] = {}
    for rule, hit in hits:
        for call in hit.subjects:
            causes.setdefault((rule.name, call), set()).add(hit.cause)
    return causes
