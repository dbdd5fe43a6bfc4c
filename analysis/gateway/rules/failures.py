"""Which side a failure came from, and what the gateway made of it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tapdiff.analysis.check.api_errors import has_error
from tapdiff.analysis.check.evaluate import is_api_call
from tapdiff.analysis.diff.paths import without_positions
from tapdiff.analysis.findings.evidence import in_header, of_failure
from tapdiff.analysis.findings.finding import Hit, Hits, Rule, Severity, rank
from tapdiff.analysis.findings.formatting import listed, sentences
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.analysis.findings.outcomes import after_waiting, describe, request_line
from tapdiff.analysis.findings.terms import last_key
from tapdiff.analysis.gateway.proxied_call import broke_off, caller_left, partly_recorded, server_failed
from tapdiff.analysis.gateway.rejection import GATEWAYS_OWN_KEY, Cause
from tapdiff.analysis.gateway.rules.registry import CALL_RULES, REFUSAL_RULES, CheckedCall
from tapdiff.tap.exchange import header
from tapdiff.tap.model import ApiError, Call
from tapdiff.tap.model_names import same_model
from tapdiff.tap.outcome import Outcome, identifier, outcome
from tapdiff.tap.protocols.registry import request_adapter, response_adapter
from tapdiff.tap.retries import RETRY_HEADERS, is_retried_status

rule = CALL_RULES.rule
_ERROR_START = 40  # characters that identify an error's message inside a gateway's wrapping


type _Diagnoses = Sequence[tuple[Rule, Hit]]  # what `check` found in a failed call


def _ending(call: Call) -> Message:
    """Return how a call ended. For a stream, it names the event that came last, or that should have."""
    if call.stream is None or not call.answered:
        return describe(call)
    paths, finish = response_adapter(call).paths, identifier(call.response.wire_finish)
    if outcome(call) in (Outcome.TRUNCATED, Outcome.CLIENT_CLOSED):
        return Message("a stream that stops with no {}", Name(paths.terminal_event))
    if outcome(call) is not Outcome.COMPLETE:
        return describe(call)
    if finish and not paths.terminal_prefix:
        return Message("{} {}", last_key(paths.finish), Name(finish))
    return Message("{}{}", Name(paths.terminal_prefix), Name(finish)) if finish else Message("[DONE]")


def _worst(diagnoses: _Diagnoses) -> tuple[Rule, Hit] | None:
    """Return the hit of `check` that says most about a failure. A note says too little."""
    serious = [(rule, hit) for rule, hit in diagnoses if rule.severity_of(hit) != "note"]
    return min(serious, key=lambda pair: rank(*pair), default=None)


def _ending_before(diagnoses: _Diagnoses, call: Call) -> Message:
    """Return how a call ended, without its status if the diagnosis that follows gives that."""
    ending, worst = _ending(call), _worst(diagnoses)
    status = re.compile(rf"HTTP (?:status is )?{call.status}\b")
    if worst and status.search(ending) and status.search(worst[1].message):
        return Message("an error" if has_error(call) else "an unusable response")
    return ending


def _diagnosed(hit: Hit, diagnoses: _Diagnoses) -> Hit:
    """Return the hit with what `check` makes of the failure, so that it need not be reported again."""
    if not (worst := _worst(diagnoses)):
        return hit
    rule, found = worst
    places = {(one.call, one.place, one.path) for one in found.evidence}
    return replace(
        hit,
        message=sentences(hit.message, found.message),
        evidence=(*found.evidence, *[one for one in hit.evidence if (one.call, one.place, one.path) not in places]),
        cause=f"{hit.cause} {rule.name} {found.cause}",
        fix=hit.fix or found.fix or rule.hint,
    )


@REFUSAL_RULES.rule(
    "error",
    "gateway",
    title="The gateway refused a call",
    fix="Look in the gateway's log and configuration. The provider never saw this call.",
)
def gateway_refused_call(call: Call, diagnoses: Hits) -> Iterator[Hit]:
    """A call failed at the gateway, and nothing went upstream.

    It is a warning if the client retried and got its answer.
    """
    if call.status is None:
        template = "{} got {} from the gateway, and nothing went upstream."
    else:
        template = "The gateway itself answered {} with {}, and nothing went upstream."
    message = Message(template, request_line(call), _ending_before(diagnoses, call))
    recovered = diagnoses and all(rule.severity_of(hit) != "error" for rule, hit in diagnoses)
    yield _diagnosed(Hit(message, (of_failure(call),), _ending(call), "warning" if recovered else None), diagnoses)


@rule(
    "error",
    "gateway",
    title="The upstream rejected the gateway's request",
    fix="Check the base URL and model name that the gateway uses, and how it translates the request.",
)
def gateway_request_rejected(call: CheckedCall) -> Iterator[Hit]:
    """The upstream rejected a request because of something that the gateway wrote, or should have translated.

    The rejected value comes from a change that the gateway made, from its translation, or from something that it gave
    the client in an earlier answer. The gateway is also at fault if it forwards a field, role or type that is valid in
    the client's protocol and that the upstream does not accept. If the error names no field, the request is compared
    with the most similar one that the upstream accepted.
    """
    upstream, cause = call.graded.upstream, call.cause
    if cause and cause.party == "gateway":
        ending = _ending_before(cause.diagnoses, upstream)
        message = Message("The upstream answered the gateway's {} with {}.", request_line(upstream), ending)
        hit = Hit(message, (of_failure(upstream),), _ending(upstream))
        yield _diagnosed(_with_cause(hit, cause), cause.diagnoses)


def _with_cause(hit: Hit, cause: Cause) -> Hit:
    places = [without_positions(one.path) for one in cause.evidence]
    return replace(
        hit,
        message=sentences(hit.message, cause.reason),
        evidence=(*cause.evidence, *hit.evidence),
        cause=" ".join([hit.cause, *places]),
        party=cause.party,
        fix=cause.fix,
    )


@rule(
    "warning",
    "provider",
    title="The upstream failed",
    fix="The gateway is not the cause. Look at the provider, or at the app's request.",
)
def upstream_failed(call: CheckedCall) -> Iterator[Hit]:
    """The upstream failed, and the gateway passed the failure on.

    It is an error if the upstream has no such route, since no call can then succeed through this gateway.
    """
    client, upstream = call.graded.client, call.graded.upstream
    if not server_failed(upstream) or not server_failed(client) or (call.cause and call.cause.party == "gateway"):
        return
    no_route = any(rule.name == "route-missing" for rule, _ in call.on_upstream)
    if not (no_route or call.cause) and (any(gateway_masked_error(call)) or any(gateway_changed_error(call))):
        return
    diagnoses = call.cause.diagnoses if call.cause else call.on_upstream
    source = "The upstream returned" if upstream.status else "The gateway's upstream call got"
    status = Message(" as HTTP {}", client.status) if upstream.status not in (None, client.status) else ""
    message = Message(
        source + " {} for {}, and the gateway passed the failure on{}.",
        _ending_before(diagnoses, upstream),
        request_line(upstream),
        status,
    )
    fix = Message("Check the gateway's API key for this provider.") if upstream.status in GATEWAYS_OWN_KEY else None
    severity: Severity = "error" if no_route else "warning"
    hit = Hit(message, (of_failure(upstream),), _ending(upstream), severity, fix=fix)
    yield _diagnosed(_with_cause(hit, call.cause) if call.cause else hit, diagnoses)


@rule(
    "error",
    "gateway",
    title="The gateway hid an upstream failure",
    fix="Have the gateway pass failures on. Until then, the app cannot tell a broken answer from a complete one.",
)
def gateway_masked_error(call: CheckedCall) -> Iterator[Hit]:
    """The upstream failed or its stream was cut, and the client got no error.

    The client's response ended normally, or its stream stopped without the error that the upstream sent.
    """
    client, upstream = call.graded.client, call.graded.upstream
    if (
        not broke_off(upstream)
        or not is_api_call(client)  # whose body may hold the error
        or partly_recorded(client)
        or caller_left(client)
        or (client.status or 500) >= 300
    ):
        return
    closed_cleanly = upstream.ending in ("upstream-closed", "timeout") and client.ending == "complete"
    swallowed = outcome(client) is Outcome.TRUNCATED and (upstream.response.error is not None or closed_cleanly)
    if swallowed or not server_failed(client):
        cause = "The gateway closed the upstream call, leaving" if caller_left(upstream) else "The upstream returned"
        message = Message(cause + " {}, but the client got {} and no error.", _ending(upstream), _ending(client))
        yield Hit(message, (of_failure(upstream), of_failure(client)), _ending(upstream))


@rule(
    "error",
    "gateway",
    title="The gateway turned an answer into a failure",
    fix="Look in the gateway's log, and at its timeouts. The provider bills for these calls.",
)
def gateway_broke_answer(call: CheckedCall) -> Iterator[Hit]:
    """The upstream did not fail, but the client got an error or a truncated stream."""
    client, upstream = call.graded.client, call.graded.upstream
    if not server_failed(client) or server_failed(upstream) or partly_recorded(upstream):
        return
    ending = _ending_before(call.on_client, client)
    if caller_left(upstream):
        message = Message(
            "The gateway closed the upstream call{}, and gave the client {}.", after_waiting(upstream), ending
        )
    else:
        message = Message(
            "The upstream answered with {}, but the gateway gave the client {}.", _ending(upstream), ending
        )
    if not is_api_call(upstream):
        message = Message(
            "{} The upstream's body uses an API that tapdiff does not read, and may hold an error.", message
        )
    hit = Hit(message, (of_failure(upstream), of_failure(client)), _ending(client))
    yield _diagnosed(hit, call.on_client)


@rule(
    "warning",
    "gateway",
    title="The gateway changed an error",
    fix="Have the gateway pass on the upstream's status, error object and retry headers.",
)
def gateway_changed_error(call: CheckedCall) -> Iterator[Hit]:
    """The error that the client got differs from the one that the upstream returned.

    Clients use the status to decide whether to retry, `retry-after` to decide when, and `error.code` to learn what is
    wrong. It is an error if the new status changes whether a client retries. A gateway may answer 502 for any failure
    on the provider's side.
    """
    client, upstream = call.graded.client, call.graded.upstream
    both_failed = server_failed(upstream) and server_failed(client)
    if not both_failed or upstream.status is None or client.status is None or partly_recorded(client):
        return
    losses, shown = [], [of_failure(upstream), of_failure(client)]
    severity: Severity = "warning"
    if upstream.status != client.status and upstream.status >= 400 and min(upstream.status, client.status) < 500:
        losses.append(Message("the status {}", upstream.status))
        began = client.stream is not None and client.response.error is not None
        misleads = (
            client.status < 400
            or client.status >= 500
            or is_retried_status(upstream.status) != is_retried_status(client.status)
        )
        if misleads and not began and upstream.status not in GATEWAYS_OWN_KEY:
            severity = "error"
    losses += _lost_from_error(upstream, client)
    if client.status >= 400 and not any(header(client.response_headers, name) for name in RETRY_HEADERS):
        for name in RETRY_HEADERS:
            if value := header(upstream.response_headers, name):
                losses.append(Message("the {} header", Name(name)))
                shown += [in_header(upstream, name, value), in_header(client, name, None)]
    if losses:
        message = Message(
            "The upstream returned {} and the client got {}. The gateway did not pass on {}.",
            _ending(upstream),
            _ending(client),
            listed(losses),
        )
        yield Hit(message, tuple(shown), " ".join(losses), severity)


def _lost_from_error(upstream: Call, client: Call) -> Iterator[Message]:
    before, after = upstream.response.error, client.response.error
    if before is None or (after is None and outcome(client) is Outcome.TRUNCATED):
        return
    if (upstream.status or 0) >= 500 and after is not None:
        return  # the provider's own trouble gives the client nothing to act on
    # Each vendor has its own terms for an error, so across two of them only the status and the message can be kept.
    if len({call.protocol and request_adapter(call).vendor for call in (upstream, client)}) == 1:
        yield from _lost_terms(before, after, upstream.status, same_status=client.status == upstream.status != 200)
    renamed = before.message.replace(before.param, after.param) if before.param and after and after.param else None
    passed_on = after.message if after else client.response.excerpt
    if renamed != passed_on and before.message[:_ERROR_START].partition('"')[0] not in passed_on:
        yield Message("error.message")


def _lost_terms(
    before: ApiError, after: ApiError | None, status: int | None, *, same_status: bool
) -> Iterator[Message]:
    kept = (str(status), *((after.code, after.type) if after else ()))
    if (code := identifier(before.code)) and code not in kept:
        yield Message("error.code {}", Name(code))
    elif (kind := identifier(before.type)) and kind not in kept and same_status:
        yield Message("error.type {}", Name(kind))
    if (param := identifier(before.param)) and not (after and after.param):
        yield Message("error.param {}", WirePath(param))


@rule(
    "note",
    "gateway",
    title="The gateway retried a call",
    fix="No action is needed if the gateway is meant to retry. The client waits for every attempt.",
)
def gateway_retried(call: CheckedCall) -> Iterator[Hit]:
    """The gateway retried a call, or fell back to another model or provider.

    It is a warning if another model answered and the response does not say so.
    """
    proxied = call.graded.proxied
    if not (failures := list(filter(broke_off, proxied.attempts))):
        return
    first, last = min(failures, key=lambda attempt: attempt.number), proxied.upstream
    message = Message(
        "The gateway retried after {}, and made {:,} upstream calls for one client call.",
        _ending(first),
        len(failures) + 1,
    )
    severity: Severity = "note"
    if first.model and last.model and not same_model(first.model, last.model):
        message = Message(
            "The gateway fell back from {} to {} after {}.", Name(first.model), Name(last.model), _ending(first)
        )
        reported = call.graded.client.response.model
        if reported and not any(same_model(reported, name) for name in (last.model, last.response.model) if name):
            message, severity = Message("{} Its response still names the model {}.", message, Name(reported)), "warning"
    cause = f"{_ending(first)} {first.model} {last.model}"
    yield Hit(message, (of_failure(first), of_failure(last)), cause, severity)


@rule(
    "warning",
    "gateway",
    title="The gateway sent one call upstream several times",
    fix="Look for hedging, mirroring, or a retry that does not cancel the first attempt.",
)
def gateway_repeated_call(call: CheckedCall) -> Iterator[Hit]:
    """One client call was answered more than once upstream, and the provider bills each answer."""
    proxied = call.graded.proxied
    answered = [one for one in proxied.attempts if one.answered and not broke_off(one)]
    if answered and proxied.client.generates and (proxied.client.value("n") or 1) == 1:
        message = Message(
            "One client call was sent upstream and answered {} times, so a duplicate is billed.", len(answered) + 1
        )
        yield Hit(message, (of_failure(answered[0]), of_failure(proxied.upstream)))
