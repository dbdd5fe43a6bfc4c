"""The findings of `check` on both sides, each attributed to the app, the gateway or the provider, and reported once."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import LiteralString

from tapdiff.analysis.check import evaluate_traffic
from tapdiff.analysis.diff.paths import overlap, without_positions
from tapdiff.analysis.findings.finding import Hit, Hits, Party, Rule, Severity, Stage, rank
from tapdiff.analysis.findings.message import Message, Name
from tapdiff.analysis.findings.result import Side
from tapdiff.analysis.findings.suppression import suppress
from tapdiff.analysis.gateway.grading import GradedCall
from tapdiff.analysis.gateway.grading.graded import Aspect
from tapdiff.analysis.gateway.proxied_call import broke_off, server_failed
from tapdiff.analysis.gateway.rules.changes import RESPONSE_FAMILY
from tapdiff.analysis.gateway.rules.registry import CheckedCall
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.base import Feature
from tapdiff.tap.protocols.registry import request_adapter, response_adapter

# A fault that the gateway only passed on must not fail the gateway.
_LESSER: dict[Severity, Severity] = {"error": "warning", "warning": "note", "note": "note"}
# One side alone cannot show that these lose anything. Where the gateway made them out of sound traffic, they do.
_MISTRANSLATED = (
    *("content-part-of-other-protocol", "tool-turn-of-other-protocol", "chat-field-on-responses"),
    *("tool-result-out-of-order", "tool-result-repeated", "tool-call-in-wrong-form"),
)
_GRAVER: dict[Severity, Severity] = {"error": "error", "warning": "error", "note": "warning"}
# These check the response's envelope against the request, and the envelope is the gateway's own work.
_OF_THE_ENVELOPE = ("stream-setting-ignored", "answer-in-other-protocol", "setting-not-applied", "usage-missing")
# No change to the items or the counts brings these about, so a finding on that stage does not cover them.
_INDEPENDENT = (
    *("answer-field-missing", "json-mislabelled", "usage-in-other-names", "setting-not-applied"),
    *("response-id-reused", "item-id-reused", "call-id-too-long", "stored-response-differs"),
)
# The app causes these, but only behind this upstream, so they are the gateway's to repair too.
_TO_REPAIR = ("prompt-cache-defeated",)
_BY_THE_APP = "Caused by the app, not the gateway"
_FROM_THE_COUNTS = ("output-not-counted", "history-ignored")


def check_by_call(side: Side) -> dict[Call | None, Hits]:
    """Return the hits of `check` by their call. None has those about the whole capture."""
    by_call: dict[Call | None, Hits] = defaultdict(list)
    for rule, hit in evaluate_traffic(side.traffic, side.capture.notices):
        whole = rule.party_of(hit) == "recording" or not hit.subjects
        by_call[None if whole else hit.subjects[-1]].append((rule, hit))
    return by_call


def on_one_side(hits: Hits, label: str) -> Iterator[tuple[Rule, Hit]]:
    for rule, hit in hits:
        message = Message("On the {} side: {}", Name(label), hit.message)
        yield rule, replace(hit, message=message, cause=f"{label} {hit.cause}")


def attribute(call: CheckedCall, own: Hits) -> Iterator[tuple[Rule, Hit]]:
    """Yield the hits of `check` that the gateway's own hits on the call do not cover, each with who is at fault."""
    client, upstream = call.graded.client, call.graded.upstream
    if server_failed(client) or broke_off(upstream):
        return  # the rules about failures include what `check` found
    if call.graded.proxied.unread:  # with one side unread, nothing shows where a fault arose
        for label, hits in (("client", call.on_client), ("upstream", call.on_upstream)):
            yield from on_one_side(hits, label)
        return
    yield from _from_upstream(call, own)
    yield from _from_client(call, own)


def _uncovered(rule: Rule, hit: Hit, own: Hits, reason: str | None) -> bool:
    causes = [] if rule.name in _INDEPENDENT else [cause for cause in own if cause[1].root_cause]
    return bool(suppress([(rule, hit)], causes, covered={rule.name: reason} if reason else None))


def _from_upstream(call: CheckedCall, own: Hits) -> Iterator[tuple[Rule, Hit]]:
    graded = call.graded
    request_differs = any(entry.severity == "error" and not entry.aspect.in_response for entry in graded.reported)
    # What the gateway did to the response came later, so it explains nothing upstream.
    causes = [(rule, hit) for rule, hit in own if rule.family != RESPONSE_FAMILY]
    for rule, hit in call.on_upstream:
        party = rule.party_of(hit)
        if party != "app":
            source: Party = "model" if party == "model" else "provider"
            yield _attributed(rule, hit, "Caused by the upstream, not the gateway", source, lesser=True)
            continue
        reason = "the gateway's change to the request is an error already" if request_differs else None
        if not _uncovered(rule, hit, causes, reason or _reported_elsewhere(rule, hit, call.on_client, graded)):
            continue
        if rule.stage is Stage.CONTENT:  # it follows from a field that crossed unchanged, such as an output limit
            yield _attributed(rule, hit, _BY_THE_APP, "app", lesser=True)
        else:
            # The client got no reasoning item that it could have sent back.
            unavoidable = rule.name == "reasoning-not-replayed" and not _has_reasoning_items(graded.client)
            where = "Caused by the gateway's request, not the app's"
            yield _attributed(rule, hit, where, "gateway", lesser=unavoidable)


