"""Which hop a failure came from, and what the gateway made of it."""

from collections.abc import Iterator
from dataclasses import replace

from tapdiff.analysis.check.rules.registry import FAILURE_RULES
from tapdiff.analysis.findings.finding import ABSENT, SEVERITIES, Evidence, Hit, Place, Rule, Severity
from tapdiff.analysis.findings.formatting import counted, listed
from tapdiff.analysis.findings.ruleset import Hits
from tapdiff.analysis.gateway.grading.answer import finish_spot
from tapdiff.analysis.gateway.grading.models import same_model
from tapdiff.analysis.gateway.grading.trace import WAY_BACK, Trace, overlap
from tapdiff.analysis.gateway.messages import evidence, sentence
from tapdiff.analysis.gateway.proxied_call import broke, cut_off, hung_up, unrecorded
from tapdiff.analysis.gateway.rules.registry import CROSSING_RULES, REFUSAL_RULES, Case
from tapdiff.analysis.metrics.measures import says_done
from tapdiff.tap.exchange import header
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.fieldmap import BY_PATH, STRUCTURE
from tapdiff.tap.protocols.routes import address

rule = CROSSING_RULES.rule
_WRONG_ROUTE = (404, 405)
_GATEWAYS_OWN_KEY = (401, 403)
_RETRIED = (408, 409, 429)  # by the SDKs, beside every 5xx
_MISSHAPEN = ("unknown_parameter", "missing_required_parameter", "invalid_type", "empty_array")
_SCAFFOLDING = (".id", ".type", ".role", ".status")
_RETRY_HEADERS = ("retry-after", "retry-after-ms")


def outcome(call: Call) -> str:
    """How a call ended, for the middle of a sentence."""
    error = call.response.error
    code = error and (error.code or error.type)
    details = [
        *([code] if code and code != str(call.status) else []),
        *([error.param] if error and error.param else []),
    ]
    named = f" ({', '.join(details)})" if details else ""
    if call.status is None:
        return f"no response ({call.ending})"
    if call.status >= 300:
        return f"HTTP {call.status}{named}"
    if error or call.response.finish == "failed":
        return f"an error{named} under HTTP {call.status}"
    if not call.answered:
        return f"HTTP {call.status} with no answer in its body ({call.response.shape})"
    if cut_off(call) or hung_up(call):
        end = "finish_reason" if call.response.shape == "chat" else "response.completed"
        return f"a stream that stops with no {end}"
    told = finish_spot(call).value
    return (
        f"response.{told}" if call.stream and call.response.shape == "responses" else f"HTTP {call.status} and {told}"
    )


def _shown(call: Call) -> Evidence:
    if error := call.response.error:
        place: Place = "response" if error.position is None else "event"
        return Evidence(call, place, error.path, error.message, error.position)
    if call.answered:
        return Evidence(call, "response", *finish_spot(call), public=True)
    return Evidence(call, "response", value=call.response.excerpt or call.failure or ABSENT)


def _diagnosed(hit: Hit, judged: Hits) -> Hit:
    """Adds what `check` makes of the failure, so that it need not be reported again."""
    serious = [(rule, found) for rule, found in judged if (found.severity or rule.severity) != "note"]
    if not serious:
        return hit
    rule, found = min(serious, key=lambda pair: SEVERITIES.index(pair[1].severity or pair[0].severity))
    places = {(one.call, one.place, one.path) for one in found.evidence}
    return replace(
        hit,
        message=f"{hit.message} {found.message}",
        evidence=(*found.evidence, *[one for one in hit.evidence if (one.call, one.place, one.path) not in places]),
        cause=f"{hit.cause} {rule.name} {found.cause}",
        fix=hit.fix or found.fix or rule.fix,
    )


def _route(call: Call) -> str:
    return f"{call.method} {address(call.url).path}"


