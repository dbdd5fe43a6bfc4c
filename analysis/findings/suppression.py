"""One cause is one finding: drop the hits on a call that only follow from another hit on that call.

A hit is suppressed by another of at least its severity, in one of two ways.

- By stage. A `root_cause` rule means that the call went wrong at the rule's stage. It suppresses the rules that are a
  `symptom_of` that stage. Both sides have to declare it, so an independent fault is never hidden: a request with a
  wrong field suppresses `request-rejected`, and leaves a broken stream on the same call to be reported.
- By name. `explains` lists single rules, as "rule" or "rule:cause", for a link between just two of them. It may also
  list a stage, for a rule that has seen both sides of a gateway and so knows more about it than the rules of `check`.

Two hits that would suppress each other are both kept.

A hit that the team has accepted is always kept, and is no root cause: what follows from it has to be seen. It only
suppresses, by name, a hit that says the same again: one with the same differences, or its counterpart in `check`.
"""

import logging
from collections.abc import Mapping

from tapdiff.analysis.findings.finding import Hit, Hits, Rule, rank

_log = logging.getLogger(__name__)


def suppress(hits: Hits, causes: Hits | None = None, *, covered: Mapping[str, str] | None = None) -> Hits:
    """Return the hits on one call, or one pair of calls, that nothing explains.

    `covered` holds what a command has already accounted for in another way: it maps "rule" or "rule:cause" to the
    reason, as a clause for the log. `causes` are by default the hits that are not covered.
    """
    covered = covered or {}
    reasons = [covered.get(rule.name) or covered.get(f"{rule.name}:{hit.cause}") for rule, hit in hits]
    if causes is None:
        causes = [entry for entry, reason in zip(hits, reasons, strict=True) if not reason]
    kept = []
    for (rule, hit), reason in zip(hits, reasons, strict=True):
        if not (reason or hit.accepted) and (cause := _cause_of(rule, hit, causes)):
            reason = f"{cause.name} explains it"
        if not reason:
            kept.append((rule, hit))
        elif hit.subjects:
            _log.debug("Suppressed %s on call #%d: %s.", rule.name, hit.subjects[-1].number, reason)
        else:
            _log.debug("Suppressed %s: %s.", rule.name, reason)
    return kept


def explains(cause: Rule, effect: Rule, *, root_cause: bool = True) -> bool:
    """Return whether a hit of `cause` suppresses a hit of `effect` that is no more severe."""
    if effect.name in cause.explains:
        return True
    is_mutual = cause.name in effect.explains or _by_stage(effect, cause)
    return root_cause and not is_mutual and _by_stage(cause, effect)


def _by_stage(cause: Rule, effect: Rule) -> bool:
    return (cause.root_cause and cause.stage in effect.symptom_of) or effect.stage in cause.explains


def _restates(rule: Rule, hit: Hit, accepted: Hit) -> bool:
    if hit.differences:
        return all(one in accepted.differences for one in hit.differences)
    return rule.module.startswith("tapdiff.analysis.check")


def _cause_of(rule: Rule, hit: Hit, causes: Hits) -> Rule | None:
    for other, other_hit in causes:
        if other_hit.accepted and not _restates(rule, hit, other_hit):
            continue
        root_cause = other_hit.root_cause and not other_hit.accepted
        follows = explains(other, rule, root_cause=root_cause) or f"{rule.name}:{hit.cause}" in other.explains
        if follows and rank(other, other_hit) <= rank(rule, hit):
            return other
    return None
