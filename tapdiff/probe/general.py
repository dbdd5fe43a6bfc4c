"""What the rules of `check` find in a probe's capture, less what the probes provoked or have judged better."""

from collections.abc import Iterator
from dataclasses import replace

from tapdiff.analysis.check.rules import evaluate_call
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.finding import Hit, Rule
from tapdiff.analysis.metrics.measures import failed
from tapdiff.probe.probe_run import ROUTES, ProbeRun
from tapdiff.probe.session import was_still_writing
from tapdiff.probe.verdict import FAULTS
from tapdiff.tap.model import Call, Protocol

_ALSO_FROM_WEAK_MODELS = ("tool-call-left-in-text", "control-tokens-in-text")


def general_hits(probe_run: ProbeRun) -> Iterator[tuple[Rule, Hit]]:
    judged = {call for session in probe_run.sessions.values() for call in session.calls} - probe_run.excused
    if probe_run.has_wrong_base_url:
        judged -= {route.call for route in probe_run.routes.values() if route.verdict.state != "works"}
    # Failures go last, or the next probe's request would pass for a retry or a fall-back that made up for them.
    traffic = Traffic(sorted(judged, key=lambda call: (failed(call), call.number)))
    for call in sorted(judged, key=lambda call: call.number):
        covered = _covered(probe_run, call)
        for rule, hit in evaluate_call(call, traffic):
            if covered.isdisjoint((rule.name, f"{rule.name}:{hit.cause}")) and (
                graded := _graded(probe_run, call, rule, hit)
            ):
                yield rule, graded


def _covered(probe_run: ProbeRun, call: Call) -> set[str]:
    """A probe stands in for its rules on its own calls, and on all calls of a protocol where it found their cause."""
    is_control = any(call in outcome.calls for outcome in probe_run.outcomes[ROUTES].values())
    return {
        name
        for capability in probe_run.capabilities
        for protocol, outcome in probe_run.outcomes[capability.name].items()
        if (call in outcome.calls and not is_control) or (protocol == call.protocol and outcome.verdict.state in FAULTS)
        for name in capability.covers
    }


def _graded(probe_run: ProbeRun, call: Call, rule: Rule, hit: Hit) -> Hit | None:
    chat, responses = probe_run.routes["chat"], probe_run.routes["responses"]
    party, severity = hit.party or rule.party, hit.severity or rule.severity
    if call is chat.call and chat.verdict.state == "rejected" and responses.verdict.state == "works":
        return replace(hit, severity="note")  # some models are offered on Responses alone
    if call in (chat.call, responses.call) and not call.answered and severity == "warning":
        return replace(hit, severity="error")
    if rule.name == "stream-never-finished" and was_still_writing(call):
        return None
    if rule.name == "input-not-counted" and call.protocol and _counts_prove_nothing(probe_run, call.protocol):
        return None
    if party == "app" and call.answered:
        return None  # the app is the probe itself, which cuts answers off on purpose
    if (party == "model" or rule.name in _ALSO_FROM_WEAK_MODELS) and severity != "note":
        return replace(hit, severity="warning" if _passed_on_chat(probe_run, call) else "note")
    return hit


def _counts_prove_nothing(probe_run: ProbeRun, protocol: Protocol) -> bool:
    """The model read the briefing, and the input tokens did not show it."""
    session = probe_run.sessions[protocol]
    has_controls = probe_run.routes[protocol].verdict.state == "works"
    return has_controls and session.briefing_tokens is None and session.word("briefed").is_in(session.briefed.text)


def _passed_on_chat(probe_run: ProbeRun, call: Call) -> bool:
    """Whether the model did on Chat what this call asked of it on Responses."""
    return any(
        call in found["responses"].calls and found["chat"].verdict.state == "works"
        for name, found in probe_run.outcomes.items()
        if name != ROUTES and "chat" in found
    )
