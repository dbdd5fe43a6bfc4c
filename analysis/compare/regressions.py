"""The findings of `check` on both sides, sorted into new, already there and fixed."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from tapdiff.analysis.findings.finding import SEVERITIES, Finding, Hit, Rule, Status, gather
from tapdiff.analysis.findings.ruleset import Hits, rank
from tapdiff.tap.model import Call

type Partners = Callable[[Call], Sequence[Call]]
type Grew = Callable[[int, int], bool]


def sort_out(before: Hits, after: Hits, partners: Partners, grew: Grew, baseline: Hits | None = None) -> list[Finding]:
    """A fault on both sides is new all the same if it `grew`, on the calls whose partners did not have it."""
    known = [*before, *(baseline or ())]
    worst: dict[tuple[str, str | Call], int] = {}
    for rule, hit in known:
        for key in (hit.cause, *hit.subjects):
            worst[rule.name, key] = min(worst.get((rule.name, key), len(SEVERITIES)), rank(rule, hit))
    counts = [Counter((rule.name, hit.cause) for rule, hit in hits) for hits in (before, baseline or (), after)]

    causes = _causes_by_call(known) | _causes_by_call(after)

    def was_there(rule: Rule, hit: Hit) -> bool:
        def had(key: str | Call) -> bool:
            return worst.get((rule.name, key), len(SEVERITIES)) <= rank(rule, hit)

        for call in hit.subjects:
            # A cause may go by another name on the other protocol, but more causes than before are news.
            old = {cause for partner in partners(call) if had(partner) for cause in causes[rule.name, partner]}
            if hit.cause in old or len(old) >= len(causes[rule.name, call]):
                return True
        seen = [count[rule.name, hit.cause] for count in counts]
        return had(hit.cause) and not grew(max(seen[:2]), seen[2])

    new: Hits = []
    existing: Hits = []
    for rule, hit in after:
        if rule.party != "recording":
            (existing if was_there(rule, hit) else new).append((rule, hit))
    still = {rule.name for rule, _ in after}
    fixed = [
        (rule, hit)
        for rule, hit in before
        if rule.name not in still and rule.party != "recording" and rank(rule, hit) < 2
    ]
    # A capture that lacks calls weakens the verdict, whichever side it is.
    findings = gather((rule, hit) for rule, hit in (*before, *after) if rule.party == "recording")
    return findings + marked(new, "new") + marked(existing, "existing") + marked(fixed, "fixed")


def _causes_by_call(hits: Hits) -> dict[tuple[str, Call], set[str]]:
    causes: dict[tuple[str, Call], set[str]] = {}
    for rule, hit in hits:
        for call in hit.subjects:
            causes.setdefault((rule.name, call), set()).add(hit.cause)
    return causes


def marked(hits: Hits, status: Status) -> list[Finding]:
    return [replace(finding, status=status) for finding in gather(hits)]
