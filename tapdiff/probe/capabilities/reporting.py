"""Does the server report usage and errors correctly?"""

from tapdiff.analysis.findings.evidence import of_answer_text, of_usage
from tapdiff.probe.capabilities.base import capability, input_counts, sent
from tapdiff.probe.prompts import QUESTION
from tapdiff.probe.request_builders import user
from tapdiff.probe.session import ProbeResult, ProbeSession, inconclusive, is_unavailable


@capability(
    "usage",
    requests=0,
    fix="Have the server report the model's own token counts. Until then, base no cost or quota on them.",
    covers=("usage-missing", "usage-zero", "input-not-counted"),
)
def usage(session: ProbeSession) -> ProbeResult:
    for count in ("input", "output"):
        if not getattr(session.briefed.call.response.usage, count, None):
            proof = f"The answer reports no {count} tokens."
            return ProbeResult("faulty", "not reported", proof, (of_usage(session.briefed.call, count),), "warning")
    if session.briefing_tokens is None:
        proof = "A hundred more words of input made little or no difference to the input tokens."
        evidence = input_counts(session.bare, session.briefed)
        return ProbeResult("faulty", "the counts do not follow the input", proof, evidence, "warning")
    return ProbeResult("works")


@capability(
    "a temperature that is no number",
    fix="Have the server refuse a bad value with a 400 and an error object that names the field.",
)
def bad_parameter(session: ProbeSession) -> ProbeResult:
    call = session.attempt(user(QUESTION), temperature="warm").call
    if call.status is None or is_unavailable(call):
        return inconclusive(call)
    session.excused.add(call)
    evidence = (sent(call, "temperature"), of_answer_text(call))
    if call.answered and call.response.error is None:
        proof = "The server answered as if nothing were wrong, so it may pass over an app's mistakes too."
        return ProbeResult("silently ignored", f"accepted with {call.status}", proof, evidence, "warning")
    if call.status < 400:
        proof = f"The refusal came with status {call.status}, which the SDKs take for success."
        return ProbeResult("faulty", f"refused with {call.status}", proof, evidence)
    if call.status >= 500:
        proof = f"The refusal came with status {call.status}, which the SDKs retry, and monitoring counts as an outage."
        return ProbeResult("faulty", f"refused with {call.status}", proof, evidence, "warning")
    if call.response.error is None or not call.response.error.message:
        proof = f"The {call.status} holds no error object, so an app cannot tell what was wrong."
        return ProbeResult("faulty", "no error object", proof, evidence, "warning")
    return ProbeResult("works", f"refused with {call.status}")
