"""The findings of `check` on both sides, each laid at the hop that produced it, and reported once."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from analysis.findings import Hit, Party, Rule, Severity
from analysis.gateway.crossing import broke, hung_up
from analysis.gateway.fates.trace import WAY_BACK
from analysis.gateway.rules.books import Case, Judged
from analysis.result import Side
from analysis.rules import judge_traffic
from tap.model import Call

# A fault that the gateway only passed on must not fail the gateway.
_LESSER: dict[Severity, Severity] = {"error": "warning", "warning": "note", "note": "note"}


def check_by_call(side: Side) -> dict[Call | None, Judged]:
    """None holds what is about the whole capture."""
    judged: dict[Call | None, Judged] = defaultdict(list)
    for rule, hit in judge_traffic(side.traffic, side.capture.notices):
        whole = (hit.party or rule.party) == "recording" or not hit.subjects
        judged[None if whole else hit.subjects[-1]].append((rule, hit))
    return judged


def on_one_side(judged: Judged, side: Side) -> Iterator[tuple[Rule, Hit]]:
    for rule, hit in judged:
        yield rule, replace(hit, message=f"On the {side.label} side: {hit.message}", cause=f"{side.label} {hit.cause}")


def lay_at_hops(case: Case, own: Judged) -> Iterator[tuple[Rule, Hit]]:
    """`own` is what the gateway's rules found in this crossing. They say all there is to say about a failure."""
    if broke(case.told) or broke(case.said) or hung_up(case.said):
        return
    explained = {name for rule, _ in own for name in rule.explains}
    serious = [trace for trace in case.traces if trace.severity == "error"]
    request_differs = any(trace.topic not in WAY_BACK for trace in serious)
    on_client, on_upstream = ({rule.name for rule, _ in judged} for judged in (case.on_client, case.on_upstream))
    for rule, hit in case.on_upstream:
        party = hit.party or rule.party
        if party != "app":
            source: Party = "model" if party == "model" else "provider"
            yield rule, _laid(rule, hit, "Upstream of the gateway", source, lesser=True)
        elif rule.name not in on_client and rule.name not in explained and not request_differs:
            yield rule, _laid(rule, hit, "In the gateway's request, not the app's", "gateway", lesser=False)
    for rule, hit in case.on_client:
        party = hit.party or rule.party
        if party == "app":
            yield rule, _laid(rule, hit, "In the app's own request", "app", lesser=True)
        elif rule.name in on_upstream or rule.name in explained or _follows_from_request(hit, case):
            continue
        elif party == "model" or _needs_the_echo(hit, case):
            yield rule, _laid(rule, hit, "Seen on the client side", party, lesser=True)
        else:
            yield rule, _laid(rule, hit, "From the gateway, not the upstream", "gateway", lesser=False)


def _follows_from_request(hit: Hit, case: Case) -> bool:
    """Whether it is about a part of the request that is known not to have arrived."""
    paths = [one.path for one in hit.evidence if one.place == "request" and one.path]
    lost = [trace.source.path for trace in case.traces if trace.source and trace.topic not in WAY_BACK]
    return any(path.startswith(other) or other.startswith(path) for path in paths for other in lost)


def _needs_the_echo(hit: Hit, case: Case) -> bool:
    """A request that arrived whole and was not obeyed is not the gateway's doing, even if only this side shows it."""
    answer_differs = any(trace.topic in WAY_BACK for trace in case.traces)
    return not answer_differs and any(one.place == "request" for one in hit.evidence)


def _laid(rule: Rule, hit: Hit, hop: str, party: Party, *, lesser: bool) -> Hit:
    severity = hit.severity or rule.severity
    message, cause = f"{hop}: {hit.message}", f"{hop} {hit.cause}"
    return replace(hit, message=message, cause=cause, party=party, severity=_LESSER[severity] if lesser else severity)
