"""The gateway's rules, by what they are asked about."""

from dataclasses import dataclass

from analysis.findings import Hit, Rule
from analysis.gateway.crossing import Crossing
from analysis.gateway.fates.trace import Trace
from analysis.gateway.strays import Coverage
from analysis.rulebook import RuleBook
from tap.model import Call

type Judged = list[tuple[Rule, Hit]]


@dataclass(frozen=True, slots=True)
class Case:
    """A crossing, with all that is known to be amiss in it."""

    crossing: Crossing
    told: Call  # where each side's answer is: the crossing's call, or the poll that finished it
    said: Call
    traces: list[Trace]  # only those with a severity
    excused: list[Trace]  # those that `ignore_fields` covers
    harmless: list[Trace]  # what was added or left out, and is amiss only if the upstream objects
    on_client: Judged  # by the rules of `check`
    on_upstream: Judged


CROSSING_RULES = RuleBook[[Case]]()
REFUSAL_RULES = RuleBook[[Call, Judged]]()  # a failed client call with no upstream side, and what `check` makes of it
COVERAGE_RULES = RuleBook[[Coverage]]()
EVIDENCE_RULES = RuleBook[[list[Call]]]()  # the paired client calls, where the answer of none could be compared
