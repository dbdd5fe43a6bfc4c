"""Sorts the faults that `check` finds on both sides into new, already there and fixed."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from tapdiff.analysis.findings.finding import SEVERITIES, Finding, Hit, Hits, Rule, Status, gather, rank
from tapdiff.tap.model import Call

_NEVER_SEEN = len(SEVERITIES)  # a rank below every severity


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
