"""What did my gateway do to this traffic?

Each client call is paired with its upstream call (pairing.py), the two are diffed, and each change is graded
(grading/). A table turns graded changes into findings (rules/changes.py). The rules of `check` run on both sides, and
attribution.py says who is at fault for each of their hits.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tapdiff.analysis.check import api_calls
from tapdiff.analysis.check.evaluate import is_api_call
from tapdiff.analysis.check.verdict import SideSummary, left_out, other_requests
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.diff import IgnoredFields
from tapdiff.analysis.findings.finding import Hits, as_ignored, gather
from tapdiff.analysis.findings.formatting import counted, joined, listed, sentences
from tapdiff.analysis.findings.message import Message
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.findings.outcomes import request_line
from tapdiff.analysis.findings.result import Pair, Result, Side
from tapdiff.analysis.findings.terms import title_of
from tapdiff.analysis.gateway.attribution import attribute, check_by_call, on_one_side
from tapdiff.analysis.gateway.grading import Grader
from tapdiff.analysis.gateway.messages import name_everything
from tapdiff.analysis.gateway.pairing import pair, unread_calls
from tapdiff.analysis.gateway.proxied_call import ProxiedCall, server_failed
from tapdiff.analysis.gateway.rejection import Tracer
from tapdiff.analysis.gateway.rules.changes import ignored_changes
from tapdiff.analysis.gateway.rules.registry import (
    CALL_RULES,
    COVERAGE_RULES,
    EVIDENCE_RULES,
    REFUSAL_RULES,
    CheckedCall,
)
from tapdiff.analysis.gateway.tables import FieldTable, delay_table
from tapdiff.analysis.gateway.timing import look_swapped
from tapdiff.analysis.gateway.unpaired import Coverage, explain_unpaired
from tapdiff.analysis.metrics.measures import Measure, measure
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.registry import adapter
from tapdiff.tap.store.capture import StoredCapture


class _Evaluation(NamedTuple):
    hits: Hits
    ignored: Hits
    fields: FieldTable
    compared_a_response: bool


def gateway(client_capture: StoredCapture, upstream_capture: StoredCapture, options: Options) -> Result:
    client = _side(client_capture, "client")
    # A gateway that refused every call leaves the upstream side empty, and that is the finding.
    upstream = _side(upstream_capture, "upstream", may_be_empty=all(map(server_failed, _model_calls(client))))
    pairing = pair(client.traffic, upstream.traffic)
    proxied_calls = pairing.proxied_calls
    if not (proxied_calls or api_calls(client.traffic)):
        raise TapdiffError(
            f"{client_capture.name} holds no model call that tapdiff can read or match to an upstream call"
        )
    if look_swapped(proxied_calls):
        raise TapdiffError(
            f"the captures look swapped, as every call in {upstream_capture.name} starts before its match in "
            f"{client_capture.name} and ends after it: give the client side first"
        )
    coverage = explain_unpaired(pairing, client, options.thresholds.min_paired)
    evaluation = _evaluate(client, upstream, proxied_calls, coverage, options)
    paired = {call for proxied in proxied_calls for call in (proxied.client, proxied.upstream)}
    summaries = {
        side: SideSummary.of(side, [call for call in other_requests(side.traffic) if call not in paired])
        for side in (client, upstream)
    }
    too_few = [hit for side, summary in summaries.items() for hit in summary.too_few_judged(side, options)]
    findings = gather([*evaluation.hits, *too_few])
    unchecked = [line for side, summary in summaries.items() for line in summary.not_checked(side)]
    unchecked += [*_unread(proxied_calls), *_untimed(proxied_calls)]
    if proxied_calls and not evaluation.compared_a_response:
        if any(server_failed(proxied.upstream) for proxied in proxied_calls):
            unchecked.append(Message("What the gateway does to answers, because only failed calls could be compared."))
        elif not any(finding.severity == "error" and finding.rule not in options.ignore for finding in findings):
            findings += gather(EVIDENCE_RULES.evaluate([proxied.client for proxied in proxied_calls]))
    findings += as_ignored(evaluation.ignored, Message("ignore-fields covers it"))
    name_everything(findings)
    return Result(
        "gateway",
        (client, upstream),
        options,
        sentences(
            _scope(client, proxied_calls, coverage), left_out(summaries[client].other_paths, Message("compared"))
        ),
        findings,
        _measures(client, upstream, proxied_calls, options),
        [Pair(proxied.client, proxied.upstream, proxied.matched_by) for proxied in proxied_calls],
        [*pairing.client_only, *pairing.upstream_only],
        [table for table in (evaluation.fields.table(), delay_table(proxied_calls)) if table and table.rows],
        unchecked,
    )


def _side(capture: StoredCapture, label: str, *, may_be_empty: bool = False) -> Side:
    """Return a side, which need hold no call that tapdiff reads if it holds one in another API."""
    side = Side(label, capture, Traffic(capture.calls))
    if any(map(is_api_call, capture.calls)) or not (may_be_empty or unread_calls(side.traffic)):
        SideSummary.of(side).require_calls(side)
    return side


def _model_calls(side: Side) -> list[Call]:
    return api_calls(side.traffic) or unread_calls(side.traffic)


def _evaluate(
    client: Side, upstream: Side, proxied_calls: list[ProxiedCall], coverage: Coverage, options: Options
) -> _Evaluation:
    grader = Grader(client.traffic, upstream.traffic, proxied_calls, IgnoredFields(options.ignore_fields))
    on_client, on_upstream = check_by_call(client), check_by_call(upstream)
    hits, fields, compared_a_response = COVERAGE_RULES.evaluate(coverage), FieldTable(), False
    ignored: Hits = []
    tracer = Tracer(proxied_calls)
    for proxied in proxied_calls:
        graded = grader.grade(proxied)
        fields.add(graded)
        compared_a_response |= graded.compares_responses
        found = on_client.pop(proxied.client, []), on_upstream.pop(proxied.upstream, [])
        checked = CheckedCall(graded, *found, tracer.cause(graded, *found))
        own = _on_call(proxied.client, CALL_RULES.evaluate(checked))
        hits += [*own, *attribute(checked, own)]
        ignored += _on_call(proxied.client, ignored_changes(checked)) if graded.ignored else ()
        for call in (*proxied.attempts, *proxied.rounds):
            on_upstream.pop(call, None)
    for call in coverage.refused:
        hits += _on_call(call, REFUSAL_RULES.evaluate(call, on_client.pop(call, [])))
    for call, _ in coverage.served_wrongly:
        on_client.pop(call, None)
    for side, left in ((client, on_client), (upstream, on_upstream)):
        hits += on_one_side([hit for on_call in left.values() for hit in on_call], side.label)
    return _Evaluation(hits, ignored, fields, compared_a_response)


def _on_call(call: Call, hits: Hits) -> Hits:
    """Return the hits as counting against the client's call, on whichever side their evidence is."""
    return [(rule, replace(hit, calls=(call,))) for rule, hit in hits]


