"""The first probe: is each protocol served at this base URL, or at another on the same origin?"""

import re
from dataclasses import dataclass

from tapdiff.probe.dialects import Chat, user
from tapdiff.probe.prompts import QUESTION
from tapdiff.probe.session import Reply, Session, UnansweredError, trouble
from tapdiff.probe.verdict import Verdict, said
from tapdiff.tap.exchange import header
from tapdiff.tap.model import Call

REQUESTS = 2  # the two controls
MOST_GUESSES = 6

_ENDPOINT = re.compile(r"/(?:responses|chat/completions|chat|completions|models)$")
_VERSION = re.compile(r"/v\d\w*$")
_DOUBLED = re.compile(r"(/v\d\w*)\1+(?=/|$)")
_UNKNOWN_MODEL_CODES = ("model_not_found", "DeploymentNotFound")


@dataclass(frozen=True)
class Route:
    verdict: Verdict
    call: Call  # the request to the base URL as given
    better_path: str | None = None  # a base path at which the protocol is served, where the given one is wrong
    better_call: Call | None = None


def find_route(session: Session, base_path: str) -> Route:
    reply = session.attempt(user(QUESTION))
    if isinstance(session.dialect, Chat) and _names(reply.call, session.dialect.limit_field):
        session.excuse(reply)
        session.dialect = Chat("max_tokens")  # the only name that older servers know
        reply = session.attempt(user(QUESTION))
    call = reply.call
    if _serves(session, call):
        return Route(_send_controls(session, reply), call)
    verdict = _refusal(call)
    for path in other_base_paths(base_path) if _lacks_route(session, call) else ():
        other = session.excuse(session.attempt(user(QUESTION), base_path=path)).call
        # A wrong key or model shows that the route exists, unless the wrong path gets the same answer.
        if _serves(session, other) or (other.response.error and (other.status == 401 or _lacks_model(session, other))):
            return Route(verdict, call, path, other)
        if other.status is None:
            break
    return Route(verdict, call)


def other_base_paths(path: str) -> list[str]:
    """What the usual mistakes would have been made from, the likeliest first."""
    mended = _DOUBLED.sub(r"\1", _ENDPOINT.sub("", path))
    bare = _VERSION.sub("", mended)
    root = bare.partition("/openai")[0]
    guesses = [mended, f"{bare}/v1", bare, f"{root}/openai/v1", "/v1", "/api/v1", f"{root}/openai"]
    return [guess for guess in dict.fromkeys(guesses) if guess != path][:MOST_GUESSES]


def _send_controls(session: Session, bare: Reply) -> Verdict:
    if bare.call.stream:
        proof = "A request that asked for no stream was answered with one, which the SDKs cannot read."
        return Verdict("faulty", "streams unasked", proof, (said(bare.call),))
    try:
        session.bare = session.require(bare)
        session.briefed = session.ask(session.briefing_for("briefed"))
    except UnansweredError as stop:
        return stop.verdict
    return Verdict("works")


def _serves(session: Session, call: Call) -> bool:
    return call.answered and call.response.shape == session.dialect.protocol


def _refusal(call: Call) -> Verdict:
    if call.status is None or call.status == 429 or call.status >= 500:
        return Verdict("inconclusive", trouble(call), f"The request failed: {trouble(call)}.", (said(call),))
    if call.status < 300:
        kinds = {"html": "a web page", "error": "an error", "chat": "Chat's shape", "responses": "Responses' shape"}
        body = kinds.get(call.response.shape, "no answer")
        return Verdict("faulty", f"{call.status} with {body}", f"It answered {call.status} with {body}.", (said(call),))
    moved = " The redirect was not followed." if header(call.response_headers, "location") else ""
    return Verdict("rejected", trouble(call), f"It answered with status {call.status}.{moved}", (said(call),))


def _lacks_route(session: Session, call: Call) -> bool:
    if call.status is not None and call.status < 300:
        return call.response.shape in ("html", "text", "json", "error")
    return call.status in (301, 302, 303, 307, 308, 404, 405, 501) and not _lacks_model(session, call)


def _lacks_model(session: Session, call: Call) -> bool:
    error = call.response.error
    if error is None or error.code in _UNKNOWN_MODEL_CODES or error.param == "model":
        return error is not None
    # Between slashes, the name is only part of the URL that was not found.
    return bool(re.search(rf"(?<![\w/-]){re.escape(session.model)}(?![\w/-])", error.message))


def _names(call: Call, field: str) -> bool:
    error = call.response.error
    return call.status in (400, 422) and error is not None and (error.param == field or field in error.message)