@REFUSAL_RULES.rule("error", "gateway", fix="Look in the gateway's log and configuration, not at the provider.")
def gateway_refused_call(call: Call, judged: Hits) -> Iterator[Hit]:
    """A call failed at the gateway, and nothing went upstream.

    It is a warning if the client tried again and got its answer.
    """
    if call.status is None:
        message = f"{_route(call)} got {outcome(call)} from the gateway, and nothing went upstream."
    else:
        message = f"The gateway itself answered {_route(call)} with {outcome(call)}: nothing went upstream."
    mended = judged and all((hit.severity or rule.severity) != "error" for rule, hit in judged)
    yield _diagnosed(Hit(message, (_shown(call),), outcome(call), "warning" if mended else None, calls=(call,)), judged)


@rule("error", "gateway", fix="Mend the request that the gateway builds: its base URL, model name or translation.")
def gateway_request_rejected(case: Case) -> Iterator[Hit]:
    """The upstream rejected a request for something that the gateway chose: the URL, the model, or a field."""
    said = case.said
    if not broke(said) or not (blame := _blame(case)):
        return
    reason, shown, judged = blame
    message = f"The upstream answered the gateway's {_route(said)} with {outcome(said)}. {reason}".strip()
    hit = Hit(message, (*shown, _shown(said)), outcome(said), calls=(case.proxied.client,))
    yield _diagnosed(hit, judged)


def _blame(case: Case) -> tuple[str, tuple[Evidence, ...], Hits] | None:
    said = case.said
    if not (400 <= (said.status or 0) < 500 or said.response.shape == "html") or (said.status or 0) >= 500:
        return None
    if trace := next((trace for trace in (*case.traces, *case.harmless) if _is_named(trace, said)), None):
        return sentence(trace), tuple(evidence(case, trace)), []
    if param := _of_the_translation(case.proxied.client, said):
        return f"The gateway's translation chose {param}, not the client.", (), case.on_upstream
    if _missed_the_api(said) and (asked := _route(case.proxied.client)) != _route(said):
        shown = Evidence(said, "url", value=address(said.url).path, public=True)
        return f"The client had called {asked}.", (shown,), case.on_upstream
    # What `check` finds wrong with the upstream request itself, and did not find in the client's.
    known = {rule.name for rule in FAILURE_RULES.rules} | {rule.name for rule, _ in case.on_client}
    new = [(rule, hit) for rule, hit in case.on_upstream if rule.name not in known and _is_apps_error(rule, hit)]
    return ("", (), new) if new and said.status not in _GATEWAYS_OWN_KEY else None


def _of_the_translation(client: Call, said: Call) -> str | None:
    """The rejected parameter, if its name or shape is at fault and not a value that the client gave."""
    error = said.response.error
    if not (error and error.param and said.protocol) or client.protocol == said.protocol:
        return None
    if field := BY_PATH[said.protocol].get(error.param):
        has_another_name = error.param != field.paths(said.protocol)[0]
        return error.param if has_another_name and error.code == "unsupported_parameter" else None
    built = any(overlap(error.param, name) for name in STRUCTURE[said.protocol]) and ".parameters" not in error.param
    return error.param if built and (error.code in _MISSHAPEN or error.param.endswith(_SCAFFOLDING)) else None


def _is_apps_error(rule: Rule, hit: Hit) -> bool:
    return (hit.party or rule.party, hit.severity or rule.severity) == ("app", "error")


def _missed_the_api(call: Call) -> bool:
    """Whether the path is at fault, and not something that the request names."""
    error = call.response.error
    about_a_thing = error and (error.param or "model" in f"{error.code} {error.message}".lower())
    no_route = call.status in _WRONG_ROUTE and not about_a_thing
    return call.generates and (no_route or (call.status == 200 and call.response.shape == "html"))


