"""Does the answer take the form that was asked for?"""

from typing import Any

from tapdiff.analysis.findings.evidence import how_it_finished, of_answer_text, of_usage
from tapdiff.analysis.findings.message import Message
from tapdiff.probe.capabilities.base import OUT_OF_TOKENS, capability, sent
from tapdiff.probe.prompts import COUNTING, FRUIT
from tapdiff.probe.request_builders import ChatBuilder, ResponsesBuilder, closed_object, user
from tapdiff.probe.session import ProbeResponse, ProbeResult, ProbeSession, inconclusive
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.registry import adapter

# The least limit that every protocol accepts, and an odd number that no server would round to.
_LEAST_LIMIT = max(
    adapter(each.protocol).fields["output_limit"].minimum or 1 for each in (ChatBuilder, ResponsesBuilder)
)
_LIMITS = (_LEAST_LIMIT, _LEAST_LIMIT + 7)
_OVERRUN_TOKENS = 2  # some servers count the token that ends the answer


@capability(
    "stream",
    fix="Have the server, and each proxy in front of it, pass the stream on as it comes.",
    covers=("stream-setting-ignored",),
)
def streaming(session: ProbeSession) -> ProbeResult:
    """Test that the text comes in pieces. The rules of `check` judge the events themselves."""
    response = session.ask(user(COUNTING), **session.builder.streamed)
    stream = response.call.stream
    if stream is None:
        return not_streamed(response)
    if not response.text:
        return OUT_OF_TOKENS if response.hit_limit else inconclusive("the model wrote nothing")
    if sum(text.deltas for text in stream.texts if text.channel == "text") < 2:
        return inconclusive("the text came in one piece")
    return ProbeResult("works")


def not_streamed(response: ProbeResponse) -> ProbeResult:
    proof = Message("The answer is one JSON body, in which a client that expects a stream finds no events.")
    return ProbeResult(
        "silently ignored", Message("answered with JSON"), proof, (sent(response.call, "stream"),), "error"
    )


_LIMIT_FIX = (
    "Have the server stop at the limit and report it. Until then, compare the output tokens with the limit yourself."
)
_LIMIT_RULES = ("output-limit-ignored", "cut-off-reported-complete", "setting-not-applied:output_limit")


@capability("max_output_tokens", chat="the output limit", requests=2, fix=_LIMIT_FIX, covers=_LIMIT_RULES)
def output_limit(session: ProbeSession) -> ProbeResult:
    return _count_to_limit(session)


@capability(
    "max_output_tokens in a stream",
    chat="the output limit in a stream",
    requests=2,
    needs=(streaming, output_limit),
    fix=_LIMIT_FIX,
    covers=_LIMIT_RULES,
)
def streamed_cut_off(session: ProbeSession) -> ProbeResult:
    """Repeat `output_limit` as a stream, since gateways translate a stream's ending with other code."""
    return _count_to_limit(session, **session.builder.streamed)


def _count_to_limit(session: ProbeSession, **fields: Any) -> ProbeResult:
    """Try two limits, since a model may end by itself at one, but not at both."""
    calls = []
    for limit in _LIMITS:
        response = session.attempt(user(COUNTING), limit=limit, **fields)
        if response.is_bad_request:  # the field is known to be taken, so only this value was not
            session.excuse(response)
            return inconclusive("a limit as low as {} was refused", limit)
        calls.append(call := session.require(response).call)
        if call.response.finish is None:  # the rules of `check` report that
            return inconclusive("the answer has no finish reason")
        written = _tokens_written(response)
        if written > limit + _OVERRUN_TOKENS:
            evidence = (sent(call, "output_limit"), of_usage(call, "output"), of_answer_text(call))
            proof = Message("The limit was {} tokens, and the answer has at least {}.", limit, written)
            detail = Message("{} tokens for a limit of {}", written, limit)
            return ProbeResult("silently ignored", detail, proof, evidence)
        if response.hit_limit:
            return ProbeResult("works")
        usage = call.response.usage
        if usage is None or usage.output != limit:
            return inconclusive("the answer ended below the limit" if usage else "no token counts")
    call = calls[0]
    proof = Message(
        "Two answers stopped at exactly their limits of {} and {} tokens, yet were not reported as cut off. "
        "An app would treat a truncated answer as complete.",
        *_LIMITS,
    )
    evidence = (sent(call, "output_limit"), of_usage(call, "output"), how_it_finished(call))
    return ProbeResult("faulty", Message("a cut-off is reported as finished"), proof, evidence)


def _tokens_written(response: ProbeResponse) -> int:
    """Return the least that the answer's text can have cost, less reasoning, which some providers cap apart."""
    words, usage = len(response.text.split()), response.call.response.usage
    reasoned = bool(response.call.response.items_of("reasoning"))
    if usage is None or usage.output is None or (reasoned and not usage.reasoning):
        return words
    return max(words, usage.output - (usage.reasoning or 0))


@capability(
    "text.format",
    chat="response_format",
    optional=True,
    fix="Have the server enforce the schema or refuse it. Until then, validate every answer yourself.",
    covers=("output-format-ignored", "setting-not-applied:output_format"),
)
def structured_output(session: ProbeSession) -> ProbeResult:
    """Ask for a key that only the schema names. A strict schema binds any model, however weak."""
    word = session.word("schema")
    key, allowed = f"{word.first}_{word.second}".lower(), ["apple", "pear"]
    schema = closed_object(**{key: {"type": "string", "enum": allowed}})
    response = session.ask(user(FRUIT), **session.builder.output_format(schema))
    if wire.parse(response.text) in [{key: value} for value in allowed]:
        return ProbeResult("works")
    if response.hit_limit and response.text.lstrip()[:1] in ("", "{"):
        return OUT_OF_TOKENS
    if not response.text:
        return inconclusive("the model wrote nothing")
    # FRUIT is shorter than the bare question, so any more input than that is the schema.
    in_prompt = (response.tokens_beyond(session.bare) or 0) > 0
    evidence = (sent(response.call, "output_format"), of_answer_text(response.call))
    if in_prompt or key in response.text:
        proof = Message("The model was shown the schema, but the server did not enforce it, as strict requires.")
        return ProbeResult("silently ignored", Message("strict is not enforced"), proof, evidence, "warning")
    proof = Message("The request had a strict JSON schema, and nothing in the answer follows it.")
    return ProbeResult("silently ignored", Message("the answer does not fit the schema"), proof, evidence, "error")
