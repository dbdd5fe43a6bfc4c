"""The system prompt that the model saw, on every turn."""

from collections.abc import Iterator

from tapdiff.analysis.compare.comparison import Comparison, TurnPair
from tapdiff.analysis.compare.rules.registry import PAIR_RULES, history_path, protocol, sent
from tapdiff.analysis.compare.text_similarity import distance, without_spaces
from tapdiff.analysis.compare.turns import text_of
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.finding import Hit
from tapdiff.analysis.findings.formatting import quoted, quoted_difference

_FOLLOWS = ("answer-changed-kind", "input-tokens-jumped")


def _only_instructions(traffic: Traffic) -> bool:
    """Whether the app gives its system prompts as `instructions`, and never where a chain would keep them."""
    return {item.path for turn in traffic.turns for item in turn.system} == {"instructions"}


def _known(turn: Turn, side: Traffic, comparison: Comparison) -> bool:
    """A stored past that is not in the capture may hold system messages, unless the app is seen to send them."""
    if turn.past_known or turn.system or comparison.pairing.first_turn(turn).system:
        return True
    return turn.link == "previous_response_id" and not turn.call.value("prompt") and side.derived(_only_instructions)


def _comparable(pair: TurnPair, comparison: Comparison) -> bool:
    return (
        pair.requests is not None and not comparison.ignores("instructions", "system") and comparison.same_agent(pair)
    )


def _usual_path(turn: Turn) -> str:
    return "instructions" if protocol(turn) == "responses" else "messages[0]"


def _folded(text: str, turn: Turn, comparison: Comparison) -> bool:
    """Whether a system prompt stands inside another message."""
    items = (*(comparison.pairing.first_turn(turn).sent if turn.chained else ()), *turn.sent)
    return without_spaces(text) in without_spaces(text_of(item for item in items if item.role == "user"))


@PAIR_RULES.rule(
    "error", "app", fix="Send the system prompt on every call.", explains=(*_FOLLOWS, "instructions-stopped")
)
def system_prompt_lost(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The model saw a system prompt before, and sees none after.

    The usual cause is a chain: `previous_response_id` carries the history over, but `instructions` lasts for one
    request. System messages inside `input` are carried over, and count. Where the chain began outside the capture and
    may hold some, it is a warning if the call itself used to send `instructions`.
    """
    before, after = pair.turns
    if (
        not before.system
        or text_of(after.system)
        or not (text := text_of(before.system))
        or not _comparable(pair, comparison)
    ):
        return
    if _folded(text, after, comparison):
        return
    evidence = (sent(before, history_path(before, before.system[0]), quoted(text)), sent(after, _usual_path(after)))
    if not _known(after, comparison.after, comparison):
        if before.chained and before.system[0].path == "instructions" and not after.call.value("prompt"):
            message = "Before, this chained call sent instructions. After, it sends none, and its past is not recorded."
            yield Hit(message, evidence, "unseen", "warning", fix="Pass instructions on every call.")
    elif after.chained:
        yield Hit(
            f"Before, the system prompt was sent on this turn. This call continues with {after.link} and sends no "
            "instructions, which Responses does not carry over.",
            evidence,
            "chained",
            fix="Pass instructions on every call.",
        )
    else:
        place = "instructions or system message" if protocol(after) == "responses" else "system message"
        yield Hit(f"Before, the call had a system prompt. After, it has no {place}.", evidence)


@PAIR_RULES.rule(
    "warning",
    "app",
    fix="Send the same text. If a part changes on every run, add its pattern to `volatile`.",
    explains=("system-prompt-repeated",),
)
def system_prompt_changed(pair: TurnPair, comparison: Comparison) -> Iterator[Hit]:
    """The system prompt is another text, is new, is there twice, or has moved into a user's message.

    A move between `instructions`, a system message and a developer message is no change, and neither are timestamps
    and ids. It is an error when one of several system messages is gone.
    """
    before, after = pair.turns
    one, another = text_of(before.system), text_of(after.system)
    if comparison.texts.same(before, one, after, another) or not _comparable(pair, comparison):
        return
    if not (_known(before, comparison.before, comparison) and _known(after, comparison.after, comparison)):
        return
    if not another and not _folded(one, after, comparison):
        return
    paths = [history_path(turn, turn.system[0]) if turn.system else _usual_path(turn) for turn in pair.turns]
    shown = quoted_difference(one, another)
    evidence = tuple(
        sent(turn, path, text) if turn.system else sent(turn, path)
        for turn, path, text in zip(pair.turns, paths, shown, strict=True)
    )
    masked = [without_spaces(comparison.texts.mask(text)) for text in (one, another)]
    size = distance(one, another)
    gone = [item for item in before.system if without_spaces(comparison.texts.mask(text_of([item]))) not in masked[1]]
    if not another:
        yield Hit("The system prompt has moved into a user's message, where it has less weight.", evidence, "folded")
    elif not one:
        yield Hit(f"There is a system prompt in {paths[1]}, where there was none.", evidence, "added", size=size)
    elif masked[1].count(masked[0]) > 1:
        message = f"The model sees the system prompt {masked[1].count(masked[0])} times, where it saw it once."
        fix = (
            "Send it as instructions, or in input on the first turn alone: a chain keeps the system messages in input."
        )
        yield Hit(message, evidence, "repeated", fix=fix)
    elif gone and len(after.system) < len(before.system) and masked[1] in masked[0]:
        lost = sent(before, history_path(before, gone[0]), quoted(text_of(gone[:1])))
        message = f"Of {len(before.system)} system and developer messages, {len(gone)} did not reach {paths[1]}."
        yield Hit(message, (lost, evidence[1]), "partly lost", "error", fix="Send every one of them.")
    elif after.kept_system and len(after.system) > len(before.system) and masked[1].endswith(masked[0]):
        message = f"The system prompt has been replaced, but {after.link} still gives the model the earlier one too."
        fix = "Send a system prompt that changes as instructions: a chain keeps the system messages in input."
        yield Hit(message, evidence, "kept", fix=fix, size=size)
    elif masked[1] in masked[0]:
        message = f"The system prompt in {paths[1]} is only a part of the one that {paths[0]} had."
        yield Hit(message, evidence, "shortened", size=size)
    else:
        yield Hit(f"The system prompt in {paths[1]} is not the text that {paths[0]} had.", evidence, size=size)
