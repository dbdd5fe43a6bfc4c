"""The first probe: is each protocol served at this base URL, or at another on the same origin?"""

import re
from dataclasses import dataclass, replace

from tapdiff.analysis.check.api_errors import error_is, error_names
from tapdiff.analysis.check.error_signatures import NO_ROUTE_STATUSES, REDIRECT_STATUSES, ErrorKind
from tapdiff.analysis.findings.evidence import of_answer_text
from tapdiff.analysis.findings.message import Message
from tapdiff.analysis.findings.outcomes import describe
from tapdiff.probe.prompts import QUESTION
from tapdiff.probe.request_builders import user
from tapdiff.probe.session import ProbeResponse, ProbeResult, ProbeSession, UnansweredError, is_unavailable, refused
from tapdiff.tap.exchange import header
from tapdiff.tap.model import Call

BASELINE_REQUESTS = 4  # two, and the same two as streams if those fail
MOST_GUESSES = 6  # enough for each usual mistake, and few enough to send to a server that is not the user's

_ENDPOINT = re.compile(r"/(?:responses|chat/completions|chat|completions|models)$")
_VERSION = re.compile(r"/v\d\w*$")
_DOUBLED = re.compile(r"(/v\d\w*)\1+(?=/|$)")
_WRONG_PATH_STATUSES = (*REDIRECT_STATUSES, *NO_ROUTE_STATUSES)


@dataclass(frozen=True)
class RouteSearch:
    result: ProbeResult
    call: Call  # the request to the base URL as given
    better_path: str | None = None  # a base path at which the protocol is served, where the given one is wrong
    better_call: Call | None = None


def find_route(session: ProbeSession, base_path: str) -> RouteSearch:
    builder = session.builder
    response = session.attempt(user(QUESTION))
    if builder.older_limit_field and response.is_bad_request and error_names(response.call, builder.limit_field):
        session.excuse(response)
        builder.limit_field = builder.older_limit_field
        response = session.attempt(user(QUESTION))
    call = response.call
    result = _send_baselines(session, response) if _has_answer(session, call) else _failure(call)
    if result.works:
        return RouteSearch(result, call)
    if _may_work_streamed(session, call) and _switch_to_streams(session):
        return RouteSearch(replace(result, detail=Message("{}, but streams work", result.detail)), call)
    for path in other_base_paths(base_path) if _lacks_route(session, call) else ():
        other = session.excuse(session.attempt(user(QUESTION), base_path=path)).call
        # A refused key or model shows that the route exists.
        is_refused = other.response.error and (other.status == 401 or _lacks_model(session, other))
        if _has_answer(session, other) or is_refused:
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
    if bare.call.stream and not session.always_streams:
        proof = Message("A request without stream: true got a stream, which the SDKs cannot read.")
        return ProbeResult("faulty", Message("streams without being asked"), proof, (of_answer_text(bare.call),))
    try:
        session.bare = session.require(bare)
        session.briefed = session.ask(session.briefing_for("briefed"))
    except UnansweredError as stop:
        return stop.result
    session.is_served = True
    return ProbeResult("works")


def _may_work_streamed(session: ProbeSession, call: Call) -> bool:
    """Return whether the failure may be that of plain calls alone, and not of the address, key, quota or model."""
    if call.ending == "no-connection" or call.response.shape == "html" or _lacks_model(session, call):
        return False
    return call.status not in (401, 402, 403, 429, *_WRONG_PATH_STATUSES)


def _switch_to_streams(session: ProbeSession) -> bool:
    """Stream every request from now on, if that works."""
    start, session.always_streams = len(session.calls), True
    response = session.attempt(user(QUESTION))
    if response.call.stream and _has_answer(session, response.call) and _send_baselines(session, response).works:
        return True
    session.excused.update(session.calls[start:])  # the plain call shows the same fault
    session.always_streams = False
    return False


def _has_answer(session: ProbeSession, call: Call) -> bool:
    return call.answered and call.response.protocol == session.builder.protocol


def _failure(call: Call) -> ProbeResult:
    evidence = (of_answer_text(call),)
    if call.status is None or (is_unavailable(call) and call.status not in (401, 402)):
        return ProbeResult("inconclusive", describe(call), Message("The request got {}.", describe(call)), evidence)
    if call.status < 300:
        what = Message("the other protocol's response") if call.answered else describe(call)
        return ProbeResult("faulty", what, Message("The request got {}.", what), evidence)
    result = refused(call)
    if header(call.response_headers, "location"):
        return replace(result, proof=Message("{} The redirect was not followed.", result.proof))
    return result


def _lacks_route(session: ProbeSession, call: Call) -> bool:
    if call.status is not None and call.status < 300:
        return not call.answered and call.response.shape != "empty"
    return call.status in _WRONG_PATH_STATUSES and not _lacks_model(session, call)


def _lacks_model(session: ProbeSession, call: Call) -> bool:
    error = call.response.error
    if error is None or error_is(call, ErrorKind.UNKNOWN_MODEL) or error.param == "model":
        return error is not None
    # Between slashes, the name is only part of the URL that was not found.
    return bool(re.search(rf"(?<![\w/-]){re.escape(session.model)}(?![\w/-])", error.message))