def _has_reasoning_items(call: Call) -> bool:
    return call.protocol is None or request_adapter(call).has(Feature.REASONING_ITEMS)


def _from_client(call: CheckedCall, own: Hits) -> Iterator[tuple[Rule, Hit]]:
    if not call.on_client:
        return
    graded, unavoidable = call.graded, _follows_from_upstream(call)
    answer_differs = any(entry.aspect.in_response and entry.severity != "note" for entry in graded.reported)
    for rule, hit in call.on_client:
        party = rule.party_of(hit)
        if party == "app":
            yield _attributed(rule, hit, _BY_THE_APP, "app", lesser=rule.name not in _TO_REPAIR)
            continue
        reason = "it follows from what the upstream sent" if rule.name in unavoidable else None
        if not _uncovered(rule, hit, own, reason or _reported_elsewhere(rule, hit, call.on_upstream, graded)):
            continue
        if rule.name == "setting-not-applied" and _crossed(hit, graded):
            where = "The field went upstream correctly, so only the gateway's echo is wrong"
            yield _attributed(rule, replace(hit, severity="note"), where, "gateway")
        elif party == "model" or (_request_paths(hit) and not answer_differs and rule.name not in _OF_THE_ENVELOPE):
            # The request arrived whole and the answer came back whole, even if only this side shows the fault.
            yield _attributed(rule, hit, "Seen on the client side", party, lesser=True)
        else:
            yield _attributed(rule, hit, "Caused by the gateway, not the upstream", "gateway")


def _follows_from_upstream(call: CheckedCall) -> set[str]:
    """Return the rules that the client's side must trip when the upstream's response is of this kind."""
    upstream = call.graded.upstream
    counts_kept = not any(entry.aspect is Aspect.USAGE and entry.severity != "note" for entry in call.graded.reported)
    follows = {
        "usage-missing": upstream.response.usage is None,
        "stream-buffered": upstream.stream is None,
        "encrypted-reasoning-missing": not any(item.encrypted for item in upstream.response.items),
        **dict.fromkeys(_FROM_THE_COUNTS, counts_kept),
        "usage-sums-wrong": counts_kept and any(rule.name == "usage-sums-wrong" for rule, _ in call.on_upstream),
    }
    return {name for name, holds in follows.items() if holds}


def _reported_elsewhere(rule: Rule, hit: Hit, other_side: Hits, graded: GradedCall) -> str | None:
    """Return why a hit says nothing new, if it does not."""
    if any(other is rule and rank(other, found) <= rank(rule, hit) for other, found in other_side):
        return "the other side has the same fault"
    entries = [entry for entry in (*graded.reported, *graded.ignored) if not entry.aspect.in_response]
    # A note does not stand in for a graver finding about the same field.
    entries = [entry for entry in entries if entry.severity != "note" or rule.severity_of(hit) != "error"]
    changed = [location.path for entry in entries for location in entry.locations]
    if any(overlap(path, other) for path in _request_paths(hit) for other in changed):
        return "the gateway's change to that field is reported or ignored"
    return None


def _crossed(hit: Hit, graded: GradedCall) -> bool:
    """Return whether the table of fields has the field of a hit about an echo, and none of it as lost."""
    path = without_positions(hit.evidence[-1].path).removeprefix(response_adapter(graded.client).paths.terminal_prefix)
    in_request = [entry for entry in graded.entries if not entry.aspect.in_response]
    entries = [entry for entry in in_request if overlap(path, entry.field.partition(" ")[0])]
    return bool(entries) and not any(entry.severity and entry.change and not entry.change.keys for entry in entries)


def _request_paths(hit: Hit) -> list[str]:
    return [one.path for one in hit.evidence if one.place == "request" and one.path]


def _attributed(rule: Rule, hit: Hit, where: LiteralString, party: Party, *, lesser: bool = False) -> tuple[Rule, Hit]:
    severity = rule.severity_of(hit)
    if lesser:
        severity = _LESSER[severity]
    if party == "gateway" and rule.name in _MISTRANSLATED:
        severity = _GRAVER[severity]
    message = Message(where + ": {}", hit.message)
    return rule, replace(hit, message=message, cause=f"{where} {hit.cause}", party=party, severity=severity)
