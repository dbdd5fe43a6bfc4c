"""The findings of `check` on both sides, each laid at the hop that produced it, and reported once."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tapdiff.analysis.check.rules import evaluate_traffic
from tapdiff.analysis.findings.finding import Hit, Party, Rule, Severity
from tapdiff.analysis.findings.result import Side
from tapdiff.analysis.findings.ruleset import Hits, rank, unexplained
from tapdiff.analysis.gateway.grading.trace import WAY_BACK, overlap
from tapdiff.analysis.gateway.proxied_call import broke, hung_up
from tapdiff.analysis.gateway.rules.registry import Case
from tapdiff.tap.model import Call

# A fault that the gateway only passed on must not fail the gateway.
_LESSER: dict[Severity, Severity] = {"error": "warning", "warning": "note", "note": "note"}
# One side alone cannot show that these lose anything. Where the gateway made them out of sound traffic, they do.
_MISTRANSLATED = (
    *("content-part-of-other-protocol", "tool-turn-of-other-protocol", "chat-field-on-responses"),
    *("tool-result-out-of-order", "tool-result-repeated", "tool-call-in-wrong-form"),
)
_GRAVER: dict[Severity, Severity] = {"error": "error", "warning": "error", "note": "warning"}
# These hold the answer's wrapping against the request, and the wrapping is the gateway's own work.
_OF_THE_ENVELOPE = ("stream-setting-ignored", "answer-in-other-protocol", "setting-not-applied", "usage-missing")
_FROM_THE_COUNTS = ("output-not-counted", "history-ignored")


def check_by_call(side: Side) -> dict[Call | None, Hits]:
    """None holds what is about the whole capture."""
    judged: dict[Call | None, Hits] = defaultdict(list)
    for rule, hit in evaluate_traffic(side.traffic, side.capture.notices):
        whole = (hit.party or rule.party) == "recording" or not hit.subjects
        judged[None if whole else hit.subjects[-1]].append((rule, hit))
    return judged


def on_one_side(judged: Hits, side: Side) -> Iterator[tuple[Rule, Hit]]:
    for rule, hit in judged:
        yield rule, replace(hit, message=f"On the {side.label} side: {hit.message}", cause=f"{side.label} {hit.cause}")


def lay_at_hops(case: Case, own: Hits) -> Iterator[tuple[Rule, Hit]]:
    """`own` is what the gateway's rules found in this crossing. They say all there is to say about a failure."""
    if broke(case.told) or broke(case.said) or hung_up(case.said):
        return
    yield from _from_upstream(case, own)
    yield from _from_client(case, own)


def _explained(rule: Rule, hit: Hit, own: Hits) -> bool:
    return not unexplained([(rule, hit)], own)


def _from_upstream(case: Case, own: Hits) -> Iterator[tuple[Rule, Hit]]:
    request_differs = any(trace.severity == "error" and trace.topic not in WAY_BACK for trace in case.traces)
    for rule, hit in case.on_upstream:
        party = hit.party or rule.party
        if party != "app":
            source: Party = "model" if party == "model" else "provider"
            yield rule, _laid(rule, hit, "Upstream of the gateway", source, lesser=True)
        elif not (
            request_differs or _explained(rule, hit, own) or _also_in(case.on_client, rule, hit) or _traced(hit, case)
        ):
            # A Chat client is given no reasoning item that it could send back.
            unavoidable = rule.name == "reasoning-not-replayed" and case.told.protocol == "chat" != case.said.protocol
            yield rule, _laid(rule, hit, "In the gateway's request, not the app's", "gateway", lesser=unavoidable)


def _from_client(case: Case, own: Hits) -> Iterator[tuple[Rule, Hit]]:
    bound = _bound_to_follow(case)
    answer_differs = any(trace.topic in WAY_BACK and trace.severity != "note" for trace in case.traces)
    for rule, hit in case.on_client:
        party = hit.party or rule.party
        if party == "app":
            yield rule, _laid(rule, hit, "In the app's own request", "app", lesser=True)
        elif (
            rule.name in bound
            or _explained(rule, hit, own)
            or _also_in(case.on_upstream, rule, hit)
            or _traced(hit, case)
        ):
            continue
        elif party == "model" or (_request_paths(hit) and not answer_differs and rule.name not in _OF_THE_ENVELOPE):
            # The request arrived whole and the answer came back whole, even if only this side shows the fault.
            yield rule, _laid(rule, hit, "Seen on the client side", party, lesser=True)
        else:
            yield rule, _laid(rule, hit, "From the gateway, not the upstream", "gateway", lesser=False)


def _bound_to_follow(case: Case) -> set[str]:
    """What the client's side must show when the upstream's answer is of this kind."""
    said = case.said
    counts_kept = not any(trace.topic == "usage" and trace.severity != "note" for trace in case.traces)
    lacking = {
        "usage-missing": said.response.usage is None,
        "stream-buffered": said.stream is None,
        "encrypted-reasoning-missing": not any(item.encrypted for item in said.response.items),
        **dict.fromkeys(_FROM_THE_COUNTS, counts_kept),
        "usage-sums-wrong": counts_kept and any(rule.name == "usage-sums-wrong" for rule, _ in case.on_upstream),
    }
    return {name for name, holds in lacking.items() if holds}


def _severity(rule: Rule, hit: Hit) -> Severity:
    return hit.severity or rule.severity


def _also_in(judged: Hits, rule: Rule, hit: Hit) -> bool:
    """Whether the other side has the same fault, and no milder."""
    return any(other is rule and rank(other, found) <= rank(rule, hit) for other, found in judged)


def _request_paths(hit: Hit) -> list[str]:
    return [one.path for one in hit.evidence if one.place == "request" and one.path]


def _traced(hit: Hit, case: Case) -> bool:
    """Whether it is about a part of the request whose fate is reported, or ignored on purpose."""
    there = [trace for trace in (*case.traces, *case.excused) if trace.topic not in WAY_BACK]
    paths = [spot.path for trace in there for spot in (trace.source, trace.target) if spot]
    return any(overlap(path, other) for path in _request_paths(hit) for other in paths)


def _laid(rule: Rule, hit: Hit, hop: str, party: Party, *, lesser: bool) -> Hit:
    severity = _LESSER[_severity(rule, hit)] if lesser else _severity(rule, hit)
    if party == "gateway" and rule.name in _MISTRANSLATED:
        severity = _GRAVER[severity]
    return replace(hit, message=f"{hop}: {hit.message}", cause=f"{hop} {hit.cause}", party=party, severity=severity)
