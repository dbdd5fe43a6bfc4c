"""Does the server report usage and errors correctly?"""

from tapdiff.analysis.findings.evidence import of_answer_text, of_usage
from tapdiff.analysis.findings.message import Message, Name
from tapdiff.probe.capabilities.base import capability, input_counts, sent
from tapdiff.probe.prompts import QUESTION
from tapdiff.probe.request_builders import user
from tapdiff.probe.session import ProbeResult, ProbeSession, is_unavailable, unanswered


@capability(
    "usage",
    requests=0,
    fix="Have the server report the model's own token counts. Until then, do not base costs or quotas on them.",
    covers=("usage-missing", "usage-zero", "input-not-counted"),
)
def usage(session: ProbeSession) -> ProbeResult:
    for count in ("input", "output"):
        if not getattr(session.briefed.call.response.usage, count, None):
            proof = Message("The answer reports no {} tokens.", Name(count))
            shown = of_usage(session.briefed.call, count)
            return ProbeResult("faulty", Message("not reported"), proof, (shown,), "warning")
    if session.briefing_tokens is None:
        proof = Message("A hundred more words of input made little or no difference to the input tokens.")
        evidence = input_counts(session.bare, session.briefed)
        return ProbeResult("faulty", Message("the counts do not grow with the input"), proof, evidence, "warning")
    return ProbeResult("works")


@capability(
    "a temperature that is not a number",
    fix="Have the server refuse a bad value with a 400 and an error object that names the field.",
)
def bad_parameter(session: ProbeSession) -> ProbeResult:
    call = session.attempt(user(QUESTION), temperature="warm").call
    if call.status is None or is_unavailable(call):
        return unanswered(call)
    session.excused.add(call)
    evidence = (sent(call, "temperature"), of_answer_text(call))
    if call.answered and call.response.error is None:
        proof = Message("The server answered as if nothing were wrong, so it may hide an app's mistakes too.")
        return ProbeResult("silently ignored", Message("accepted with {}", call.status), proof, evidence, "warning")
    if call.status < 400:
        proof = Message("The refusal came with status {}, which the SDKs treat as success.", call.status)
        return ProbeResult("faulty", Message("refused with {}", call.status), proof, evidence)
    if call.status >= 500:
        proof = Message(
            "The refusal came with status {}, which the SDKs retry, and monitoring counts as an outage.", call.status
        )
        return ProbeResult("faulty", Message("refused with {}", call.status), proof, evidence, "warning")
    if call.response.error is None or not call.response.error.message:
        proof = Message("The {} response has no error object, so an app cannot tell what was wrong.", call.status)
        return ProbeResult("faulty", Message("no error object"), proof, evidence, "warning")
    return ProbeResult("works", Message("refused with {}", call.status))
