"""Does a conversation carry on, and is nothing kept that should not be?"""

from dataclasses import replace

from tapdiff.analysis.findings.evidence import in_response, of_answer_text
from tapdiff.probe.capabilities.base import OUT_OF_TOKENS, capability, recall, sent
from tapdiff.probe.prompts import PUZZLE, QUESTION, THANKS
from tapdiff.probe.request_builders import user
from tapdiff.probe.session import (
    ProbeResponse,
    ProbeResult,
    ProbeSession,
    UnansweredError,
    is_refusal,
)
from tapdiff.tap.model import Call
from tapdiff.tap.protocols import wire

_REASONING: wire.Object = {"reasoning": {"effort": "low"}, "include": ["reasoning.encrypted_content"]}


@capability(
    responses="previous_response_id",
    requests=2,
    fix="Turn on the server's response storage, or send the whole history in input on every call.",
    covers=("history-ignored", "setting-not-applied:previous_response_id"),
)
def chaining(session: ProbeSession) -> ProbeResult:
    first = session.require(session.stored).call
    if not first.response.id:
        return ProbeResult("faulty", "no id", "The response has no id to chain to.", (in_response(first, "id"),))
    try:
        return recall(
            session, session.word("stored"), lambda: session.ask(user(QUESTION), previous_response_id=first.response.id)
        )
    except UnansweredError as stop:
        # Under zero data retention a server echoes store: false, and then rightly refuses the chain.
        return replace(stop.result, severity="warning") if echoed_store(first) is False else stop.result


@capability(
    chat="a replayed history",
    responses="a replayed history",
    requests=2,
    fix="Have the server take its own output back as input, and pass every item of it on.",
    covers=("history-ignored", "input-not-counted:text"),
)
def stateless_replay(session: ProbeSession) -> ProbeResult:
    if not session.briefed.text:
        return (
            OUT_OF_TOKENS
            if session.briefed.hit_limit
            else ProbeResult("inconclusive", "the model wrote nothing to replay")
        )
    history = [session.briefing_for("briefed"), *session.as_history(session.briefed), user(QUESTION)]
    return recall(session, session.word("briefed"), lambda: session.ask(*history))


@capability(
    responses="store: false",
    requests=5,
    fix="Have the server honour store: false. Until then, assume that it keeps every prompt and answer.",
    covers=("setting-not-applied:store",),
)
def store_false(session: ProbeSession) -> ProbeResult:
    """Try to reach an unstored response. A refusal proves something only where a stored one can be reached."""
    unstored = session.briefed.call
    if not unstored.response.id:
        return ProbeResult("inconclusive", "the response has no id")
    read, chained = _read_and_chain(session, unstored)
    remembered = session.word("briefed").is_in(chained.text) or (chained.tokens_beyond(session.briefed) or 0) > 0
    if _is_copy(read, unstored) or remembered:
        how, call = ("read back", read.call) if _is_copy(read, unstored) else ("chained to", chained.call)
        proof = f"A response that was made with store: false could still be {how}."
        return ProbeResult(
            "silently ignored", f"it can be {how}", proof, (sent(unstored, "store"), of_answer_text(call))
        )
    if echoed_store(unstored):
        echo = in_response(unstored, "store", "true")
        proof = "The response itself says that it was stored."
        return ProbeResult("silently ignored", "echoed as true", proof, (sent(unstored, "store"), echo))
    stored = session.excuse(session.stored).call
    if stored.answered and stored.response.id and (is_refusal(read.call) or is_refusal(chained.call)):
        stored_read, stored_chained = _read_and_chain(session, stored)
        if (is_refusal(read.call) and _is_copy(stored_read, stored)) or (
            is_refusal(chained.call) and stored_chained.call.answered
        ):
            return ProbeResult("works")
    return ProbeResult("inconclusive", "a stored response cannot be reached either")


def _read_and_chain(session: ProbeSession, call: Call) -> tuple[ProbeResponse, ProbeResponse]:
    read = session.send_to_stored("GET", call.response.id or "")
    return read, session.excuse(session.attempt(user(QUESTION), previous_response_id=call.response.id))


def _is_copy(read: ProbeResponse, original: Call) -> bool:
    return read.call.answered and bool(read.call.response.items) and read.text == original.response.output_text


def echoed_store(call: Call) -> bool | None:
    stored = call.response.echo.value("store") if call.response.echo else None
    return stored if isinstance(stored, bool) else None


@capability(
    responses="encrypted reasoning",
    requests=2,
    optional=True,
    fix="With a reasoning model, have the server return encrypted_content and take it back, or chain stored responses.",
    covers=("encrypted-reasoning-missing",),
)
def encrypted_reasoning(session: ProbeSession) -> ProbeResult:
    first = session.attempt(user(PUZZLE), **_REASONING)
    if is_refusal(first.call) and not any(map(_reasoned, session.calls)):
        session.excuse(first)
        return ProbeResult("inconclusive", f"refused with {first.call.status}, as for a model that does not reason")
    session.require(first)
    if first.hit_limit:
        return OUT_OF_TOKENS
    if not _reasoned(first.call):
        return ProbeResult("inconclusive", "the model did not reason")
    items = [item for item in first.call.response.items if item.kind == "reasoning"]
    if not any(item.encrypted for item in items):
        lacking = in_response(first.call, f"{items[0].path}.encrypted_content" if items else "output")
        proof = "The model reasoned, but no encrypted_content came back, although include asked for it."
        return ProbeResult("silently ignored", "no encrypted_content", proof, (lacking,))
    try:
        session.ask(user(PUZZLE), *session.as_history(first), user(THANKS), **_REASONING)
    except UnansweredError as stop:
        proof = f"{stop.result.proof} The reasoning that it refused was its own."
        return replace(stop.result, proof=proof, severity="error")
    return ProbeResult("works")


def _reasoned(call: Call) -> bool:
    usage = call.response.usage
    return bool(usage and usage.reasoning) or any(item.kind == "reasoning" for item in call.response.items)
