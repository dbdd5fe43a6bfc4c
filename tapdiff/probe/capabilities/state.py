"""Does a conversation carry on, and is nothing kept that should not be?"""

from dataclasses import replace

from tapdiff.analysis.findings.finding import ABSENT, Evidence
from tapdiff.probe.capability import capability
from tapdiff.probe.controls import out_of_tokens, recall
from tapdiff.probe.dialects import user
from tapdiff.probe.prompts import PUZZLE, QUESTION, THANKS
from tapdiff.probe.session import Reply, Session, UnansweredError, is_refusal, rise_between
from tapdiff.probe.verdict import Verdict, said, sent
from tapdiff.tap.model import Call
from tapdiff.tap.protocols import wire

_REASONING: wire.Object = {"reasoning": {"effort": "low"}, "include": ["reasoning.encrypted_content"]}


@capability(
    responses="previous_response_id",
    requests=2,
    fix="Turn on the server's response storage, or send the whole history in input on every call.",
    covers=("history-ignored", "setting-not-applied:previous_response_id"),
)
def chaining(session: Session) -> Verdict:
    first = session.require(session.stored).call
    if not first.response.id:
        return Verdict("faulty", "no id", "The response has no id to chain to.", (Evidence(first, "response", "id"),))
    try:
        return recall(session, session.word("stored"), lambda: _follow_up(session, first))
    except UnansweredError as stop:
        # A server that said that it would keep nothing, as under zero data retention, has kept its word.
        return replace(stop.verdict, severity="warning") if echoed_store(first) is False else stop.verdict


def _follow_up(session: Session, call: Call) -> Reply:
    return session.ask(user(QUESTION), previous_response_id=call.response.id)


@capability(
    chat="a replayed history",
    responses="a replayed history",
    requests=2,
    fix="Have the server take its own output back as input, and pass every item of it on.",
    covers=("history-ignored", "input-not-counted:text"),
)
def stateless_replay(session: Session) -> Verdict:
    if not session.briefed.text:
        return (
            out_of_tokens() if session.briefed.cut_off else Verdict("inconclusive", "the model wrote nothing to replay")
        )
    history = [session.briefing_for("briefed"), *session.replayed(session.briefed), user(QUESTION)]
    return recall(session, session.word("briefed"), lambda: session.ask(*history))


@capability(
    responses="store: false",
    requests=5,
    fix="Have the server honour store: false. Until then, assume that it keeps every prompt and answer.",
    covers=("setting-not-applied:store",),
)
def store_false(session: Session) -> Verdict:
    """A response that cannot be reached proves something only where a stored one can."""
    unstored = session.briefed.call
    if not unstored.response.id:
        return Verdict("inconclusive", "the response has no id")
    read, chained = _reach(session, unstored)
    remembered = session.word("briefed").is_in(chained.text) or (rise_between(session.briefed, chained) or 0) > 0
    if _is_copy(read, unstored) or remembered:
        how, call = ("read back", read.call) if _is_copy(read, unstored) else ("chained to", chained.call)
        proof = f"A response that was made with store: false could still be {how}."
        return Verdict("silently ignored", f"it can be {how}", proof, (sent(unstored, "store"), said(call)))
    if echoed_store(unstored):
        echo = Evidence(unstored, "response", "store", "true", public=True)
        proof = "The response itself says that it was stored."
        return Verdict("silently ignored", "echoed as true", proof, (sent(unstored, "store"), echo))
    stored = session.excuse(session.stored).call
    if stored.answered and stored.response.id and (is_refusal(read.call) or is_refusal(chained.call)):
        stored_read, stored_chained = _reach(session, stored)
        if (is_refusal(read.call) and _is_copy(stored_read, stored)) or (
            is_refusal(chained.call) and stored_chained.call.answered
        ):
            return Verdict("works")
    return Verdict("inconclusive", "a stored response cannot be reached either")


def _reach(session: Session, call: Call) -> tuple[Reply, Reply]:
    read = session.at_response("GET", call.response.id or "")
    return read, session.excuse(session.attempt(user(QUESTION), previous_response_id=call.response.id))


def _is_copy(read: Reply, original: Call) -> bool:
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
def encrypted_reasoning(session: Session) -> Verdict:
    first = session.attempt(user(PUZZLE), **_REASONING)
    if is_refusal(first.call) and not any(map(_reasoned, session.calls)):
        session.excuse(first)
        return Verdict("inconclusive", f"refused with {first.call.status}, as for a model that does not reason")
    session.require(first)
    if first.cut_off:
        return out_of_tokens()
    if not _reasoned(first.call):
        return Verdict("inconclusive", "the model did not reason")
    items = [item for item in first.call.response.items if item.kind == "reasoning"]
    if not any(item.encrypted for item in items):
        lacking = Evidence(first.call, "response", f"{items[0].path}.encrypted_content" if items else "output", ABSENT)
        proof = "The model reasoned, but no encrypted_content came back, although include asked for it."
        return Verdict("silently ignored", "no encrypted_content", proof, (lacking,))
    try:
        session.ask(user(PUZZLE), *session.replayed(first), user(THANKS), **_REASONING)
    except UnansweredError as stop:
        proof = f"{stop.verdict.proof} The reasoning that it refused was its own."
        return replace(stop.verdict, proof=proof, severity="error")
    return Verdict("works")


def _reasoned(call: Call) -> bool:
    usage = call.response.usage
    return bool(usage and usage.reasoning) or any(item.kind == "reasoning" for item in call.response.items)
