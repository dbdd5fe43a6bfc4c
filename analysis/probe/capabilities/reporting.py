"""Does the server tell the truth about what it did?"""

from analysis.probe.capability import capability
from analysis.probe.dialects import user
from analysis.probe.lane import PASSING_STATUSES, Lane, trouble
from analysis.probe.script import QUESTION
from analysis.probe.verdict import Verdict, said, sent


@capability(
    chat="usage",
    responses="usage",
    requests=0,
    fix="Have the server report the model's own token counts. Until then, base no cost or quota on them.",
    covers=("usage-missing", "usage-zero", "input-not-counted"),
)
def usage(lane: Lane) -> Verdict:
    for count in ("input", "output"):
        if not getattr(lane.briefed.call.answer.usage, count, None):
            proof = f"The answer reports no {count} tokens."
            return Verdict("faulty", "not reported", proof, (lane.tokens_of(lane.briefed, count),), "warning")
    if lane.briefing_tokens is None:
        proof = "A hundred more words of input made little or no difference to the input tokens."
        evidence = (lane.tokens_of(lane.bare), lane.tokens_of(lane.briefed))
        return Verdict("faulty", "the counts do not follow the input", proof, evidence, "warning")
    return Verdict("works")


@capability(
    chat="a temperature that is no number",
    responses="a temperature that is no number",
    fix="Have the server refuse a bad value with a 400 and an error object that names the field.",
)
def bad_parameter(lane: Lane) -> Verdict:
    call = lane.attempt(user(QUESTION), temperature="warm").call
    if call.status is None or call.status in PASSING_STATUSES:
        return Verdict("inconclusive", trouble(call))
    lane.excused.add(call)
    evidence = (sent(call, "temperature"), said(call))
    if call.answered and call.answer.error is None:
        proof = "The server answered as if nothing were wrong, so it may pass over an app's mistakes too."
        return Verdict("silently ignored", f"accepted with {call.status}", proof, evidence, "warning")
    if call.status < 400:
        proof = f"The refusal came with status {call.status}, which the SDKs take for success."
        return Verdict("faulty", f"refused with {call.status}", proof, evidence)
    if call.status >= 500:
        proof = f"The refusal came with status {call.status}, which the SDKs retry, and monitoring counts as an outage."
        return Verdict("faulty", f"refused with {call.status}", proof, evidence, "warning")
    if call.answer.error is None or not call.answer.error.message:
        proof = f"The {call.status} holds no error object, so an app cannot tell what was wrong."
        return Verdict("faulty", "no error object", proof, evidence, "warning")
    return Verdict("works", f"refused with {call.status}")
