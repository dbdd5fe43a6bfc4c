"""The gateway's rules, by what they are asked about."""

from dataclasses import dataclass

from tapdiff.analysis.findings.ruleset import Hits, RuleSet
from tapdiff.analysis.gateway.grading.trace import Trace
from tapdiff.analysis.gateway.proxied_call import ProxiedCall
from tapdiff.analysis.gateway.unpaired import Coverage
from tapdiff.tap.model import Call


@dataclass(frozen=True, slots=True)
class Case:
    """A crossing, with all that is known to be amiss in it."""

    proxied: ProxiedCall
    told: Call  # where each side's answer is: the crossing's call, or the poll that finished it
    said: Call
    traces: list[Trace]  # only those with a severity
    excused: list[Trace]  # those that `ignore_fields` covers
    harmless: list[Trace]  # what was added or left out, and is amiss only if the upstream objects
    on_client: Hits  # by the rules of `check`
    on_upstream: Hits


CROSSING_RULES = RuleSet[[Case]]()
REFUSAL_RULES = RuleSet[[Call, Hits]]()  # a failed client call with no upstream side, and what `check` makes of it
COVERAGE_RULES = RuleSet[[Coverage]]()
EVIDENCE_RULES = RuleSet[[list[Call]]]()  # the paired client calls, where the answer of none could be compared