def _is_named(trace: Trace, said: Call) -> bool:
    """Whether the upstream's error is about something that the gateway put there or took away."""
    error = said.response.error
    if error is None or trace.topic in WAY_BACK or trace.target is None:
        return False
    if trace.topic == "model":
        return error.param == "model" or (said.status in (400, 404) and trace.target.value in error.message)
    if error.param is None:
        return any(f"{quote}{trace.target.path}{quote}" in error.message for quote in "'\"`")
    # An error about all the input, such as its length, does not point at a slight change inside it.
    about_all = error.param in STRUCTURE[said.protocol or "responses"]
    return overlap(trace.target.path, error.param) and (trace.severity == "error" or not about_all)


@rule("warning", "provider", fix="The gateway is not the cause: look at the provider, or at what the app asked.")
def upstream_failed(case: Case) -> Iterator[Hit]:
    """The upstream failed, and the gateway passed the failure on.

    It is an error if the upstream has no such route, since no call can then succeed through this gateway.
    """
    told, said = case.told, case.said
    if not broke(said) or not broke(told) or _blame(case):
        return
    no_route = any(rule.name == "route-missing" for rule, _ in case.on_upstream)
    if not no_route and (any(gateway_masked_error(case)) or any(gateway_changed_error(case))):
        return
    source = "The upstream gave" if said.status else "The gateway's call upstream got"
    message = f"{source} {outcome(said)} for {_route(said)}, and the gateway passed the failure on."
    fix = "Check the key that the gateway holds for the provider." if said.status in _GATEWAYS_OWN_KEY else None
    severity: Severity = "error" if no_route else "warning"
    hit = Hit(message, (_shown(said),), outcome(said), severity, fix=fix, calls=(case.proxied.client,))
    yield _diagnosed(hit, case.on_upstream)


@rule(
    "error",
    "gateway",
    fix="Have the gateway pass failures on. Until then, the app cannot tell a broken answer from a whole one.",
)
def gateway_masked_error(case: Case) -> Iterator[Hit]:
    """The upstream failed or broke off, and the client was not told.

    The client got a normal ending, or a stream that stops without the error that the upstream gave.
    """
    told, said = case.told, case.said
    if not (broke(said) or hung_up(said)) or unrecorded(told) or hung_up(told) or (told.status or 500) >= 300:
        return
    closed_cleanly = said.ending in ("upstream-closed", "timeout") and told.ending == "complete"
    swallowed = cut_off(told) and (said.response.error is not None or closed_cleanly)
    if swallowed or not broke(told):
        got = "[DONE]" if told.response.finish is None and says_done(told) else outcome(told)
        cause = "The gateway hung up on the upstream, leaving" if hung_up(said) else "The upstream gave"
        message = f"{cause} {outcome(said)}, but the client got {got} and no error."
        yield Hit(message, (_shown(said), _shown(told)), outcome(said), calls=(case.proxied.client,))


@rule("error", "gateway", fix="Look in the gateway's log, and at its timeouts. The provider bills for these calls.")
def gateway_broke_answer(case: Case) -> Iterator[Hit]:
    """The upstream was answering, and the client got an error or a stream with no end."""
    told, said = case.told, case.said
    if not broke(told) or broke(said) or unrecorded(said):
        return
    if hung_up(said):
        after = f" after {said.total_ms / 1000:.1f} s" if said.total_ms else ""
        message = f"The gateway hung up on the upstream{after}, and gave the client {outcome(told)}."
    else:
        message = f"The upstream answered with {outcome(said)}, but the gateway gave the client {outcome(told)}."
    hit = Hit(message, (_shown(said), _shown(told)), outcome(told), calls=(case.proxied.client,))
    yield _diagnosed(hit, case.on_client)


