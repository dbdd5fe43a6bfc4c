"""Which side a failure came from, and what the gateway made of it."""

from collections.abc import Iterator
from dataclasses import replace

from tapdiff.analysis.check.evaluate import is_api_call
from tapdiff.analysis.diff.paths import without_positions
from tapdiff.analysis.findings.evidence import in_header, of_failure
from tapdiff.analysis.findings.finding import Hit, Hits, Severity, rank
from tapdiff.analysis.findings.formatting import counted, listed
from tapdiff.analysis.findings.outcomes import describe
from tapdiff.analysis.gateway.messages import route
from tapdiff.analysis.gateway.proxied_call import caller_left, partly_recorded, server_failed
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


def _ending(call: Call) -> str:
    """Return how a call ended. For a stream, it names the event that came last, or that should have."""
    if call.stream is None or not call.answered:
        return describe(call)
    paths, finish = response_adapter(call).paths, identifier(call.response.wire_finish)
    if outcome(call) in (Outcome.TRUNCATED, Outcome.CLIENT_CLOSED):
        return f"a stream that stops with no {paths.terminal_event}"
    if outcome(call) is not Outcome.COMPLETE:
        return describe(call)
    if finish and not paths.terminal_prefix:
        return f"{paths.finish.rpartition('.')[2]} {finish}"
    return f"{paths.terminal_prefix}{finish}" if finish else "[DONE]"


def _diagnosed(hit: Hit, diagnoses: Hits) -> Hit:
    """Return the hit with what `check` makes of the failure, so that it need not be reported again."""
    serious = [(rule, found) for rule, found in diagnoses if (found.severity or rule.severity) != "note"]
    if not serious:
        return hit
    rule, found = min(serious, key=lambda pair: rank(*pair))
    places = {(one.call, one.place, one.path) for one in found.evidence}
    return replace(
        hit,
        message=f"{hit.message} {found.message}",
        evidence=(*found.evidence, *[one for one in hit.evidence if (one.call, one.place, one.path) not in places]),
        cause=f"{hit.cause} {rule.name} {found.cause}",
        fix=hit.fix or found.fix or rule.fix,
    )


@REFUSAL_RULES.rule("error", "gateway", fix="Look in the gateway's log and configuration, not at the provider.")
def gateway_refused_call(call: Call, diagnoses: Hits) -> Iterator[Hit]:
    """A call failed at the gateway, and nothing went upstream.

    It is a warning if the client tried again and got its answer.
    """
    if call.status is None:
        message = f"{route(call)} got {_ending(call)} from the gateway, and nothing went upstream."
    else:
        message = f"The gateway itself answered {route(call)} with {_ending(call)}: nothing went upstream."
    recovered = diagnoses and all((hit.severity or rule.severity) != "error" for rule, hit in diagnoses)
    yield _diagnosed(
        Hit(message, (of_failure(call),), _ending(call), "warning" if recovered else None, calls=(call,)), diagnoses
    )


@rule("error", "gateway", fix="Fix the request that the gateway builds: its base URL, model name or translation.")
def gateway_request_rejected(call: CheckedCall) -> Iterator[Hit]:
    """The upstream rejected a request over something that the gateway wrote, or should have translated.

    The rejected value is traced to a change that the gateway made, to its translation, or to something that it gave
    the client in an earlier answer. A field, role or type that the client's protocol has and the upstream does not take
    is the gateway's to translate. Where the error names nothing, the most similar accepted request is compared.
    """
    upstream, cause = call.graded.upstream, call.cause
    if cause and cause.party == "gateway":
        message = f"The upstream answered the gateway's {route(upstream)} with {_ending(upstream)}."
        hit = Hit(message, (of_failure(upstream),), _ending(upstream), calls=(call.graded.proxied.client,))
        yield _diagnosed(_with_cause(hit, cause), cause.diagnoses or [])


def _with_cause(hit: Hit, cause: Cause) -> Hit:
    places = [without_positions(one.path) for one in cause.evidence]
    return replace(
        hit,
        message=f"{hit.message} {cause.reason}".strip(),
        evidence=(*cause.evidence, *hit.evidence),
        cause=" ".join([hit.cause, *places]),
        party=cause.party,
        fix=cause.fix,
    )


@rule("warning", "provider", fix="The gateway is not the cause: look at the provider, or at what the app asked.")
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
    source = "The upstream gave" if upstream.status else "The gateway's call upstream got"
    status = f" as HTTP {client.status}" if upstream.status not in (None, client.status) else ""
    message = f"{source} {_ending(upstream)} for {route(upstream)}, and the gateway passed the failure on{status}."
    fix = "Check the key that the gateway holds for the provider." if upstream.status in GATEWAYS_OWN_KEY else None
    severity: Severity = "error" if no_route else "warning"
    hit = Hit(
        message, (of_failure(upstream),), _ending(upstream), severity, fix=fix, calls=(call.graded.proxied.client,)
    )
    if call.cause:
        yield _diagnosed(_with_cause(hit, call.cause), call.cause.diagnoses or [])
    else:
        yield _diagnosed(hit, call.on_upstream)


