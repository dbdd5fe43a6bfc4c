"""How much of the two runs could be compared."""

from collections.abc import Iterator

from tapdiff.analysis.compare.comparison import Comparison
from tapdiff.analysis.compare.rules.registry import RUN_RULES, history_path, of_item
from tapdiff.analysis.conversation.canonical import dialogue
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.evidence import in_request
from tapdiff.analysis.findings.finding import Evidence, Hit
from tapdiff.analysis.findings.formatting import counted
from tapdiff.tap.outcome import failed


def _last_message(turn: Turn) -> Evidence:
    items = dialogue(turn.new_items)
    return of_item(turn, items[-1]) if items else in_request(turn.call, history_path(turn))


def _unpaired(side: Traffic, comparison: Comparison) -> Iterator[Turn]:
    """Yield the unpaired turns, except the tool rounds that `tool-loop-stopped` reports."""
    for turn in comparison.unpaired(side):
        pair = comparison.branch_points.get(turn)
        if not (pair and comparison.tool_loop_stopped(pair)):
            yield turn


@RUN_RULES.rule(
    "error",
    "app",
    fix="Run the same scenarios on both sides, or label the calls with an x-tapdiff-pair header. "
    "For live traffic with no common prompts, use --canary.",
    explains=("calls-unpaired",),
)
def too_few_pairs(comparison: Comparison) -> Iterator[Hit]:
    """Too little was compared for a pass to mean anything.

    On each side, at least half of the calls need a partner; `thresholds.min-paired` sets the share. Tool rounds that
    only one side's model asked for do not count against it.
    """
    unpaired = [
        [turn for turn in _unpaired(side, comparison) if not comparison.is_extra_round(turn)]
        for side in (comparison.before, comparison.after)
    ]
    paired = len(comparison.pairs)
    if not paired or paired / (paired + max(map(len, unpaired))) < comparison.options.thresholds.min_paired:
        message = (
            f"{'Only ' + counted(paired, 'pair') if paired else 'No pair'} could be made of "
            f"{counted(len(comparison.before.turns), 'call')} before and {len(comparison.after.turns):,} after."
        )
        evidence = tuple(_last_message(turns[0]) for turns in unpaired if turns)
        yield Hit(message, evidence, calls=tuple(turn.call for turns in unpaired for turn in turns))
    elif not any(pair.requests for pair in comparison.pairs):
        yield Hit("No pair has both of its requests recorded.", ())


@RUN_RULES.rule("error", "recording", fix="Fix the pre-existing failure, and record both sides again.")
def nothing_answered(comparison: Comparison) -> Iterator[Hit]:
    """Every call failed on both sides, as with an expired key.

    A failure on both sides is no regression, but with no answer at all the runs show nothing of the change.
    """
    if comparison.pairs and all(failed(turn.final) for turn in (*comparison.before.turns, *comparison.after.turns)):
        calls = tuple(pair.after.call for pair in comparison.pairs)
        yield Hit("No call got an answer on either side.", (), calls=calls)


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
                message = f"This call returns the results of tool calls that the model did not make in {other}."
                yield Hit(message, evidence, f"tool round {label}", "note", "model", "Nothing, if both ways are right.")
            elif turn.call.request and (original := paired.get((turn.call.request, turn.parent))):
                message = f"This call repeats the request of #{original.call.number}, which {other} does not repeat."
                yield Hit(message, evidence, f"repeat {label}")
            else:
                yield Hit(f"No call in {other} matches this call.", evidence, label)
