"""How much of the two runs could be compared."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from tapdiff.analysis.batches.summary import as_one, total
from tapdiff.analysis.check.coverage import CallCounts, Evidenced
from tapdiff.analysis.compare.comparison import Comparison
from tapdiff.analysis.compare.rules.registry import RUN_RULES, history_path, of_item
from tapdiff.analysis.conversation.canonical import dialogue
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.evidence import at_url, in_request
from tapdiff.analysis.findings.finding import Evidence, Hit
from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.findings.message import NOTHING, Message, Name
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.findings.result import Side
from tapdiff.analysis.findings.ruleset import RuleSet
from tapdiff.tap.exchange import NO_RECORDED_ANSWER
from tapdiff.tap.outcome import Outcome, failed, outcome

_MOST_FAILED_SHARE = 0.75  # more than a suite that tests its error handling has


def _last_message(turn: Turn) -> Evidence:
    items = dialogue(turn.new_items)
    return of_item(turn, items[-1]) if items else in_request(turn.call, history_path(turn))


def _unpaired(side: Traffic, comparison: Comparison) -> Iterator[Turn]:
    """Yield the unpaired turns, except the tool rounds that `tool-loop-stopped` reports, and a fixture run again."""
    for turn in comparison.unpaired(side):
        pair = comparison.branch_points.get(turn)
        if not (pair and comparison.tool_loop_stopped(pair)) and not comparison.pairing.repeats_fixture(turn):
            yield turn


def _in_new_test(turn: Turn, side: Traffic, comparison: Comparison) -> bool:
    return side is comparison.after and comparison.pairing.has_own_test(turn)


def _was_left_early(turn: Turn, partner: Turn) -> bool:
    """Return whether an answer was cancelled, or left before its text was done, where the partner's came whole."""
    ended, steps = outcome(turn.final), turn.final.stream.steps if turn.final.stream else ()
    if ended not in (Outcome.CLIENT_CLOSED, Outcome.CANCELLED) or outcome(partner.final) is not Outcome.COMPLETE:
        return False
    has_all_text = any(step.carries_tokens for step in steps) and not steps[-1].carries_tokens
    return ended is Outcome.CANCELLED or not has_all_text


@dataclass
class PairCounts:
    """How many pairs there are, and what they cannot show. Those of several batches can be merged."""

    pairs: int
    has_requests: bool
    sides: dict[int, CallCounts]
    both_failed: list[Hit]  # one on each such call of AFTER

    @classmethod
    def of(cls, comparison: Comparison) -> Self:
        pairs, sides = comparison.pairs, {}
        forward, backward = {pair.before: pair.after for pair in pairs}, {pair.after: pair.before for pair in pairs}
        for index, (side, partners) in enumerate(zip(comparison.sides, (forward, backward), strict=True)):
            unpaired = [turn for turn in _unpaired(side.traffic, comparison) if not comparison.is_extra_round(turn)]
            unpaired = [turn for turn in unpaired if not _in_new_test(turn, side.traffic, comparison)]
            paired = {own.call: other.call for own, other in partners.items()}
            abandoned = {own.call for own, other in partners.items() if _was_left_early(own, other)}
            sides[index] = CallCounts.compared(side, paired, list(map(_last_message, unpaired)), abandoned)
        failures = [pair.after.call for pair in pairs if failed(pair.before.final) and failed(pair.after.final)]
        both_failed = [Hit(NOTHING, (at_url(call),)) for call in failures]
        return cls(len(pairs), any(pair.requests for pair in pairs), sides, both_failed)


PAIR_COUNT_RULES = RuleSet[[PairCounts, Sequence[Side], Options]]()


@PAIR_COUNT_RULES.rule(
    "error",
    "recording",
    title="Too few calls could be compared",
    fix="Run the same tests on both sides, or label the calls with an x-tapdiff-pair header. "
    "For live traffic with no prompts in common, use --canary.",
    explains=("calls-unpaired",),
)
def too_few_pairs(counts: PairCounts, sides: Sequence[Side], options: Options) -> Iterator[Hit]:
    """More than 5% of one side's calls could not be compared, so the run is inconclusive.

    Those are calls that match no call on the other side, calls whose request was not recorded, and responses that the
    client cancelled on one side only. `thresholds.min-paired` sets the share. Calls that return tool results do not
    count if only one side's model called those tools. Neither do the calls of a new test.
    """
    for index, calls in counts.sides.items():
        for hit in Evidenced.compared(sides[index], calls, options.thresholds.min_paired).shortfall(
            Message("compared")
        ):
            yield replace(hit, cause="")
    if not counts.has_requests:  # whatever the threshold
        yield Hit(Message("The run is inconclusive: no two requests could be compared."), ())


@PAIR_COUNT_RULES.rule(
    "error",
    "recording",
    title="Nearly every call failed in both runs",
    fix="Fix the failure that both runs have, and record them again.",
)
def nothing_answered(counts: PairCounts, _sides: Sequence[Side], _options: Options) -> Iterator[Hit]:
    """Nearly every call failed on both sides, as with an expired key or a spent quota.

    A failure on both sides is no regression, and a test may cause one on purpose. But if more than three quarters of
    the pairs have no answer, the runs say almost nothing about the change.
    """
    if (failures := total(counts.both_failed)) > _MOST_FAILED_SHARE * counts.pairs:
        message = Message("In {:,} of {}, neither call got an answer.", failures, counted(counts.pairs, "pair"))
        yield as_one(counts.both_failed, message)


@RUN_RULES.rule(
    "warning",
    "app",
    title="A call was made in one run only",
    fix="Check whether the app is meant to make these calls. They were not compared, and --verbose says why.",
)
def calls_unpaired(comparison: Comparison) -> Iterator[Hit]:
    """Calls were made on one side only, or could not be told apart well enough to pair them.

    It is only a note if the calls return the results of tools that the model called on one side only.
    """
    for side, label, other in ((comparison.before, "BEFORE", "AFTER"), (comparison.after, "AFTER", "BEFORE")):
        for turn in _unpaired(side, comparison):
            if turn.response.error and turn.response.error.code == NO_RECORDED_ANSWER:
                continue  # it has to be recorded, so accepting it would not help
            evidence = (_last_message(turn),)
            if _in_new_test(turn, side, comparison):
                fix = Message("Add the test to the baseline, so that later runs are compared with it.")
                yield Hit(Message("This call is from a test that BEFORE does not have."), evidence, "new test", fix=fix)
            elif comparison.is_extra_round(turn):
                message = Message("This call follows from tool calls that the model did not make in {}.", Name(other))
                fix = Message("No action is needed if the model may choose either way.")
                yield Hit(message, evidence, f"tool round {label}", "note", "model", fix)
            elif original := comparison.pairing.repeated(turn):
                template = "This call repeats the request of #{}, which {} does not repeat."
                yield Hit(Message(template, original.call.number, Name(other)), evidence, f"repeat {label}")
            else:
                yield Hit(Message("No call in {} matches this call.", Name(other)), evidence, label)
