"""The first probe: is each protocol served at this base URL, or at another on the same origin?"""

import re
from dataclasses import dataclass, replace

from tapdiff.analysis.findings.evidence import of_answer_text
from tapdiff.probe.prompts import QUESTION
from tapdiff.probe.request_builders import user
from tapdiff.probe.session import ProbeResponse, ProbeResult, ProbeSession, UnansweredError, rejected
from tapdiff.tap.exchange import header
from tapdiff.tap.model import Call
from tapdiff.tap.outcome import describe

BASELINE_REQUESTS = 2
MOST_GUESSES = 6  # enough for each usual mistake, and few enough to send to a server that is not the user's

_ENDPOINT = re.compile(r"/(?:responses|chat/completions|chat|completions|models)$")
_VERSION = re.compile(r"/v\d\w*$")
_DOUBLED = re.compile(r"(/v\d\w*)\1+(?=/|$)")
_UNKNOWN_MODEL_CODES = ("model_not_found", "DeploymentNotFound")
_NO_ROUTE_STATUSES = (301, 302, 303, 307, 308, 404, 405, 501)


@dataclass(frozen=True)
class RouteSearch:
    result: ProbeResult
    call: Call  # the request to the base URL as given
    better_path: str | None = None  # a base path at which the protocol is served, where the given one is wrong
    better_call: Call | None = None


def find_route(session: ProbeSession, base_path: str) -> RouteSearch:
    builder = session.builder
    response = session.attempt(user(QUESTION))
    if builder.older_limit_field and _refuses_field(response.call, builder.limit_field):
        session.excuse(response)
        builder.limit_field = builder.older_limit_field
        response = session.attempt(user(QUESTION))
    call = response.call
    if _is_served(session, call):
        return RouteSearch(_send_baselines(session, response), call)
    result = _failure(call)
    for path in other_base_paths(base_path) if _lacks_route(session, call) else ():
        other = session.excuse(session.attempt(user(QUESTION), base_path=path)).call
        # A refused key or model shows that the route exists.
        is_refused = other.response.error and (other.status == 401 or _lacks_model(session, other))
        if _is_served(session, other) or is_refused:
            return RouteSearch(result, call, path, other)
        if other.status is None:
            break
    return RouteSearch(result, call)


def other_base_paths(path: str) -> list[str]:
    """Return the path with each of the usual mistakes undone, the likeliest first."""
    corrected = _DOUBLED.sub(r"\1", _ENDPOINT.sub("", path))
    bare = _VERSION.sub("", corrected)
    root = bare.partition("/openai")[0]
    guesses = [corrected, f"{bare}/v1", bare, f"{root}/openai/v1", "/v1", "/api/v1", f"{root}/openai"]
    return [guess for guess in dict.fromkeys(guesses) if guess != path][:MOST_GUESSES]


def _send_baselines(session: ProbeSession, bare: ProbeResponse) -> ProbeResult:
    if bare.call.stream:
        proof = "A request that asked for no stream was answered with one, which the SDKs cannot read."
        return ProbeResult("faulty", "streams unasked", proof, (of_answer_text(bare.call),))
    try:
        session.bare = session.require(bare)
        session.briefed = session.ask(session.briefing_for("briefed"))
    except UnansweredError as stop:
        return stop.result
    return ProbeResult("works")


def _is_served(session: ProbeSession, call: Call) -> bool:
    return call.answered and call.response.protocol == session.builder.protocol


def _failure(call: Call) -> ProbeResult:
    evidence = (of_answer_text(call),)
    if call.status is None or call.status == 429 or call.status >= 500:
        return ProbeResult("inconclusive", describe(call), f"The request got {describe(call)}.", evidence)
    if call.status < 300:
        what = "the other protocol's response" if call.answered else describe(call)
        return ProbeResult("faulty", what, f"The request got {what}.", evidence)
    result = rejected(call)
    if header(call.response_headers, "location"):
        return replace(result, proof=f"{result.proof} The redirect was not followed.")
    return result


def _lacks_route(session: ProbeSession, call: Call) -> bool:
    if call.status is not None and call.status < 300:
        return not call.answered and call.response.shape != "empty"
    return call.status in _NO_ROUTE_STATUSES and not _lacks_model(session, call)


def _lacks_model(session: ProbeSession, call: Call) -> bool:
    error = call.response.error
    if error is None or error.code in _UNKNOWN_MODEL_CODES or error.param == "model":
        return error is not None
    # Between slashes, the name is only part of the URL that was not found.
    return bool(re.search(rf"(?<![\w/-]){re.escape(session.model)}(?![\w/-])", error.message))


def _refuses_field(call: Call, field: str) -> bool:
    error = call.response.error
    return call.status in (400, 422) and error is not None and (error.param == field or field in error.message)
