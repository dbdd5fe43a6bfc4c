"""What did my gateway do to this traffic?"""

from collections import Counter
from collections.abc import Iterator

from analysis.check import api_calls, blind_spots, side_from
from analysis.findings import gather
from analysis.gateway.crossing import Crossing, broke
from analysis.gateway.fates import Tracer
from analysis.gateway.hops import check_by_call, lay_at_hops, on_one_side
from analysis.gateway.pairing import pair
from analysis.gateway.rules import COVERAGE_RULES, CROSSING_RULES, EVIDENCE_RULES, REFUSAL_RULES
from analysis.gateway.rules.books import Case
from analysis.gateway.strays import Coverage, account_for
from analysis.gateway.tables import FateTally, delay_table
from analysis.gateway.timing import look_swapped
from analysis.gateway.wording import name_everything
from analysis.measures import measure
from analysis.options import Options
from analysis.phrases import counted, listed
from analysis.result import Pair, Result, Side
from analysis.rulebook import Hits
from analysis.traffic import Traffic
from tap.errors import TapdiffError
from tap.protocols.fieldmap import TITLES
from tap.store.capture import Capture


def gateway(client: Capture, upstream: Capture, options: Options) -> Result:
    near = side_from(client, "client")
    # A gateway that refused every call leaves the upstream side empty, and that is the finding.
    all_refused = all(map(broke, api_calls(near.traffic)))
    far = Side("upstream", upstream, Traffic(upstream.calls)) if all_refused else side_from(upstream, "upstream")
    pairing = pair(near.traffic, far.traffic)
    crossings = pairing.crossings
    if look_swapped(crossings):
        raise TapdiffError(f"the calls in {upstream.name} enclose those in {client.name}: give the client side first")
    coverage = account_for(pairing, options.thresholds.min_paired)
    tally = FateTally()
    tracer = Tracer(near, far, crossings, options.ignore_fields)
    findings = gather(_judge(near, far, crossings, coverage, tally, tracer))
    fails = any(finding.severity == "error" and finding.rule not in options.ignore for finding in findings)
    not_checked = [*blind_spots(near), *blind_spots(far), *_untimed(crossings)]
    if crossings and not any(map(tracer.compares_answers, crossings)):
        if any(broke(crossing.upstream) for crossing in crossings):
            not_checked.append("What the gateway does to answers: only failures came back from the upstream.")
        elif not fails:
            findings += gather(EVIDENCE_RULES.judge([crossing.client for crossing in crossings]))
    name_everything(findings)
    return Result(
        "gateway",
        (near, far),
        options,
        _scope(near, crossings, coverage),
        findings,
        measure([list(side.traffic.billed()) for side in (near, far)], options.prices),
        [Pair(crossing.client, crossing.upstream, crossing.matched_by) for crossing in crossings],
        [*pairing.client_only, *pairing.upstream_only],
        [table for table in (tally.table(), delay_table(crossings)) if table and table.rows],
        not_checked,
    )


def _judge(
    near: Side, far: Side, crossings: list[Crossing], coverage: Coverage, tally: FateTally, tracer: Tracer
) -> Hits:
    on_client, on_upstream = check_by_call(near), check_by_call(far)
    hits = COVERAGE_RULES.judge(coverage)
    for crossing in crossings:
        traces = tracer.traces(crossing)
        tally.add(crossing.client, traces)
        case = Case(
            crossing,
            *tracer.answers(crossing),
            [trace for trace in traces if trace.severity],
            [trace for trace in traces if trace.ignored],
            [trace for trace in traces if not trace.severity and trace.fate not in ("kept", "translated")],
            on_client.pop(crossing.client, []),
            on_upstream.pop(crossing.upstream, []),
        )
        own = CROSSING_RULES.judge(case)
        hits += [*own, *lay_at_hops(case, own)]
        for call in (*crossing.attempts, *crossing.rounds):
            on_upstream.pop(call, None)
    for call in coverage.refused:
        hits += REFUSAL_RULES.judge(call, on_client.pop(call, []))
    for call, _ in coverage.misserved:
        on_client.pop(call, None)
    for side, left in ((near, on_client), (far, on_upstream)):
        hits += on_one_side([hit for judged in left.values() for hit in judged], side)
    return hits


def _scope(near: Side, crossings: list[Crossing], coverage: Coverage) -> str:
    routes = Counter(
        f"{TITLES[one.client.protocol]} to {TITLES[one.upstream.protocol]}"
        for one in crossings
        if one.client.protocol and one.upstream.protocol
    )
    ways = f" ({listed(routes)})" if routes else ""
    own = {"refused": len(coverage.refused), "served": len(coverage.served) + len(coverage.misserved)}
    itself = listed(f"{verb} {count:,}" for verb, count in own.items() if count)
    paired = f"Paired {len(crossings):,} of {counted(len(api_calls(near.traffic)), 'client call')}{ways}"
    return f"{paired}; the gateway {itself} itself." if itself else f"{paired}."


def _untimed(crossings: list[Crossing]) -> Iterator[str]:
    if count := sum(not (crossing.client.total_ms and crossing.upstream.total_ms) for crossing in crossings):
        yield f"The delay added to {counted(count, 'call')}: the captures have no times for them."
