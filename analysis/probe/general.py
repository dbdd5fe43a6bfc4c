"""What the rules of `check` find in a probe's capture, less what the probes provoked or have judged better."""

from collections.abc import Iterator
from dataclasses import replace

from analysis.findings import Hit, Rule
from analysis.measures import failed
from analysis.probe.lane import was_still_writing
from analysis.probe.survey import ROUTES, Survey
from analysis.probe.verdict import FAULTS
from analysis.rules import judge_call
from analysis.traffic import Traffic
from tap.model import Call, Protocol

_ALSO_FROM_WEAK_MODELS = ("tool-call-left-in-text", "control-tokens-in-text")


def general_hits(survey: Survey) -> Iterator[tuple[Rule, Hit]]:
    judged = {call for lane in survey.lanes.values() for call in lane.calls} - survey.excused
    if survey.has_wrong_base_url:
        judged -= {route.call for route in survey.routes.values() if route.verdict.state != "works"}
    # Failures go last, or the next probe's request would pass for a retry or a fall-back that made up for them.
    traffic = Traffic(sorted(judged, key=lambda call: (failed(call), call.number)))
    for call in sorted(judged, key=lambda call: call.number):
        covered = _covered(survey, call)
        for rule, hit in judge_call(call, traffic):
            if covered.isdisjoint((rule.name, f"{rule.name}:{hit.cause}")) and (
                graded := _graded(survey, call, rule, hit)
            ):
                yield rule, graded


def _covered(survey: Survey, call: Call) -> set[str]:
    """A probe stands in for its rules on its own calls, and on all calls of a protocol where it found their cause."""
    is_control = any(call in outcome.calls for outcome in survey.outcomes[ROUTES].values())
    return {
        name
        for capability in survey.capabilities
        for protocol, outcome in survey.outcomes[capability.name].items()
        if (call in outcome.calls and not is_control) or (protocol == call.protocol and outcome.verdict.state in FAULTS)
        for name in capability.covers
    }


def _graded(survey: Survey, call: Call, rule: Rule, hit: Hit) -> Hit | None:
    chat, responses = survey.routes["chat"], survey.routes["responses"]
    party, severity = hit.party or rule.party, hit.severity or rule.severity
    if call is chat.call and chat.verdict.state == "rejected" and responses.verdict.state == "works":
        return replace(hit, severity="note")  # some models are offered on Responses alone
    if call in (chat.call, responses.call) and not call.answered and severity == "warning":
        return replace(hit, severity="error")
    if rule.name == "stream-never-finished" and was_still_writing(call):
        return None
    if rule.name == "input-not-counted" and call.protocol and _counts_prove_nothing(survey, call.protocol):
        return None
    if party == "app" and call.answered:
        return None  # the app is the probe itself, which cuts answers off on purpose
    if (party == "model" or rule.name in _ALSO_FROM_WEAK_MODELS) and severity != "note":
        return replace(hit, severity="warning" if _passed_on_chat(survey, call) else "note")
    return hit


def _counts_prove_nothing(survey: Survey, protocol: Protocol) -> bool:
    """The model read the briefing, and the input tokens did not show it."""
    lane = survey.lanes[protocol]
    has_controls = survey.routes[protocol].verdict.state == "works"
    return has_controls and lane.briefing_tokens is None and lane.word("briefed").is_in(lane.briefed.text)


def _passed_on_chat(survey: Survey, call: Call) -> bool:
    """Whether the model did on Chat what this call asked of it on Responses."""
    return any(
        call in found["responses"].calls and found["chat"].verdict.state == "works"
        for name, found in survey.outcomes.items()
        if name != ROUTES and "chat" in found
    )
