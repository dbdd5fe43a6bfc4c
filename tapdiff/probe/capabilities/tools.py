"""Can the model call the app's tools, and read their results?"""

from dataclasses import replace

from tapdiff.probe.capabilities.outputs import not_streamed, streaming
from tapdiff.probe.capability import capability
from tapdiff.probe.controls import arrived, missed, out_of_tokens, recall
from tapdiff.probe.dialects import user
from tapdiff.probe.prompts import FRUIT, QUESTION, TOOL_NAME, TWO_LOOKUPS
from tapdiff.probe.session import Reply, Session
from tapdiff.probe.verdict import Verdict, said, sent
from tapdiff.tap.model import Item
from tapdiff.tap.protocols import wire

_FIX = "Have the server carry tools, their calls and their results. A local model needs a chat template with tools."


@capability(
    chat="tools",
    responses="tools",
    requests=3,
    optional=True,
    fix=_FIX,
    covers=("history-ignored", "setting-not-applied:tools", "input-not-counted:tools", "input-not-counted:text"),
)
def tools(session: Session) -> Verdict:
    asked = _offer_tool(session, user(QUESTION))
    if not _calls(asked):
        return _no_call(session, asked)
    word = session.word("tool")
    history = [user(QUESTION), *_answered(session, asked, word.briefing)]
    # The call and the result's framing cost tokens even if the result itself is lost.
    verdict = recall(
        session, word, lambda: _offer_tool(session, *history), asked, slack=(session.briefing_tokens or 0) // 2
    )
    session.results_counted = bool(verdict.arrived)
    return replace(verdict, proof=f"The tool was called, but its result was lost. {verdict.proof}")


@capability(
    chat="tool_choice",
    responses="tool_choice",
    requests=2,
    needs=(tools,),
    optional=True,
    fix="Have the server enforce tool_choice or refuse it. Until then, check each answer for the call yourself.",
    covers=("tool-choice-ignored", "setting-not-applied:tool_choice"),
)
def tool_choice(session: Session) -> Verdict:
    """Each request goes against what the model would choose."""
    for question, choice, proof in (
        (QUESTION, "none", "The model called a tool, although tool_choice was none."),
        (FRUIT, session.dialect.forced_tool, "The model called no tool, although tool_choice named one."),
    ):
        reply = _offer_tool(session, user(question), tool_choice=choice)
        called = any(item.kind == "tool_call" for item in reply.call.response.items)
        if not called and reply.cut_off and choice != "none":
            return out_of_tokens()
        if called == (choice == "none"):
            evidence = (sent(reply.call, "tool_choice"), said(reply.call))
            return Verdict("silently ignored", "a tool was called" if called else "no tool was called", proof, evidence)
    return Verdict("works")


@capability(
    chat="parallel tool calls", responses="parallel tool calls", requests=2, needs=(tools,), optional=True, fix=_FIX
)
def parallel_tools(session: Session) -> Verdict:
    asked = _offer_tool(session, user(TWO_LOOKUPS), parallel_tool_calls=True)
    if len(_calls(asked)) < 2:
        return Verdict("inconclusive", "the model did not make two calls at once")
    results = _answered(session, asked, session.word("tool").briefing)
    reply = _offer_tool(session, user(TWO_LOOKUPS), *results, parallel_tool_calls=True)
    both = arrived(session, reply, asked, slack=(session.briefing_tokens or 0) * 3 // 2)
    if both is False and session.results_counted:
        proof = (
            f"Two results of about {session.briefing_tokens} tokens each raised the input tokens by too few for both."
        )
        evidence = (session.tokens_of(asked), session.tokens_of(reply))
        return Verdict("silently ignored", "a result was lost", proof, evidence, arrived=False)
    return Verdict("works", arrived=both)


@capability(
    chat="a streamed tool call", responses="a streamed tool call", needs=(streaming, tools), optional=True, fix=_FIX
)
def streamed_tools(session: Session) -> Verdict:
    """Two calls, since a stream that numbers them wrongly shows it only then."""
    asked = _offer_tool(session, user(TWO_LOOKUPS), **session.dialect.streamed)
    if asked.call.stream is None:
        return not_streamed(asked)
    return Verdict("works") if _calls(asked) else _no_call(session, asked)


def _no_call(session: Session, asked: Reply) -> Verdict:
    if any(item.kind == "tool_call" for item in asked.call.response.items):
        return out_of_tokens() if asked.cut_off else Verdict("inconclusive", "the call was malformed", arrived=True)
    return missed(session, asked, session.bare, "called no tool")


def _offer_tool(session: Session, *items: wire.Object, **fields: object) -> Reply:
    return session.ask(*items, tools=[session.dialect.tool], **fields)


def _calls(reply: Reply) -> list[Item]:
    """None unless all are sound, since a server may rightly refuse to take a broken call back."""
    calls = [item for item in reply.call.response.items if item.kind == "tool_call"]
    sound = all(
        call.name == TOOL_NAME and call.call_id and wire.mapping(wire.parse(call.arguments or "")) for call in calls
    )
    return calls if sound and not reply.cut_off else []


def _answered(session: Session, asked: Reply, result: str) -> list[wire.Object]:
    return [*session.replayed(asked), *(session.dialect.tool_result(call.call_id, result) for call in _calls(asked))]
