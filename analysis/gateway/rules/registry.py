"""The gateway's rules, by what they are checked against."""

from dataclasses import dataclass

from tapdiff.analysis.findings.finding import Hits
from tapdiff.analysis.findings.ruleset import RuleSet
from tapdiff.analysis.gateway.grading import GradedCall
from tapdiff.analysis.gateway.rejection import Cause
from tapdiff.analysis.gateway.unpaired import Coverage
from tapdiff.tap.model import Call


@dataclass(frozen=True, slots=True)
class CheckedCall:
    """A client call and its upstream call, with what the rules of `check` found on each side."""

    graded: GradedCall
    on_client: Hits
    on_upstream: Hits
    cause: Cause | None  # of the upstream's rejection


CALL_RULES = RuleSet[[CheckedCall]]()
REFUSAL_RULES = RuleSet[[Call, Hits]]()  # a failed client call with no upstream side, and what `check` found in it
COVERAGE_RULES = RuleSet[[Coverage]]()
EVIDENCE_RULES = RuleSet[[list[Call]]]()  # the paired client calls, where the answer of none could be compared
