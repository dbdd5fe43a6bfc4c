"""A finished survey and its capture into one result."""

from collections.abc import Iterator
from dataclasses import replace

from analysis.findings import Hit, Rule, gather
from analysis.measures import measure
from analysis.options import Options
from analysis.phrases import counted, listed
from analysis.probe.matrix import matrix
from analysis.probe.probing import PROBE_RULES
from analysis.probe.survey import ROUTES, Survey
from analysis.result import Result, Side
from analysis.rules import judge_traffic
from analysis.traffic import Traffic
from tap.model import Call
from tap.store.capture import Capture

type Hits = list[tuple[Rule, Hit]]


def judge_survey(survey: Survey, capture: Capture, base_url: str, options: Options) -> Result:
    traffic = Traffic(capture.calls)
    own = PROBE_RULES.judge(survey)
    general = list(_general_hits(survey, capture, own))
    if any(_is_error(rule, hit) and survey.routes["responses"].call in hit.subjects for rule, hit in general):
        own = [(rule, hit) for rule, hit in own if rule.name != "responses-not-served"]
    return Result(
        "probe",
        (Side("", capture, traffic),),
        options,
        f"Probed {survey.model} at {base_url} with {counted(len(capture.calls), 'request')}.",
        gather(own + general),
        measure([[call for call in traffic.billed() if call.answered or call not in survey.excused]], options.prices),
        tables=[matrix(survey, general)],
        not_checked=list(_unsettled(survey)),
    )


def _general_hits(survey: Survey, capture: Capture, own: Hits) -> Iterator[tuple[Rule, Hit]]:
    """What the rules of `check` find, less what the probes provoked, and what a probe has already reported."""
    excused = survey.excused | {call for rule, hit in own if rule.name == "wrong-base-url" for call in hit.subjects}
    route_calls = {call for outcome in survey.outcomes[ROUTES].values() for call in outcome.calls}
    reported = {hit.cause for _, hit in own}
    covered = {name for each in survey.capabilities if each.name in reported for name in each.covers}
    for rule, hit in judge_traffic(Traffic(call for call in capture.calls if call not in excused), capture.notices):
        party = hit.party or rule.party
        # The app is the probe itself, and only its URL, key and model are the user's.
        self_made = party == "app" and not any(call in route_calls and not call.answered for call in hit.subjects)
        if rule.name in covered or self_made:
            continue
        if party == "model" or _only_chat_is_absent(survey, hit.subjects):
            hit = replace(hit, severity="note")
        yield rule, hit


def _only_chat_is_absent(survey: Survey, calls: tuple[Call, ...]) -> bool:
    """Some models are offered on Responses alone."""
    chat, responses = survey.routes["chat"], survey.routes["responses"]
    return calls == (chat.call,) and chat.verdict.state == "rejected" and responses.verdict.state == "works"


def _is_error(rule: Rule, hit: Hit) -> bool:
    return (hit.severity or rule.severity) == "error"


def _unsettled(survey: Survey) -> Iterator[str]:
    """The probes that proved nothing about Responses."""
    if survey.routes["responses"].verdict.state != "works":
        yield "Any behaviour of Responses: its route does not work."
        return
    for state, why in (("inconclusive", "the result was inconclusive"), ("skipped", "an earlier step did not work")):
        if names := [name for name, found in survey.outcomes.items() if found["responses"].verdict.state == state]:
            yield f"On Responses, {listed(names, most=len(names))}: {why}."