@rule("warning", "gateway", fix="Have the gateway pass on the upstream's status, error object and retry headers.")
def gateway_changed_error(case: Case) -> Iterator[Hit]:
    """The client got another error than the upstream gave.

    Clients decide by the status whether to try again, by `retry-after` when, and by `error.code` what to mend. A new
    status that changes the first of these is an error. A gateway may answer 502 for any failure of the provider's own.
    """
    told, said = case.told, case.said
    if not (broke(said) and broke(told)) or said.status is None or told.status is None or unrecorded(told):
        return
    losses, shown = [], [_shown(said), _shown(told)]
    severity: Severity = "warning"
    if said.status != told.status and said.status >= 400 and min(said.status, told.status) < 500:
        losses.append(f"the status {said.status}")
        began = told.stream is not None and told.response.error is not None
        misleads = told.status < 400 or told.status >= 500 or _is_retried(said.status) != _is_retried(told.status)
        if misleads and not began and said.status not in _GATEWAYS_OWN_KEY:
            severity = "error"
    losses += _lost_from_error(said, told)
    if told.status >= 400 and not any(header(told.response_headers, name) for name in _RETRY_HEADERS):
        for name in _RETRY_HEADERS:
            if value := header(said.response_headers, name):
                losses.append(f"the {name} header")
                shown += [Evidence(said, "header", name, value, public=True), Evidence(told, "header", name)]
    if losses:
        message = f"The upstream gave {outcome(said)} and the client got {outcome(told)}, without {listed(losses)}."
        yield Hit(message, tuple(shown), " ".join(losses), severity, calls=(case.proxied.client,))


def _is_retried(status: int) -> bool:
    return status in _RETRIED or status >= 500


def _lost_from_error(said: Call, told: Call) -> Iterator[str]:
    before, after = said.response.error, told.response.error
    if before is None or (after is None and cut_off(told)):
        return
    if (said.status or 0) >= 500 and after is not None:
        return  # the provider's own trouble gives the client nothing to act on
    kept = (str(said.status), *((after.code, after.type) if after else ()))
    if before.code and before.code not in kept:
        yield f"error.code {before.code}"
    elif before.type and before.type not in kept and told.status == said.status != 200:
        yield f"error.type {before.type}"
    if before.param and not (after and after.param):
        yield f"error.param {before.param}"
    renamed = before.message.replace(before.param, after.param) if before.param and after and after.param else None
    passed_on = after.message if after else told.response.excerpt
    if renamed != passed_on and before.message[:40].partition('"')[0] not in passed_on:
        yield "error.message"


@rule("note", "gateway", fix="Nothing, if the gateway is meant to try again. The client waits for every try.")
def gateway_retried(case: Case) -> Iterator[Hit]:
    """The gateway tried a call again, or fell back to another model or provider.

    It is a warning if another model answered and the response does not say so.
    """
    proxied = case.proxied
    if not (failures := [call for call in proxied.attempts if broke(call) or hung_up(call)]):
        return
    first, last = min(failures, key=lambda call: call.number), proxied.upstream
    message = f"The gateway tried again after {outcome(first)}: {counted(len(failures) + 1, 'upstream call')} for one."
    severity: Severity = "note"
    if first.model and last.model and not same_model(first.model, last.model):
        message = f"The gateway fell back from {first.model} to {last.model} after {outcome(first)}."
        reported = case.told.response.model
        if reported and not any(same_model(reported, name) for name in (last.model, last.response.model) if name):
            message, severity = f"{message} Its response still names the model {reported}.", "warning"
    cause = f"{outcome(first)} {first.model} {last.model}"
    yield Hit(message, (_shown(first), _shown(last)), cause, severity, calls=(proxied.client,))


@rule("warning", "gateway", fix="Look for hedging, mirroring, or a retry that does not cancel the first try.")
def gateway_repeated_call(case: Case) -> Iterator[Hit]:
    """One client call was answered more than once upstream, and the provider bills each answer."""
    proxied = case.proxied
    answered = [call for call in proxied.attempts if call.answered and not broke(call) and not hung_up(call)]
    if answered and proxied.client.generates and (proxied.client.value("n") or 1) == 1:
        message = f"One client call was sent upstream, and answered, {len(answered) + 1} times: a duplicate is billed."
        yield Hit(message, (_shown(answered[0]), _shown(proxied.upstream)), calls=(proxied.client,))
