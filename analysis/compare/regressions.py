"""Sorts the faults that `check` finds on both sides into new, already there and fixed."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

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


def classify_faults(
    before: Hits,
    after: Hits,
    partners: Callable[[Call], Sequence[Call]],
    has_grown: Callable[[int, int], bool],
    baseline: Hits | None = None,
) -> list[Finding]:
    """Return the faults as findings with a status.

    A fault on both sides is still new on the calls whose `partners` did not have it, if its count `has_grown`.
    """
    known = [*before, *(baseline or ())]
    worst: dict[tuple[str, str | Call], int] = {}  # the most severe rank, by rule and by cause or call
    for rule, hit in known:
        for key in (hit.cause, *hit.subjects):
            worst[rule.name, key] = min(worst.get((rule.name, key), _NEVER_SEEN), rank(rule, hit))
    counts = [Counter((rule.name, hit.cause) for rule, hit in hits) for hits in (before, baseline or (), after)]
    causes = _causes_by_call(known) | _causes_by_call(after)

    def was_there(rule: Rule, hit: Hit) -> bool:
        def had(key: str | Call) -> bool:
            return worst.get((rule.name, key), _NEVER_SEEN) <= rank(rule, hit)

        for call in hit.subjects:
            # A cause may have another name on the other protocol, but more causes than before are new.
            old = {cause for partner in partners(call) if had(partner) for cause in causes[rule.name, partner]}
            if hit.cause in old or len(old) >= len(causes[rule.name, call]):
                return True
        in_before, in_baseline, in_after = (count[rule.name, hit.cause] for count in counts)
        return had(hit.cause) and not has_grown(max(in_before, in_baseline), in_after)

    new: Hits = []
    existing: Hits = []
    for rule, hit in after:
        if rule.party != "recording":
            (existing if was_there(rule, hit) else new).append((rule, hit))
    remaining = {rule.name for rule, _ in after}
    fixed = [
        (rule, hit)
        for rule, hit in before
        if rule.name not in remaining and rule.party != "recording" and (hit.severity or rule.severity) != "note"
    ]
    # A capture that lacks calls weakens the verdict, whichever side it is.
    findings = gather((rule, hit) for rule, hit in (*before, *after) if rule.party == "recording")
    return findings + with_status(new, "new") + with_status(existing, "existing") + with_status(fixed, "fixed")


def with_status(hits: Hits, status: Status) -> list[Finding]:
    return [replace(finding, status=status) for finding in gather(hits)]


def _causes_by_call(hits: Hits) -> dict[tuple[str, Call], set[str]]:
    causes: dict[tuple[str, Call], set[str]] = {}
    for rule, hit in hits:
        for call in hit.subjects:
            causes.setdefault((rule.name, call), set()).add(hit.cause)
    return causes
