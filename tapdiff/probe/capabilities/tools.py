"""Can the model call the app's tools, and read their results?"""

from dataclasses import replace

from tapdiff.analysis.findings.evidence import in_response, of_answer_text
from tapdiff.analysis.findings.formatting import sentences
from tapdiff.analysis.findings.message import Message
from tapdiff.probe.capabilities.base import OUT_OF_TOKENS, arrived, capability, input_counts, missed, recall, sent
from tapdiff.probe.capabilities.outputs import not_streamed, streaming
from tapdiff.probe.prompts import ENTRIES, FRUIT, QUESTION, TOOL_NAME, TWO_LOOKUPS, UNLISTED_LOOKUP
from tapdiff.probe.request_builders import user
from tapdiff.probe.session import ProbeResponse, ProbeResult, ProbeSession, inconclusive
from tapdiff.tap.model import Item
from tapdiff.tap.protocols import wire

_FIX = "Have the server pass on tools, tool calls and results. A local model needs a chat template with tools."


@capability(
    "tools",
    requests=3,
    optional=True,
    fix=_FIX,
    covers=("history-ignored", "setting-not-applied:tools", "input-not-counted:tools", "input-not-counted:text"),
)
def tools(session: ProbeSession) -> ProbeResult:
    first = _offer_tool(session, user(QUESTION))
    if not _valid_calls(first):
        return _no_call(session, first)
    word = session.word("tool")
    history = [user(QUESTION), *_with_results(session, first, word.briefing)]
    # The call and the result's framing cost tokens even if the result itself is lost.
    result = recall(
        session, word, lambda: _offer_tool(session, *history), first, slack=(session.briefing_tokens or 0) // 2
    )
    session.counts_tool_results = bool(result.arrived)
    return replace(result, proof=sentences(Message("The tool was called, but its result was lost."), result.proof))


@capability(
    "tool_choice",
    requests=2,
    needs=(tools,),
    optional=True,
    fix="Have the server enforce tool_choice or refuse it. Until then, check each answer for the call yourself.",
    covers=("tool-choice-ignored", "setting-not-applied:tool_choice"),
)
def tool_choice(session: ProbeSession) -> ProbeResult:
    """Forbid the tool where the model needs it, and force it where it does not."""
    for question, choice, proof in (
        (QUESTION, "none", Message("The model called a tool, although tool_choice was none.")),
        (FRUIT, session.builder.forced_tool, Message("The model called no tool, although tool_choice named one.")),
    ):
        response = _offer_tool(session, user(question), tool_choice=choice)
        called = bool(response.tool_calls)
        if not called and response.hit_limit and choice != "none":
            return OUT_OF_TOKENS
        if called == (choice == "none"):
            evidence = (sent(response.call, "tool_choice"), of_answer_text(response.call))
            return ProbeResult(
                "silently ignored", Message("a tool was called" if called else "no tool was called"), proof, evidence
            )
    return ProbeResult("works")


@capability(
    "a tool's strict",
    requests=2,
    needs=(tools,),
    optional=True,
    fix="Have the server enforce strict or refuse it. Until then, validate each call's arguments yourself.",
    covers=("tool-arguments-break-schema", "setting-not-applied:strict"),
)
def tool_strict(session: ProbeSession) -> ProbeResult:
    """Ask for arguments that the schema forbids. Arguments that fit prove `strict` only if they do not without it."""
    strict = session.ask(user(UNLISTED_LOOKUP), tools=[session.builder.tool(strict=True)])
    if call := _call_outside_schema(strict):
        proof = Message("The model called a strict tool with arguments that its schema forbids.")
        arguments = in_response(strict.call, f"{call.path}.arguments", call.arguments)
        return ProbeResult("silently ignored", Message("the arguments break the schema"), proof, (arguments,))
    if not _valid_calls(strict):
        return OUT_OF_TOKENS if strict.hit_limit else inconclusive("the model called no tool")
    if _call_outside_schema(_offer_tool(session, user(UNLISTED_LOOKUP))):
        return ProbeResult("works")
    return inconclusive("the model follows the schema even without strict")


def _call_outside_schema(response: ProbeResponse) -> Item | None:
    allowed = [{"entry": entry} for entry in ENTRIES]
    return next((call for call in _valid_calls(response) if wire.parse(call.arguments or "") not in allowed), None)


@capability("parallel tool calls", requests=2, needs=(tools,), optional=True, fix=_FIX)
def parallel_tools(session: ProbeSession) -> ProbeResult:
    first = _offer_tool(session, user(TWO_LOOKUPS), parallel_tool_calls=True)
    if len(_valid_calls(first)) < 2:
        return inconclusive("the model did not make two calls at once")
    results = _with_results(session, first, session.word("tool").briefing)
    response = _offer_tool(session, user(TWO_LOOKUPS), *results, parallel_tool_calls=True)
    both = arrived(session, response, first, slack=(session.briefing_tokens or 0) * 3 // 2)
    if both is False and session.counts_tool_results:
        proof = Message(
            "Two tool results of about {} tokens each were sent, but the input tokens rose too little to hold both.",
            session.briefing_tokens,
        )
        evidence = input_counts(first, response)
        return ProbeResult("silently ignored", Message("a result was lost"), proof, evidence, arrived=False)
    return ProbeResult("works", arrived=both)


@capability("a streamed tool call", needs=(streaming, tools), optional=True, fix=_FIX)
def streamed_tools(session: ProbeSession) -> ProbeResult:
    """Ask for two calls, since wrong indexes in a stream show only then."""
    first = _offer_tool(session, user(TWO_LOOKUPS), **session.builder.streamed)
    if first.call.stream is None:
        return not_streamed(first)
    return ProbeResult("works") if _valid_calls(first) else _no_call(session, first)


def _no_call(session: ProbeSession, first: ProbeResponse) -> ProbeResult:
    if first.tool_calls:
        return OUT_OF_TOKENS if first.hit_limit else inconclusive("the call was malformed", arrived=True)
    return missed(session, first, session.bare, "called no tool")


def _offer_tool(session: ProbeSession, *items: wire.Object, **fields: object) -> ProbeResponse:
    return session.ask(*items, tools=[session.builder.tool()], **fields)


def _valid_calls(response: ProbeResponse) -> list[Item]:
    """Return the tool calls, or none unless all are valid: a server may rightly refuse to take a broken one back."""
    calls = response.tool_calls
    valid = all(call.name == TOOL_NAME and call.call_id and wire.fields_of(call.arguments) for call in calls)
    return calls if valid and not response.hit_limit else []


def _with_results(session: ProbeSession, first: ProbeResponse, result: str) -> list[wire.Object]:
    return [
        *session.as_history(first),
        *(session.builder.tool_result(call.call_id, result) for call in _valid_calls(first)),
    ]
