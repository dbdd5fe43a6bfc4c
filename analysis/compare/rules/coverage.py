"""How much of the two runs could be compared."""

from collections.abc import Iterator
from dataclasses import replace

from tapdiff.analysis.check.coverage import Evidenced
from tapdiff.analysis.compare.comparison import Comparison
from tapdiff.analysis.compare.rules.registry import RUN_RULES, history_path, of_item
from tapdiff.analysis.conversation.canonical import dialogue
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.evidence import in_request
from tapdiff.analysis.findings.finding import Evidence, Hit
from tapdiff.analysis.findings.formatting import counted
from tapdiff.tap.outcome import Outcome, failed, outcome

_MOST_FAILED_SHARE = 0.75  # more than a suite that tests its error handling has


def _last_message(turn: Turn) -> Evidence:
    items = dialogue(turn.new_items)
    return of_item(turn, items[-1]) if items else in_request(turn.call, history_path(turn))


def _unpaired(side: Traffic, comparison: Comparison) -> Iterator[Turn]:
    """Yield the unpaired turns, except the tool rounds that `tool-loop-stopped` reports."""
    for turn in comparison.unpaired(side):
        pair = comparison.branch_points.get(turn)
        if not (pair and comparison.tool_loop_stopped(pair)):
            yield turn


def _was_left_early(turn: Turn, partner: Turn) -> bool:
    """Return whether an answer was cancelled, or left before its text was done, where the partner's came whole."""
    ended, steps = outcome(turn.final), turn.final.stream.steps if turn.final.stream else ()
    if ended not in (Outcome.CLIENT_CLOSED, Outcome.CANCELLED) or outcome(partner.final) is not Outcome.COMPLETE:
        return False
    has_all_text = any(step.carries_tokens for step in steps) and not steps[-1].carries_tokens
    return ended is Outcome.CANCELLED or not has_all_text


@RUN_RULES.rule(
    "error",
    "recording",
    fix="Run the same scenarios on both sides, or label the calls with an x-tapdiff-pair header. "
    "For live traffic with no common prompts, use --canary.",
    explains=("calls-unpaired",),
)
def too_few_pairs(comparison: Comparison) -> Iterator[Hit]:
    """Over a twentieth of a side's calls could not be compared, so the run is inconclusive.

    Those are calls with no partner, calls whose request was not recorded, and answers that were abandoned on one
    side alone. `thresholds.min-paired` sets the share. Tool rounds that only one side's model asked for do not count.
    """
    forward = {pair.before: pair.after for pair in comparison.pairs}
    backward = {pair.after: pair.before for pair in comparison.pairs}
    for side, partners in zip(comparison.sides, (forward, backward), strict=True):
        unpaired = [turn for turn in _unpaired(side.traffic, comparison) if not comparison.is_extra_round(turn)]
        paired = {own.call: other.call for own, other in partners.items()}
        least_share = comparison.options.thresholds.min_paired
        evidenced = Evidenced.compared(side, paired, [turn.call for turn in unpaired], least_share)
        left = [own.call for own, other in partners.items() if _was_left_early(own, other)]
        lacking = dict.fromkeys(left, "the answer was abandoned on this side alone") | evidenced.lacking
        for hit in replace(evidenced, lacking=lacking).shortfall("compared"):
            yield replace(hit, evidence=tuple(map(_last_message, unpaired[:1])) or hit.evidence, cause="")
    if not any(pair.requests for pair in comparison.pairs):  # whatever the threshold
        yield Hit("The run is inconclusive: no two requests could be compared.", ())


@RUN_RULES.rule("error", "recording", fix="Fix the pre-existing failure, and record both sides again.")
def nothing_answered(comparison: Comparison) -> Iterator[Hit]:
    """Nearly every call failed on both sides, as with an expired key or a spent quota.

    A failure on both sides is no regression, and a test may cause one on purpose. But where over three quarters of the
    pairs have no answer, the runs show next to nothing of the change.
    """
    pairs = comparison.pairs
    calls = tuple(pair.after.call for pair in pairs if all(failed(turn.final) for turn in pair.turns))
    if len(calls) > _MOST_FAILED_SHARE * len(pairs):
        yield Hit(f"In {len(calls):,} of {counted(len(pairs), 'pair')}, neither call got an answer.", (), calls=calls)


@RUN_RULES.rule(
    "warning",
    "app",
    fix="Check whether the app is meant to make these calls. They were not compared, and --verbose says why.",
)
def calls_unpaired(comparison: Comparison) -> Iterator[Hit]:
    """Calls were made on one side only, or could not be told apart well enough to pair them.

    It is only a note for tool rounds that one side's model asked for and the other's did not.
    """
    for side, label, other in ((comparison.before, "BEFORE", "AFTER"), (comparison.after, "AFTER", "BEFORE")):
        if not (turns := list(_unpaired(side, comparison))):
            continue
        paired = {(turn.call.request, turn.parent): turn for turn in side.turns if turn in comparison.pair_of}
        for turn in turns:
            evidence = (_last_message(turn),)
            if comparison.is_extra_round(turn):
                message = f"This call follows from tool calls that the model did not make in {other}."
                yield Hit(message, evidence, f"tool round {label}", "note", "model", "Nothing, if both ways are right.")
            elif turn.call.request and (original := paired.get((turn.call.request, turn.parent))):
                message = f"This call repeats the request of #{original.call.number}, which {other} does not repeat."
                yield Hit(message, evidence, f"repeat {label}")
            else:
                yield Hit(f"No call in {other} matches this call.", evidence, label)
