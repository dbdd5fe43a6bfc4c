"""Does a conversation carry on, and is nothing kept that should not be?"""

from dataclasses import replace

from tapdiff.analysis.findings.evidence import in_response, of_answer_text
from tapdiff.analysis.findings.message import Message, Name
from tapdiff.probe.capabilities.base import OUT_OF_TOKENS, capability, recall, sent
from tapdiff.probe.prompts import QUESTION
from tapdiff.probe.request_builders import user
from tapdiff.probe.session import ProbeResponse, ProbeResult, ProbeSession, UnansweredError, inconclusive, is_refusal
from tapdiff.tap.model import Call


@capability(
    "previous_response_id",
    responses_only=True,
    requests=2,
    fix="Turn on the server's response storage, or send the whole history in input on every call.",
    covers=("history-ignored", "setting-not-applied:previous_response_id"),
)
def chaining(session: ProbeSession) -> ProbeResult:
    first = session.require(session.stored).call
    if not first.response.id:
        proof = Message("The response has no id to use as previous_response_id.")
        return ProbeResult("faulty", Message("no id"), proof, (in_response(first, "id"),))
    try:
        return recall(
            session, session.word("stored"), lambda: session.ask(user(QUESTION), previous_response_id=first.response.id)
        )
    except UnansweredError as stop:
        # Under zero data retention a server echoes store: false, and then rightly refuses the chain.
        is_announced = first.response.stored is False and stop.result.support == "rejected"
        return replace(stop.result, severity="warning") if is_announced else stop.result


@capability(
    "a replayed history",
    requests=2,
    fix="Have the server accept its own output as input, and pass every item of it to the model.",
    covers=("history-ignored", "input-not-counted:text"),
)
def stateless_replay(session: ProbeSession) -> ProbeResult:
    first = session.briefed
    if not first.text:
        return OUT_OF_TOKENS if first.hit_limit else inconclusive("the model wrote nothing to replay")
    history = [session.briefing_for("briefed"), *session.as_history(first), user(QUESTION)]
    return recall(session, session.word("briefed"), lambda: session.ask(*history))


@capability(
    "store: false",
    responses_only=True,
    requests=5,
    fix="Have the server honour store: false. Until then, assume that it keeps every prompt and answer.",
    covers=("setting-not-applied:store",),
)
def store_false(session: ProbeSession) -> ProbeResult:
    """Try to reach an unstored response. A refusal proves something only where a stored one can be reached."""
    unstored = session.briefed.call
    if not unstored.response.id:
        return inconclusive("the response has no id")
    read, chained = _read_and_chain(session, unstored)
    remembered = session.word("briefed").is_in(chained.text) or (chained.tokens_beyond(session.briefed) or 0) > 0
    if _is_copy(read, unstored) or remembered:
        call = read.call if _is_copy(read, unstored) else chained.call
        how = Message("read back" if call is read.call else "continued")
        proof = Message("A response that was made with store: false could still be {}.", how)
        return ProbeResult(
            "silently ignored", Message("it can be {}", how), proof, (sent(unstored, "store"), of_answer_text(call))
        )
    if unstored.response.stored:
        echo = in_response(unstored, "store", Name("true"))
        proof = Message("The response itself says that it was stored.")
        return ProbeResult("silently ignored", Message("echoed as true"), proof, (sent(unstored, "store"), echo))
    stored = session.excuse(session.stored).call
    if stored.answered and stored.response.id and (is_refusal(read.call) or is_refusal(chained.call)):
        stored_read, stored_chained = _read_and_chain(session, stored)
        if (is_refusal(read.call) and _is_copy(stored_read, stored)) or (
            is_refusal(chained.call) and stored_chained.call.answered
        ):
            return ProbeResult("works")
    return inconclusive("a stored response cannot be reached either")


def _read_and_chain(session: ProbeSession, call: Call) -> tuple[ProbeResponse, ProbeResponse]:
    read = session.send_to_stored("GET", call.response.id or "")
    return read, session.excuse(session.attempt(user(QUESTION), previous_response_id=call.response.id))


def _is_copy(read: ProbeResponse, original: Call) -> bool:
    return read.call.answered and bool(read.call.response.items) and read.text == original.response.output_text