@rule(
    "error",
    "gateway",
    fix="Have the gateway pass failures on. Until then, the app cannot tell a broken answer from a whole one.",
)
def gateway_masked_error(call: CheckedCall) -> Iterator[Hit]:
    """The upstream failed or broke off, and the client got no error.

    The client got a normal ending, or a stream that stops without the error that the upstream gave.
    """
    client, upstream = call.graded.client, call.graded.upstream
    if (
        not (server_failed(upstream) or caller_left(upstream))
        or not is_api_call(client)  # whose body may hold the error
        or partly_recorded(client)
        or caller_left(client)
        or (client.status or 500) >= 300
    ):
        return
    closed_cleanly = upstream.ending in ("upstream-closed", "timeout") and client.ending == "complete"
    swallowed = outcome(client) is Outcome.TRUNCATED and (upstream.response.error is not None or closed_cleanly)
    if swallowed or not server_failed(client):
        cause = "The gateway hung up on the upstream, leaving" if caller_left(upstream) else "The upstream gave"
        message = f"{cause} {_ending(upstream)}, but the client got {_ending(client)} and no error."
        yield Hit(
            message, (of_failure(upstream), of_failure(client)), _ending(upstream), calls=(call.graded.proxied.client,)
        )


@rule("error", "gateway", fix="Look in the gateway's log, and at its timeouts. The provider bills for these calls.")
def gateway_broke_answer(call: CheckedCall) -> Iterator[Hit]:
    """The upstream was answering, and the client got an error or a stream with no end."""
    client, upstream = call.graded.client, call.graded.upstream
    if not server_failed(client) or server_failed(upstream) or partly_recorded(upstream):
        return
    if caller_left(upstream):
        after = f" after {upstream.total_ms / 1000:.1f} s" if upstream.total_ms else ""
        message = f"The gateway hung up on the upstream{after}, and gave the client {_ending(client)}."
    else:
        message = f"The upstream answered with {_ending(upstream)}, but the gateway gave the client {_ending(client)}."
    if not is_api_call(upstream):
        message += " The upstream's body is in an API that tapdiff does not read, and may hold an error."
    hit = Hit(message, (of_failure(upstream), of_failure(client)), _ending(client), calls=(call.graded.proxied.client,))
    yield _diagnosed(hit, call.on_client)


@rule("warning", "gateway", fix="Have the gateway pass on the upstream's status, error object and retry headers.")
def gateway_changed_error(call: CheckedCall) -> Iterator[Hit]:
    """The client got another error than the upstream gave.

    Clients decide by the status whether to try again, by `retry-after` when, and by `error.code` what to fix. A new
    status that changes the first of these is an error. A gateway may answer 502 for any failure of the provider's own.
    """
    client, upstream = call.graded.client, call.graded.upstream
    if (
        not (server_failed(upstream) and server_failed(client))
        or upstream.status is None
        or client.status is None
        or partly_recorded(client)
    ):
        return
    losses, shown = [], [of_failure(upstream), of_failure(client)]
    severity: Severity = "warning"
    if upstream.status != client.status and upstream.status >= 400 and min(upstream.status, client.status) < 500:
        losses.append(f"the status {upstream.status}")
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
                losses.append(f"the {name} header")
                shown += [in_header(upstream, name, value), in_header(client, name, None)]
    if losses:
        message = (
            f"The upstream gave {_ending(upstream)} and the client got {_ending(client)}, without {listed(losses)}."
        )
        yield Hit(message, tuple(shown), " ".join(losses), severity, calls=(call.graded.proxied.client,))


def _lost_from_error(upstream: Call, client: Call) -> Iterator[str]:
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
        yield "error.message"


def _lost_terms(before: ApiError, after: ApiError | None, status: int | None, *, same_status: bool) -> Iterator[str]:
    kept = (str(status), *((after.code, after.type) if after else ()))
    if identifier(before.code) and before.code not in kept:
        yield f"error.code {before.code}"
    elif identifier(before.type) and before.type not in kept and same_status:
        yield f"error.type {before.type}"
    if identifier(before.param) and not (after and after.param):
        yield f"error.param {before.param}"


@rule("note", "gateway", fix="Nothing, if the gateway is meant to try again. The client waits for every try.")
def gateway_retried(call: CheckedCall) -> Iterator[Hit]:
    """The gateway tried a call again, or fell back to another model or provider.

    It is a warning if another model answered and the response does not say so.
    """
    proxied = call.graded.proxied
    if not (failures := [attempt for attempt in proxied.attempts if server_failed(attempt) or caller_left(attempt)]):
        return
    first, last = min(failures, key=lambda attempt: attempt.number), proxied.upstream
    message = f"The gateway tried again after {_ending(first)}: {counted(len(failures) + 1, 'upstream call')} for one."
    severity: Severity = "note"
    if first.model and last.model and not same_model(first.model, last.model):
        message = f"The gateway fell back from {first.model} to {last.model} after {_ending(first)}."
        reported = call.graded.client.response.model
        if reported and not any(same_model(reported, name) for name in (last.model, last.response.model) if name):
            message, severity = f"{message} Its response still names the model {reported}.", "warning"
    cause = f"{_ending(first)} {first.model} {last.model}"
    yield Hit(message, (of_failure(first), of_failure(last)), cause, severity, calls=(proxied.client,))


@rule("warning", "gateway", fix="Look for hedging, mirroring, or a retry that does not cancel the first try.")
def gateway_repeated_call(call: CheckedCall) -> Iterator[Hit]:
    """One client call was answered more than once upstream, and the provider bills each answer."""
    proxied = call.graded.proxied
    answered = [one for one in proxied.attempts if one.answered and not server_failed(one) and not caller_left(one)]
    if answered and proxied.client.generates and (proxied.client.value("n") or 1) == 1:
        message = f"One client call was sent upstream, and answered, {len(answered) + 1} times: a duplicate is billed."
        yield Hit(message, (of_failure(answered[0]), of_failure(proxied.upstream)), calls=(proxied.client,))
