"""The gateway's rules, by what they are asked about."""

from dataclasses import dataclass

from analysis.gateway.crossing import Crossing
from analysis.gateway.fates.trace import Trace
from analysis.gateway.strays import Coverage
from analysis.rulebook import Hits, RuleBook
from tap.model import Call


@dataclass(frozen=True, slots=True)
class Case:
    """A crossing, with all that is known to be amiss in it."""

    crossing: Crossing
    told: Call  # where each side's answer is: the crossing's call, or the poll that finished it
    said: Call
    traces: list[Trace]  # only those with a severity
    excused: list[Trace]  # those that `ignore_fields` covers
    harmless: list[Trace]  # what was added or left out, and is amiss only if the upstream objects
    on_client: Hits  # by the rules of `check`
    on_upstream: Hits


CROSSING_RULES = RuleBook[[Case]]()
REFUSAL_RULES = RuleBook[[Call, Hits]]()  # a failed client call with no upstream side, and what `check` makes of it
COVERAGE_RULES = RuleBook[[Coverage]]()
EVIDENCE_RULES = RuleBook[[list[Call]]]()  # the paired client calls, where the answer of none could be compared