def _measures(client: Side, upstream: Side, proxied_calls: list[ProxiedCall], options: Options) -> list[Measure]:
    jobs = [
        (
            [client.traffic.final(one.client)],
            [upstream.traffic.final(call) for call in (one.upstream, *one.attempts, *one.rounds)],
        )
        for one in proxied_calls
    ]
    return measure([list(side.traffic.billed()) for side in (client, upstream)], options.prices, jobs)


def _scope(client: Side, proxied_calls: list[ProxiedCall], coverage: Coverage) -> Message:
    protocols = dict.fromkeys(
        (one.client.protocol, one.upstream.protocol)
        for one in proxied_calls
        if one.unread or (one.client.protocol and one.upstream.protocol)
    )
    routes = listed(
        joined(" to ", [title_of(adapter(name)) if name else Message("another API") for name in both])
        for both in protocols
    )
    total = len(api_calls(client.traffic)) + sum(not is_api_call(one.client) for one in proxied_calls)
    paired = Message(
        "Paired {:,} of {}" + (" ({})" if routes else ""), len(proxied_calls), counted(total, "client call"), routes
    )
    own = {
        Message("refused"): len(coverage.refused),
        Message("served"): len(coverage.served) + len(coverage.served_wrongly),
    }
    itself = listed(Message("{} {:,}", verb, count) for verb, count in own.items() if count)
    return Message("{}; the gateway {} itself." if itself else "{}.", paired, itself)


def _unread(proxied_calls: list[ProxiedCall]) -> Iterator[Message]:
    if unread := [proxied.unread for proxied in proxied_calls if proxied.unread]:
        yield Message(
            "The fields of {}, because one side uses an API that tapdiff does not read, such as {}. "
            "Only statuses and times were compared.",
            counted(len(unread), "call"),
            request_line(unread[0]),
        )


def _untimed(proxied_calls: list[ProxiedCall]) -> Iterator[Message]:
    if count := sum(not (proxied.client.total_ms and proxied.upstream.total_ms) for proxied in proxied_calls):
        yield Message("The delay added to {}, because the captures have no times for them.", counted(count, "call"))
