"""A finished survey and its capture into one result."""

from collections.abc import Iterator

from analysis.findings import Hit, Rule, gather
from analysis.measures import measure
from analysis.options import Options
from analysis.phrases import counted, listed
from analysis.probe.general import general_hits
from analysis.probe.matrix import matrix
from analysis.probe.probing import PROBE_RULES
from analysis.probe.survey import Survey
from analysis.result import Result, Side, Table
from analysis.traffic import Traffic
from tap.store.capture import Capture


def judge_survey(survey: Survey, capture: Capture, base_url: str, options: Options) -> Result:
    traffic = Traffic(capture.calls)
    own = PROBE_RULES.judge(survey)
    general = list(general_hits(survey))
    if any(_is_error(rule, hit) and survey.routes["responses"].call in hit.subjects for rule, hit in general):
        own = [(rule, hit) for rule, hit in own if rule.name != "responses-not-served"]
    table = matrix(survey, general)
    return Result(
        "probe",
        (Side("", capture, traffic),),
        options,
        f"Probed {survey.model} at {base_url} with {counted(len(capture.calls), 'request')}.",
        gather(own + general),
        measure([[call for call in traffic.billed() if call.answered or call not in survey.excused]], options.prices),
        tables=[table],
        not_checked=list(_unsettled(survey, table)),
    )


def _is_error(rule: Rule, hit: Hit) -> bool:
    return (hit.severity or rule.severity) == "error"


def _unsettled(survey: Survey, table: Table) -> Iterator[str]:
    """The probes that proved nothing about Responses."""
    if survey.routes["responses"].verdict.state != "works":
        yield "Any behaviour of Responses: its route does not work."
        return
    for state, why in (("inconclusive", "the result was inconclusive"), ("skipped", "an earlier step did not work")):
        if names := [name.text for name, _, responses, _ in table.rows if responses.text == state]:
            yield f"On Responses, {listed(names, most=len(names))}: {why}."
