"""How much of the two runs could be compared."""

from collections.abc import Iterator

from tapdiff.analysis.compare.comparison import Comparison
from tapdiff.analysis.compare.rules.registry import RUN_RULES, history_path, sent
from tapdiff.analysis.compare.turns import text_of
from tapdiff.analysis.conversation.canonical import dialogue
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.finding import Evidence, Hit
from tapdiff.analysis.findings.formatting import counted, quoted
from tapdiff.analysis.metrics.measures import failed


def _question(turn: Turn) -> Evidence:
    last = dialogue(turn.new_items)[-1:]
    return sent(turn, history_path(turn, *last), quoted(text_of(last))) if last else sent(turn, history_path(turn))


def _unexplained(side: Traffic, comparison: Comparison) -> list[Turn]:
    """The unpaired turns, less the tool rounds that `tool-loop-stopped` accounts for."""
    return [
        turn
        for turn in comparison.unpaired(side)
        if not ((pair := comparison.branch_points.get(turn)) and comparison.tool_loop_stopped(pair))
    ]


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
    sides = (comparison.before, comparison.after)
    alone = [[turn for turn in _unexplained(side, comparison) if not comparison.is_extra_round(turn)] for side in sides]
    paired = len(comparison.pairs)
    if not paired or paired / (paired + max(map(len, alone))) < comparison.options.thresholds.min_paired:
        message = (
            f"{'Only ' + counted(paired, 'pair') if paired else 'No pair'} could be made of "
            f"{counted(len(comparison.before.turns), 'call')} before and {len(comparison.after.turns):,} after."
        )
        evidence = tuple(_question(turns[0]) for turns in alone if turns)
        yield Hit(message, evidence, calls=tuple(turn.call for turns in alone for turn in turns))
    elif not any(pair.requests for pair in comparison.pairs):
        yield Hit("No pair has both of its requests recorded.", ())


@RUN_RULES.rule(
    "error", "recording", fix="Mend the failure that is shown as already there, and record both sides again."
)
def nothing_answered(comparison: Comparison) -> Iterator[Hit]:
    """Every call failed on both sides, as with an expired key.

    A failure on both sides is no regression, but with no answer at all the runs show nothing of the change.
    """
    if comparison.pairs and all(
        failed(turn.final) for side in (comparison.before, comparison.after) for turn in side.turns
    ):
        yield Hit(
            "No call got an answer on either side.", (), calls=tuple(pair.after.call for pair in comparison.pairs)
        )


@RUN_RULES.rule("warning", "app", fix="Check whether the app is meant to make them. They were not compared.")
def calls_unpaired(comparison: Comparison) -> Iterator[Hit]:
    """Calls were made on one side only, or could not be told apart well enough to pair them.

    It is only a note for tool rounds that one side's model asked for and the other's did not.
    """
    for side, label, other in ((comparison.before, "before", "after"), (comparison.after, "after", "before")):
        asked = {(turn.call.request, turn.parent): turn for turn in side.turns if turn in comparison.pair_of}
        for turn in _unexplained(side, comparison):
            if comparison.is_extra_round(turn):
                message = f"This tool round {label} answers calls that the model did not make {other}."
                yield Hit(
                    message, (_question(turn),), f"detour {label}", "note", "model", "Nothing, if both ways are right."
                )
            elif turn.call.request and (same := asked.get((turn.call.request, turn.parent))):
                message = (
                    f"This call {label} repeats the request of #{same.call.number}, which was not repeated {other}."
                )
                yield Hit(message, (_question(turn),), f"repeat {label}")
            else:
                yield Hit(f"This call {label} has no partner {other}.", (_question(turn),), label)
