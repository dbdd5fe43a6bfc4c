"""Does a conversation carry on, and is nothing kept that should not be?"""

from dataclasses import replace

from analysis.findings import ABSENT, Evidence
from analysis.probe.capability import capability
from analysis.probe.controls import out_of_tokens, recall
from analysis.probe.dialects import user
from analysis.probe.lane import Lane, Reply, UnansweredError, is_refusal, rise_between
from analysis.probe.script import PUZZLE, QUESTION, THANKS
from analysis.probe.verdict import Verdict, said, sent
from tap.model import Call
from tap.protocols import wire

_REASONING: wire.Object = {"reasoning": {"effort": "low"}, "include": ["reasoning.encrypted_content"]}


@capability(
    responses="previous_response_id",
    requests=2,
    fix="Turn on the server's response storage, or send the whole history in input on every call.",
    covers=("history-ignored", "setting-not-applied:previous_response_id"),
)
def chaining(lane: Lane) -> Verdict:
    first = lane.require(lane.stored).call
    if not first.answer.id:
        return Verdict("faulty", "no id", "The response has no id to chain to.", (Evidence(first, "response", "id"),))
    try:
        return recall(lane, lane.word("stored"), lambda: _follow_up(lane, first))
    except UnansweredError as stop:
        # A server that said that it would keep nothing, as under zero data retention, has kept its word.
        return replace(stop.verdict, severity="warning") if echoed_store(first) is False else stop.verdict


def _follow_up(lane: Lane, call: Call) -> Reply:
    return lane.ask(user(QUESTION), previous_response_id=call.answer.id)


@capability(
    chat="a replayed history",
    responses="a replayed history",
    requests=2,
    fix="Have the server take its own output back as input, and pass every item of it on.",
    covers=("history-ignored", "input-not-counted:text"),
)
def stateless_replay(lane: Lane) -> Verdict:
    if not lane.briefed.text:
        return out_of_tokens() if lane.briefed.cut_off else Verdict("inconclusive", "the model wrote nothing to replay")
    history = [lane.briefing_for("briefed"), *lane.replayed(lane.briefed), user(QUESTION)]
    return recall(lane, lane.word("briefed"), lambda: lane.ask(*history))


@capability(
    responses="store: false",
    requests=5,
    fix="Have the server honour store: false. Until then, assume that it keeps every prompt and answer.",
    covers=("setting-not-applied:store",),
)
def store_false(lane: Lane) -> Verdict:
    """A response that cannot be reached proves something only where a stored one can."""
    unstored = lane.briefed.call
    if not unstored.answer.id:
        return Verdict("inconclusive", "the response has no id")
    read, chained = _reach(lane, unstored)
    remembered = lane.word("briefed").is_in(chained.text) or (rise_between(lane.briefed, chained) or 0) > 0
    if _is_copy(read, unstored) or remembered:
        how, call = ("read back", read.call) if _is_copy(read, unstored) else ("chained to", chained.call)
        proof = f"A response that was made with store: false could still be {how}."
        return Verdict("silently ignored", f"it can be {how}", proof, (sent(unstored, "store"), said(call)))
    if echoed_store(unstored):
        echo = Evidence(unstored, "response", "store", "true", public=True)
        proof = "The response itself says that it was stored."
        return Verdict("silently ignored", "echoed as true", proof, (sent(unstored, "store"), echo))
    stored = lane.excuse(lane.stored).call
    if stored.answered and stored.answer.id and (is_refusal(read.call) or is_refusal(chained.call)):
        stored_read, stored_chained = _reach(lane, stored)
        if (is_refusal(read.call) and _is_copy(stored_read, stored)) or (
            is_refusal(chained.call) and stored_chained.call.answered
        ):
            return Verdict("works")
    return Verdict("inconclusive", "a stored response cannot be reached either")


def _reach(lane: Lane, call: Call) -> tuple[Reply, Reply]:
    read = lane.at_response("GET", call.answer.id or "")
    return read, lane.excuse(lane.attempt(user(QUESTION), previous_response_id=call.answer.id))


def _is_copy(read: Reply, original: Call) -> bool:
    return read.call.answered and bool(read.call.answer.items) and read.text == original.answer.output_text


def echoed_store(call: Call) -> bool | None:
    stored = call.answer.echo.value("store") if call.answer.echo else None
    return stored if isinstance(stored, bool) else None


@capability(
    responses="encrypted reasoning",
    requests=2,
    optional=True,
    fix="With a reasoning model, have the server return encrypted_content and take it back, or chain stored responses.",
    covers=("encrypted-reasoning-missing",),
)
def encrypted_reasoning(lane: Lane) -> Verdict:
    first = lane.attempt(user(PUZZLE), **_REASONING)
    if is_refusal(first.call) and not any(map(_reasoned, lane.calls)):
        lane.excuse(first)
        return Verdict("inconclusive", f"refused with {first.call.status}, as for a model that does not reason")
    lane.require(first)
    if first.cut_off:
        return out_of_tokens()
    if not _reasoned(first.call):
        return Verdict("inconclusive", "the model did not reason")
    items = [item for item in first.call.answer.items if item.kind == "reasoning"]
    if not any(item.encrypted for item in items):
        lacking = Evidence(first.call, "response", f"{items[0].path}.encrypted_content" if items else "output", ABSENT)
        proof = "The model reasoned, but no encrypted_content came back, although include asked for it."
        return Verdict("silently ignored", "no encrypted_content", proof, (lacking,))
    try:
        lane.ask(user(PUZZLE), *lane.replayed(first), user(THANKS), **_REASONING)
    except UnansweredError as stop:
        proof = f"{stop.verdict.proof} The reasoning that it refused was its own."
        return replace(stop.verdict, proof=proof, severity="error")
    return Verdict("works")


def _reasoned(call: Call) -> bool:
    usage = call.answer.usage
    return bool(usage and usage.reasoning) or any(item.kind == "reasoning" for item in call.answer.items)
