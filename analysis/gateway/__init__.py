"""What did my gateway do to this traffic?"""

from collections import Counter
from collections.abc import Iterator

from tapdiff.analysis.check import api_calls, blind_spots, side_from
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.finding import gather
from tapdiff.analysis.findings.formatting import counted, listed
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.findings.result import Pair, Result, Side
from tapdiff.analysis.findings.ruleset import Hits
from tapdiff.analysis.gateway.attribution import check_by_call, lay_at_hops, on_one_side
from tapdiff.analysis.gateway.messages import name_everything
from tapdiff.analysis.gateway.pairing import pair
from tapdiff.analysis.gateway.proxied_call import ProxiedCall, broke
from tapdiff.analysis.gateway.rules import COVERAGE_RULES, CROSSING_RULES, EVIDENCE_RULES, REFUSAL_RULES
from tapdiff.analysis.gateway.rules.registry import Case
from tapdiff.analysis.gateway.tables import FateTally, delay_table
from tapdiff.analysis.gateway.timing import look_swapped
from tapdiff.analysis.gateway.tracing import Tracer
from tapdiff.analysis.gateway.unpaired import Coverage, account_for
from tapdiff.analysis.metrics.measures import measure
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.protocols.fieldmap import TITLES
from tapdiff.tap.store.capture import Capture


def gateway(client: Capture, upstream: Capture, options: Options) -> Result:
    near = side_from(client, "client")
    # A gateway that refused every call leaves the upstream side empty, and that is the finding.
    all_refused = all(map(broke, api_calls(near.traffic)))
    far = Side("upstream", upstream, Traffic(upstream.calls)) if all_refused else side_from(upstream, "upstream")
    pairing = pair(near.traffic, far.traffic)
    proxied_calls = pairing.proxied_calls
    if look_swapped(proxied_calls):
        raise TapdiffError(f"the calls in {upstream.name} enclose those in {client.name}: give the client side first")
    coverage = account_for(pairing, options.thresholds.min_paired)
    tally = FateTally()
    tracer = Tracer(near, far, proxied_calls, options.ignore_fields)
    findings = gather(_judge(near, far, proxied_calls, coverage, tally, tracer))
    fails = any(finding.severity == "error" and finding.rule not in options.ignore for finding in findings)
    not_checked = [*blind_spots(near), *blind_spots(far), *_untimed(proxied_calls)]
    if proxied_calls and not any(map(tracer.compares_answers, proxied_calls)):
        if any(broke(proxied.upstream) for proxied in proxied_calls):
            not_checked.append("What the gateway does to answers: only failures came back from the upstream.")
        elif not fails:
            findings += gather(EVIDENCE_RULES.evaluate([proxied.client for proxied in proxied_calls]))
    name_everything(findings)
    return Result(
        "gateway",
        (near, far),
        options,
        _scope(near, proxied_calls, coverage),
        findings,
        measure([list(side.traffic.billed()) for side in (near, far)], options.prices),
        [Pair(proxied.client, proxied.upstream, proxied.matched_by) for proxied in proxied_calls],
        [*pairing.client_only, *pairing.upstream_only],
        [table for table in (tally.table(), delay_table(proxied_calls)) if table and table.rows],
        not_checked,
    )


def _judge(
    near: Side, far: Side, proxied_calls: list[ProxiedCall], coverage: Coverage, tally: FateTally, tracer: Tracer
) -> Hits:
    on_client, on_upstream = check_by_call(near), check_by_call(far)
    hits = COVERAGE_RULES.evaluate(coverage)
    for proxied in proxied_calls:
        traces = tracer.traces(proxied)
        tally.add(proxied.client, traces)
        case = Case(
            proxied,
            *tracer.answers(proxied),
            [trace for trace in traces if trace.severity],
            [trace for trace in traces if trace.ignored],
            [trace for trace in traces if not trace.severity and trace.fate not in ("kept", "translated")],
            on_client.pop(proxied.client, []),
            on_upstream.pop(proxied.upstream, []),
        )
        own = CROSSING_RULES.evaluate(case)
        hits += [*own, *lay_at_hops(case, own)]
        for call in (*proxied.attempts, *proxied.rounds):
            on_upstream.pop(call, None)
    for call in coverage.refused:
        hits += REFUSAL_RULES.evaluate(call, on_client.pop(call, []))
    for call, _ in coverage.misserved:
        on_client.pop(call, None)
    for side, left in ((near, on_client), (far, on_upstream)):
        hits += on_one_side([hit for judged in left.values() for hit in judged], side)
    return hits


def _scope(near: Side, proxied_calls: list[ProxiedCall], coverage: Coverage) -> str:
    routes = Counter(
        f"{TITLES[one.client.protocol]} to {TITLES[one.upstream.protocol]}"
        for one in proxied_calls
        if one.client.protocol and one.upstream.protocol
    )
    ways = f" ({listed(routes)})" if routes else ""
    own = {"refused": len(coverage.refused), "served": len(coverage.served) + len(coverage.misserved)}
    itself = listed(f"{verb} {count:,}" for verb, count in own.items() if count)
    paired = f"Paired {len(proxied_calls):,} of {counted(len(api_calls(near.traffic)), 'client call')}{ways}"
    return f"{paired}; the gateway {itself} itself." if itself else f"{paired}."


def _untimed(proxied_calls: list[ProxiedCall]) -> Iterator[str]:
    if count := sum(not (proxied.client.total_ms and proxied.upstream.total_ms) for proxied in proxied_calls):
        yield f"The delay added to {counted(count, 'call')}: the captures have no times for them."
