"""Telling what the server lost from what the model failed to use."""

from collections.abc import Callable
from dataclasses import replace

from tapdiff.probe.prompts import CodeWord
from tapdiff.probe.session import Reply, Session, rise_between
from tapdiff.probe.verdict import Verdict, said

_FRAMING_TOKENS = 8  # what a second content part or an empty placeholder may cost


def arrived(session: Session, reply: Reply, without: Reply, slack: int = _FRAMING_TOKENS) -> bool | None:
    """Whether the input tokens show that what `reply` sent beyond `without` reached the model."""
    rise = rise_between(without, reply)
    goes_uncounted = (
        session.control is not None and session.control.state == "works" and session.control.arrived is False
    )
    if rise is None or session.briefing_tokens is None or goes_uncounted:
        return None
    return abs(rise) > slack


def missed(session: Session, reply: Reply, without: Reply, miss: str, slack: int = _FRAMING_TOKENS) -> Verdict:
    """The verdict where the model did not do as asked. `miss` says how, as in "called no tool"."""
    reached = arrived(session, reply, without, slack)
    if reached is False:
        proof = (
            f"The model {miss}, and it never saw what was sent: the input was {reply.input_tokens} tokens with it, "
            f"and {without.input_tokens} without."
        )
        evidence = (session.tokens_of(without), session.tokens_of(reply), said(reply.call))
        return Verdict("silently ignored", "input tokens did not rise", proof, evidence, arrived=False)
    if reply.cut_off and not reply.text:
        return replace(out_of_tokens(), arrived=reached)
    return Verdict("inconclusive", f"{'it arrived, but ' if reached else ''}the model {miss}", arrived=reached)


def out_of_tokens() -> Verdict:
    return Verdict("inconclusive", "the answer needs a higher --max-tokens")


def recall(
    session: Session,
    word: CodeWord,
    ask: Callable[[], Reply],
    without: Reply | None = None,
    slack: int = _FRAMING_TOKENS,
) -> Verdict:
    """Whether the model gets a code word from where `ask` puts it. It may ask twice."""
    without = without or session.bare
    reply = ask()
    if word.is_in(reply.text):
        return Verdict("works", arrived=arrived(session, reply, without, slack))
    if word.is_partly_in(reply.text):
        return Verdict("inconclusive", "the model gave half of the code word", arrived=True)
    verdict = missed(session, reply, without, "did not give the code word", slack)
    if verdict.arrived is not None or not (_is_able(session) and _denies(reply)):
        return verdict
    again = ask()
    if word.is_in(again.text):
        return Verdict("works")
    if not _denies(again):
        return verdict
    proof = "The model gave the code word on Chat, but here it said twice that it had none. No token count confirms it."
    return Verdict("silently ignored", "works on Chat", proof, (said(reply.call), said(again.call)), "warning")


def _is_able(session: Session) -> bool:
    """The model passed this probe on Chat, and on this protocol it repeats a code word that is put before it."""
    passed_on_chat = session.control is not None and session.control.state == "works"
    return passed_on_chat and session.word("briefed").is_in(session.briefed.text)


def _denies(reply: Reply) -> bool:
    return reply.text.strip(" \n.*\"'`").upper() == "NONE"
