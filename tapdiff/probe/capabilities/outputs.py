"""Does the answer take the form that was asked for?"""

from tapdiff.analysis.findings.finding import Evidence
from tapdiff.probe.capability import capability
from tapdiff.probe.controls import out_of_tokens
from tapdiff.probe.dialects import closed_object, user
from tapdiff.probe.prompts import COUNTING, FRUIT
from tapdiff.probe.session import Reply, Session, rise_between
from tapdiff.probe.verdict import Verdict, said, sent
from tapdiff.tap.protocols import wire

_LIMITS = (16, 23)  # Responses takes no less than 16
_OVERRUN_TOKENS = 2  # some servers count the token that ends the answer


@capability(
    chat="stream",
    responses="stream",
    fix="Have the server, and each proxy before it, pass the stream on as it comes.",
    covers=("stream-setting-ignored",),
)
def streaming(session: Session) -> Verdict:
    """The events themselves are for the rules of `check` to judge."""
    reply = session.ask(user(COUNTING), **session.dialect.streamed)
    stream = reply.call.stream
    if stream is None:
        return not_streamed(reply)
    if not reply.text:
        return out_of_tokens() if reply.cut_off else Verdict("inconclusive", "the model wrote nothing")
    if sum(passage.deltas for passage in stream.texts if passage.channel == "text") < 2:
        return Verdict("inconclusive", "the text came in one piece")
    return Verdict("works")


def not_streamed(reply: Reply) -> Verdict:
    proof = "The answer is one JSON body, in which a client that expects a stream finds no events."
    return Verdict("silently ignored", "answered with JSON", proof, (sent(reply.call, "stream"),), "error")


@capability(
    chat="the output limit",
    responses="max_output_tokens",
    requests=2,
    fix="Have the server stop at the limit and say so. Until then, compare the output tokens with the limit yourself.",
    covers=("output-limit-ignored", "cut-off-reported-complete", "setting-not-applied:output_limit"),
)
def output_limit(session: Session) -> Verdict:
    """A model may end by itself at one limit, but not at two."""
    replies = []
    for limit in _LIMITS:
        reply = session.attempt(user(COUNTING), limit=limit)
        if reply.call.status in (400, 422):  # the field is known to be taken, so only this value was not
            session.excuse(reply)
            return Verdict("inconclusive", f"a limit as low as {limit} was refused")
        replies.append(session.require(reply))
        written = _tokens_written(reply)
        if written > limit + _OVERRUN_TOKENS:
            evidence = (sent(reply.call, "output_limit"), session.tokens_of(reply, "output"), said(reply.call))
            proof = f"The limit was {limit} tokens, and the answer has at least {written}."
            return Verdict("silently ignored", f"{written} tokens for a limit of {limit}", proof, evidence)
        if reply.cut_off:
            return Verdict("works")
        usage = reply.call.response.usage
        if usage is None or usage.output != limit:
            return Verdict("inconclusive", "the answer ended below the limit" if usage else "no token counts")
    call, ending = replies[0].call, "status" if session.dialect.protocol == "responses" else "choices[0].finish_reason"
    proof = (
        f"Answers stopped at exactly {_LIMITS[0]} and {_LIMITS[1]} tokens, their limits, yet were not reported as cut "
        "off. An app takes half an answer for the whole."
    )
    finish = Evidence(call, "response", ending, wire.to_json(call.response.wire_finish), public=True)
    evidence = (sent(call, "output_limit"), session.tokens_of(replies[0], "output"), finish)
    return Verdict("faulty", "a cut-off is reported as finished", proof, evidence)


def _tokens_written(reply: Reply) -> int:
    """The least that the answer's text can have cost. Reasoning is left out, as some providers cap it apart."""
    words, usage = len(reply.text.split()), reply.call.response.usage
    reasoned = any(item.kind == "reasoning" for item in reply.call.response.items)
    if usage is None or usage.output is None or (reasoned and not usage.reasoning):
        return words
    return max(words, usage.output - (usage.reasoning or 0))


@capability(
    chat="response_format",
    responses="text.format",
    optional=True,
    fix="Have the server enforce the schema or refuse it. Until then, validate every answer yourself.",
    covers=("output-format-ignored", "setting-not-applied:output_format"),
)
def structured_output(session: Session) -> Verdict:
    """Only the schema names the key, and a strict schema binds any model, however weak."""
    word = session.word("schema")
    key, allowed = f"{word.first}_{word.second}".lower(), ["apple", "pear"]
    schema = closed_object(**{key: {"type": "string", "enum": allowed}})
    reply = session.ask(user(FRUIT), **session.dialect.output_format(schema))
    if wire.parse(reply.text) in [{key: value} for value in allowed]:
        return Verdict("works")
    if reply.cut_off and reply.text.lstrip()[:1] in ("", "{"):
        return out_of_tokens()
    if not reply.text:
        return Verdict("inconclusive", "the model wrote nothing")
    # FRUIT is shorter than the bare question, so any more input than that is the schema.
    in_prompt = (rise_between(session.bare, reply) or 0) > 0
    evidence = (sent(reply.call, "output_format"), said(reply.call))
    if in_prompt or key in reply.text:
        proof = "The model was shown the schema, but the server did not hold it to it, as strict promises."
        return Verdict("silently ignored", "strict is not enforced", proof, evidence, "warning")
    proof = "The answer to a strict JSON schema has no trace of that schema."
    return Verdict("silently ignored", "the answer does not fit the schema", proof, evidence, "error")
