"""Does the server tell the truth about what it did?"""

from tapdiff.probe.capability import capability
from tapdiff.probe.dialects import user
from tapdiff.probe.prompts import QUESTION
from tapdiff.probe.session import PASSING_STATUSES, Session, trouble
from tapdiff.probe.verdict import Verdict, said, sent


@capability(
    chat="usage",
    responses="usage",
    requests=0,
    fix="Have the server report the model's own token counts. Until then, base no cost or quota on them.",
    covers=("usage-missing", "usage-zero", "input-not-counted"),
)
def usage(session: Session) -> Verdict:
    for count in ("input", "output"):
        if not getattr(session.briefed.call.response.usage, count, None):
            proof = f"The answer reports no {count} tokens."
            return Verdict("faulty", "not reported", proof, (session.tokens_of(session.briefed, count),), "warning")
    if session.briefing_tokens is None:
        proof = "A hundred more words of input made little or no difference to the input tokens."
        evidence = (session.tokens_of(session.bare), session.tokens_of(session.briefed))
        return Verdict("faulty", "the counts do not follow the input", proof, evidence, "warning")
    return Verdict("works")


@capability(
    chat="a temperature that is no number",
    responses="a temperature that is no number",
    fix="Have the server refuse a bad value with a 400 and an error object that names the field.",
)
def bad_parameter(session: Session) -> Verdict:
    call = session.attempt(user(QUESTION), temperature="warm").call
    if call.status is None or call.status in PASSING_STATUSES:
        return Verdict("inconclusive", trouble(call))
    session.excused.add(call)
    evidence = (sent(call, "temperature"), said(call))
    if call.answered and call.response.error is None:
        proof = "The server answered as if nothing were wrong, so it may pass over an app's mistakes too."
        return Verdict("silently ignored", f"accepted with {call.status}", proof, evidence, "warning")
    if call.status < 400:
        proof = f"The refusal came with status {call.status}, which the SDKs take for success."
        return Verdict("faulty", f"refused with {call.status}", proof, evidence)
    if call.status >= 500:
        proof = f"The refusal came with status {call.status}, which the SDKs retry, and monitoring counts as an outage."
        return Verdict("faulty", f"refused with {call.status}", proof, evidence, "warning")
    if call.response.error is None or not call.response.error.message:
        proof = f"The {call.status} holds no error object, so an app cannot tell what was wrong."
        return Verdict("faulty", "no error object", proof, evidence, "warning")
    return Verdict("works", f"refused with {call.status}")
