"""Can the app set how much the model reasons, and carry its reasoning to the next call?"""

from dataclasses import replace
from typing import Any

from tapdiff.analysis.findings.evidence import in_response, of_usage
from tapdiff.analysis.findings.formatting import sentences
from tapdiff.analysis.findings.message import Message
from tapdiff.probe.capabilities.base import OUT_OF_TOKENS, capability, sent
from tapdiff.probe.prompts import PUZZLE, THANKS
from tapdiff.probe.request_builders import user
from tapdiff.probe.session import (
    CRASHED,
    ProbeResponse,
    ProbeResult,
    ProbeSession,
    UnansweredError,
    inconclusive,
    is_refusal,
)
from tapdiff.tap.protocols import wire

_ENCRYPTED: wire.Object = {"reasoning": {"effort": "low"}, "include": ["reasoning.encrypted_content"]}


@capability(
    "reasoning.effort",
    chat="reasoning_effort",
    requests=2,
    optional=True,
    fix="Have the server pass the reasoning effort on, or refuse it. Until then, the model's default applies.",
    covers=("reasoning-not-turned-off", "setting-not-applied:reasoning_effort"),
)
def reasoning_effort(session: ProbeSession) -> ProbeResult:
    """Turn reasoning on and then off. How much a model reasons varies too much to tell other efforts apart."""
    on = _ask_to_reason(session, **session.builder.reasoning_effort("high")).call
    if not on.response.reasoned:
        usage = on.response.usage
        if not (session.works_on_chat and usage and usage.reasoning == 0):
            return inconclusive("the model did not reason")
        proof = Message("The model reasoned at this effort on Chat, but here it reports no reasoning.")
        evidence = (sent(on, "reasoning_effort"), of_usage(on, "reasoning"))
        return ProbeResult("silently ignored", Message("no reasoning at effort high"), proof, evidence, "warning")
    attempt = session.attempt(user(PUZZLE), **session.builder.reasoning_effort("none"))
    if attempt.is_bad_request:  # many models cannot turn it off, and the refusal shows that it was read
        session.excuse(attempt)
        return ProbeResult("works", Message("effort none is refused"))
    off = session.require(attempt).call
    if not off.response.reasoned:
        return ProbeResult("works")
    evidence = (sent(off, "reasoning_effort"), of_usage(off, "reasoning"))
    proof = Message("The model reasoned, although the effort was none.")
    return ProbeResult("silently ignored", Message("it reasons at effort none"), proof, evidence)


@capability(
    "encrypted reasoning",
    responses_only=True,
    requests=2,
    optional=True,
    fix="Have the server return encrypted_content and accept it as input, or chain stored responses.",
    covers=("encrypted-reasoning-missing",),
)
def encrypted_reasoning(session: ProbeSession) -> ProbeResult:
    first = _ask_to_reason(session, **_ENCRYPTED)
    if first.hit_limit:
        return OUT_OF_TOKENS
    if not first.call.response.reasoned:
        return inconclusive("the model did not reason")
    items = first.call.response.items_of("reasoning")
    if not any(item.encrypted for item in items):
        lacking = in_response(first.call, f"{items[0].path}.encrypted_content" if items else "output")
        proof = Message("The model reasoned, but no encrypted_content came back, although include asked for it.")
        return ProbeResult("silently ignored", Message("no encrypted_content"), proof, (lacking,))
    try:
        session.ask(user(PUZZLE), *session.as_history(first), user(THANKS), **_ENCRYPTED)
    except UnansweredError as stop:
        proof = sentences(
            stop.result.proof, Message("The request sent back reasoning that the server itself had returned.")
        )
        return replace(stop.result, proof=proof, severity="error")
    return ProbeResult("works")


def _ask_to_reason(session: ProbeSession, **fields: Any) -> ProbeResponse:
    """Send the puzzle. A refusal is no fault unless the model is known to reason."""
    response = session.attempt(user(PUZZLE), **fields)
    has_reasoned = any(call.response.reasoned for call in session.calls)
    if is_refusal(response.call) and response.call.status != CRASHED and not has_reasoned:
        status = session.excuse(response).call.status
        raise UnansweredError(inconclusive("refused with {}, so the model may not reason", status))
    return session.require(response)
