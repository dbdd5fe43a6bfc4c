"""What did my gateway do to this traffic?

Each client call is paired with its upstream call (pairing.py), the two are diffed, and each change is graded
(grading/). A table turns graded changes into findings (rules/changes.py). The rules of `check` run on both sides, and
attribution.py says who is at fault for each of their hits.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tapdiff.analysis.check import api_calls, side_from
from tapdiff.analysis.check.verdict import left_out, not_checked, other_requests, thin_evidence
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.diff import IgnoredFields
from tapdiff.analysis.findings.finding import Hits, as_ignored, gather
from tapdiff.analysis.findings.formatting import counted, listed
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.findings.result import Pair, Result, Side
from tapdiff.analysis.gateway.attribution import attribute, check_by_call, on_one_side
from tapdiff.analysis.gateway.grading import Grader
from tapdiff.analysis.gateway.messages import name_everything
from tapdiff.analysis.gateway.pairing import pair
from tapdiff.analysis.gateway.proxied_call import ProxiedCall, server_failed
from tapdiff.analysis.gateway.rules import CALL_RULES, COVERAGE_RULES, EVIDENCE_RULES, REFUSAL_RULES
from tapdiff.analysis.gateway.rules.changes import ignored_changes
from tapdiff.analysis.gateway.rules.registry import CheckedCall
from tapdiff.analysis.gateway.tables import FieldTable, delay_table
from tapdiff.analysis.gateway.timing import look_swapped
from tapdiff.analysis.gateway.unpaired import Coverage, explain_unpaired
from tapdiff.analysis.metrics.measures import Measure, measure
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.protocols.registry import adapter
from tapdiff.tap.store.capture import Capture


class _Evaluation(NamedTuple):
    hits: Hits
    ignored: Hits
    fields: FieldTable
    compared_a_response: bool


def gateway(client_capture: Capture, upstream_capture: Capture, options: Options) -> Result:
    client = side_from(client_capture, "client")
    # A gateway that refused every call leaves the upstream side empty, and that is the finding.
    if all(map(server_failed, api_calls(client.traffic))):
        upstream = Side("upstream", upstream_capture, Traffic(upstream_capture.calls))
    else:
        upstream = side_from(upstream_capture, "upstream")
    pairing = pair(client.traffic, upstream.traffic)
    proxied_calls = pairing.proxied_calls
    if look_swapped(proxied_calls):
        names = f"the calls in {upstream_capture.name} enclose those in {client_capture.name}"
        raise TapdiffError(f"{names}: give the client side first")
    coverage = explain_unpaired(pairing, client, options.thresholds.min_paired)
    evaluation = _evaluate(client, upstream, proxied_calls, coverage, options)
    findings = gather([*evaluation.hits, *thin_evidence(client, options), *thin_evidence(upstream, options)])
    unchecked = [*not_checked(client), *not_checked(upstream), *_untimed(proxied_calls)]
    if proxied_calls and not evaluation.compared_a_response:
        if any(server_failed(proxied.upstream) for proxied in proxied_calls):
            unchecked.append("What the gateway does to answers: only failures came back from the upstream.")
        elif not any(finding.severity == "error" and finding.rule not in options.ignore for finding in findings):
            findings += gather(EVIDENCE_RULES.evaluate([proxied.client for proxied in proxied_calls]))
    findings += as_ignored(evaluation.ignored, "ignore-fields covers it")
    name_everything(findings)
    return Result(
        "gateway",
        (client, upstream),
        options,
        _scope(client, proxied_calls, coverage) + left_out(other_requests(client.traffic), "compared"),
        findings,
        _measures(client, upstream, proxied_calls, options),
        [Pair(proxied.client, proxied.upstream, proxied.matched_by) for proxied in proxied_calls],
        [*pairing.client_only, *pairing.upstream_only],
        [table for table in (evaluation.fields.table(), delay_table(proxied_calls)) if table and table.rows],
        unchecked,
    )


def _evaluate(
    client: Side, upstream: Side, proxied_calls: list[ProxiedCall], coverage: Coverage, options: Options
) -> _Evaluation:
    grader = Grader(client.traffic, upstream.traffic, proxied_calls, IgnoredFields(options.ignore_fields))
    on_client, on_upstream = check_by_call(client), check_by_call(upstream)
    hits, fields, compared_a_response = COVERAGE_RULES.evaluate(coverage), FieldTable(), False
    ignored: Hits = []
    for proxied in proxied_calls:
        graded = grader.grade(proxied)
        fields.add(graded)
        compared_a_response |= graded.compares_responses
        checked = CheckedCall(graded, on_client.pop(proxied.client, []), on_upstream.pop(proxied.upstream, []))
        own = CALL_RULES.evaluate(checked)
        hits += [*own, *attribute(checked, own)]
        ignored += ignored_changes(checked) if graded.ignored else ()
        for call in (*proxied.attempts, *proxied.rounds):
            on_upstream.pop(call, None)
    for call in coverage.refused:
        hits += REFUSAL_RULES.evaluate(call, on_client.pop(call, []))
    for call, _ in coverage.served_wrongly:
        on_client.pop(call, None)
    for side, left in ((client, on_client), (upstream, on_upstream)):
        hits += on_one_side([hit for on_call in left.values() for hit in on_call], side)
    return _Evaluation(hits, ignored, fields, compared_a_response)


def _measures(client: Side, upstream: Side, proxied_calls: list[ProxiedCall], options: Options) -> list[Measure]:
    jobs = [
        (
            [client.traffic.final(one.client)],
            [upstream.traffic.final(call) for call in (one.upstream, *one.attempts, *one.rounds)],
        )
        for one in proxied_calls
    ]
    return measure([list(side.traffic.billed()) for side in (client, upstream)], options.prices, jobs)


def _scope(client: Side, proxied_calls: list[ProxiedCall], coverage: Coverage) -> str:
    routes = Counter(
        f"{adapter(one.client.protocol).title} to {adapter(one.upstream.protocol).title}"
        for one in proxied_calls
        if one.client.protocol and one.upstream.protocol
    )
    ways = f" ({listed(routes)})" if routes else ""
    own = {"refused": len(coverage.refused), "served": len(coverage.served) + len(coverage.served_wrongly)}
    itself = listed(f"{verb} {count:,}" for verb, count in own.items() if count)
    paired = f"Paired {len(proxied_calls):,} of {counted(len(api_calls(client.traffic)), 'client call')}{ways}"
    return f"{paired}; the gateway {itself} itself." if itself else f"{paired}."


def _untimed(proxied_calls: list[ProxiedCall]) -> Iterator[str]:
    if count := sum(not (proxied.client.total_ms and proxied.upstream.total_ms) for proxied in proxied_calls):
        yield f"The delay added to {counted(count, 'call')}: the captures have no times for them."
