"""A finished survey and its capture into one result."""

from collections.abc import Iterator

from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.finding import Hit, Rule, gather
from tapdiff.analysis.findings.formatting import counted, listed
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.findings.result import Result, Side, Table
from tapdiff.analysis.metrics.measures import measure
from tapdiff.probe.general import general_hits
from tapdiff.probe.matrix import matrix
from tapdiff.probe.probe_run import ProbeRun
from tapdiff.probe.rules import PROBE_RULES
from tapdiff.tap.store.capture import Capture


def judge_survey(probe_run: ProbeRun, capture: Capture, base_url: str, options: Options) -> Result:
    traffic = Traffic(capture.calls)
    own = PROBE_RULES.evaluate(probe_run)
    general = list(general_hits(probe_run))
    if any(_is_error(rule, hit) and probe_run.routes["responses"].call in hit.subjects for rule, hit in general):
        own = [(rule, hit) for rule, hit in own if rule.name != "responses-not-served"]
    table = matrix(probe_run, general)
    return Result(
        "probe",
        (Side("", capture, traffic),),
        options,
        f"Probed {probe_run.model} at {base_url} with {counted(len(capture.calls), 'request')}.",
        gather(own + general),
        measure(
            [[call for call in traffic.billed() if call.answered or call not in probe_run.excused]], options.prices
        ),
        tables=[table],
        not_checked=list(_unsettled(probe_run, table)),
    )


def _is_error(rule: Rule, hit: Hit) -> bool:
    return (hit.severity or rule.severity) == "error"


def _unsettled(probe_run: ProbeRun, table: Table) -> Iterator[str]:
    """The probes that proved nothing about Responses."""
    if probe_run.routes["responses"].verdict.state != "works":
        yield "Any behaviour of Responses: its route does not work."
        return
    for state, why in (("inconclusive", "the result was inconclusive"), ("skipped", "an earlier step did not work")):
        if names := [name.text for name, _, responses, _ in table.rows if responses.text == state]:
            yield f"On Responses, {listed(names, most=len(names))}: {why}."
