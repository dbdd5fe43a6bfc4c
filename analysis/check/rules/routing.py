"""Calls that never reached a model, diagnosed by their path, their error and the rest of the capture."""

import re
from collections.abc import Iterator
from urllib.parse import parse_qs

from tapdiff.analysis.check.api_errors import describe_exchange, error_evidence, error_is, has_no_route, missed_the_api
from tapdiff.analysis.check.error_signatures import AUTH_STATUSES, NO_ROUTE_STATUSES, ErrorKind
from tapdiff.analysis.check.rules.registry import CALL_RULES, FAILURE_RULES, OPENAI_PROTOCOLS, OTHER_RULES
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.check.working_routes import WorkingRoute, base_path, host_record
from tapdiff.analysis.findings.evidence import at_url, in_answer, in_header
from tapdiff.analysis.findings.finding import Hit, Stage
from tapdiff.analysis.findings.formatting import listed
from tapdiff.tap.exchange import header
from tapdiff.tap.model import Call
from tapdiff.tap.outcome import Outcome, outcome
from tapdiff.tap.protocols.registry import protocols_of, request_adapter, response_adapter
from tapdiff.tap.protocols.routes import address
from tapdiff.tap.protocols.sse import DONE
from tapdiff.tap.retries import TIMEOUT_STATUSES

RULES = FAILURE_RULES.at(Stage.ROUTE)

_VERSION = re.compile(r"/v\d")
_DOUBLED = re.compile(
    r"""
      (/[^/]+(?:/[^/]+)?) \1 (?=/|$)     # one or two segments twice
    | /v\d\w* (?:/openai|/api)? /v\d\w* (?=/)  # two versions
    | /(?:chat/completions|responses|messages)/ (?:v\d+/)? (?:chat/completions|responses|messages)$  # two endpoints
    | //\w+                              # a base URL that ends in a slash
    """,
    re.VERBOSE,
)
_SEARCHED_PATH_LENGTH = 500  # the back-reference makes the search quadratic
_FIRST_AZURE_RESPONSES = "2025-03-01"
_PROXY_STATUS_MEANINGS = {
    **dict.fromkeys(NO_ROUTE_STATUSES, "has no route for this path"),
    **dict.fromkeys(AUTH_STATUSES, "blocked the call"),
    **dict.fromkeys(TIMEOUT_STATUSES, "hit its timeout while it waited for the API"),
    413: "found the body too large (in nginx, client_max_body_size)",
    429: "applied a rate limit of its own",
}


@RULES.rule(
    "error",
    "app",
    fix="End the base URL at the version, with no slash or endpoint after it, and let only one layer add the prefix.",
    fixes={
        "anthropic": "End the base URL before /v1 for Anthropic's SDKs, which add /v1/messages themselves.",
        "gemini": "End the base URL before /v1beta for Google's SDKs, which add it, and name the model without "
        "models/.",
    },
    root_cause=True,
    explains=("azure-path-wrong", "stored-object-gone"),
)
def path_doubled(subject: Subject) -> Iterator[Hit]:
    """The path holds its version prefix or its endpoint twice, as in `/v1/v1/responses`.

    The base URL already has what the SDK or a gateway then adds.
    """
    call = subject.call
    if missed_the_api(call) and (found := _DOUBLED.search(address(call.url).path[-_SEARCHED_PATH_LENGTH:])):
        yield Hit(f"{describe_exchange(call)}. The path is doubled at {found[0]}.", error_evidence(call))


@RULES.rule(
    "error",
    "app",
    fix="Use the base URL https://RESOURCE.openai.azure.com/openai/v1/ with no api-version, and name the deployment "
    "in model.",
    protocols=("chat", "responses"),
    root_cause=True,
)
def azure_path_wrong(subject: Subject) -> Iterator[Hit]:
    """An Azure call has a path or `api-version` that Azure does not serve.

    Chat lives under `/openai/deployments/NAME/`, but Responses does not: it is `/openai/v1/responses`, or
    `/openai/responses` with an `api-version` from 2025-03-01-preview on.
    """
    call = subject.call
    origin, path, query = address(call.url)
    version = parse_qs(query).get("api-version", [""])[0]
    on_azure = (
        ".azure." in origin or version or "/openai/deployments/" in path or header(call.request_headers, "api-key")
    )
    if not on_azure or not (missed_the_api(call) or (call.status == 400 and error_is(call, ErrorKind.API_VERSION))):
        return
    dated, on_responses = version[:1].isdigit(), call.protocol == "responses"
    if on_responses and "/deployments/" in path:
        fault = "Azure's Responses route has no /deployments/ segment: it is /openai/v1/responses"
    elif "/openai/" not in path and "/models/" not in path:
        fault = "Azure's routes begin with /openai, as in /openai/v1/responses"
    elif "/openai/v1/" in path and dated:
        fault = f"/openai/v1/ takes no dated api-version, and this call has {version[:30]}"
    elif "/openai/v1/" not in path and not version:
        fault = "Outside /openai/v1/, Azure needs an api-version, and this call has none"
    elif (on_responses and dated and version < _FIRST_AZURE_RESPONSES) or error_is(call, ErrorKind.API_VERSION):
        fault = f"api-version {version[:30]} does not have this route: Responses needs 2025-03-01-preview or later"
    else:
        return
    yield Hit(f"{describe_exchange(call)}. {fault}.", error_evidence(call), cause=fault.partition(" ")[0])


@RULES.rule(
    "error",
    "app",
    fix="Correct the base URL.",
    fixes=dict.fromkeys(OPENAI_PROTOCOLS, "Correct the base URL. It usually ends in /v1."),
    root_cause=True,
    symptom_of=(Stage.ROUTE, Stage.REQUEST),
    explains=("route-missing",),
)
def base_path_wrong(subject: Subject) -> Iterator[Hit]:
    """The path lacks its version prefix, or has another prefix than the calls that worked.

    Many gateways answer such a path with their web console and status 200.
    """
    call = subject.call
    if not (missed_the_api(call) and call.generates and call.protocol and call.url):
        return
    path = address(call.url).path
    api, base = request_adapter(call), base_path(call)
    endpoint = path.removeprefix(base) if re.search(api.endpoint_pattern, path) else api.endpoint
    working = host_record(subject).routes
    # A deployment's prefix on Azure is no guide to any other path.
    routes = [route for route in working if "/deployments/" not in route.base]
    if any(route.base == base for route in routes):
        return
    if routes := [route for route in routes if route.protocol in protocols_of(api.vendor)]:
        right = max(routes, key=lambda route: route.protocol == call.protocol)
        fault = f"Calls to this host work under {right.base or '/'}, so the path is most likely {right.base}{endpoint}"
        yield Hit(f"{describe_exchange(call)}. {fault}.", (at_url(working[right]), *error_evidence(call)))
    elif not _VERSION.search(path) and "/openai/" not in path:
        fault = f"The path has no version prefix, and is most likely {base}{api.version}{endpoint}"
        yield Hit(f"{describe_exchange(call)}. {fault}.", error_evidence(call))


@RULES.rule(
    "error",
    "server",
    fix="Add the route to the proxy, upgrade the server to a version that has it, or put a translating gateway first.",
    root_cause=True,
    symptom_of=(Stage.ROUTE, Stage.REQUEST),
)
def route_missing(subject: Subject) -> Iterator[Hit]:
    """The host has no such route, most often none for Responses although Chat works.

    The capture's other calls are the evidence. Where the same route also answered, only some of the servers behind
    the host have it.
    """
    call = subject.call
    if not has_no_route(call) or not (call.protocol or call.generates):
        return
    base = base_path(call)
    title = request_adapter(call).title if call.protocol else "this call"
    same = sibling = None
    if call.protocol:
        working = host_record(subject).routes
        same = working.get(WorkingRoute(base, call.protocol))
        sibling = next((worked for route, worked in working.items() if route.base == base), None)
    if not call.generates:
        fault = "The host does not have this part of the API"
    elif same:
        fault = "The same route answered other calls, so only some of the servers or models behind it have it"
    elif sibling:
        fault = f"{address(sibling.url).path} works on the same host, so it has no route for {title}"
    elif call.response.shape == "html":
        return
    else:
        fault = f"The host seems to have no route for {title}, though no call that worked is there to confirm it"
    worked = same or sibling
    evidence = (*([at_url(worked)] if worked else []), *error_evidence(call))
    yield Hit(f"{describe_exchange(call)}. {fault}.", evidence, cause=call.operation)


@CALL_RULES.rule(
    "error",
    "app",
    fix="Move to Responses, with Conversations in place of threads.",
    stage=Stage.ROUTE,
    root_cause=True,
    explains=("path-doubled",),
)
def assistants_api_retired(subject: Subject) -> Iterator[Hit]:
    """The app calls the Assistants API, which OpenAI has retired.

    It is a warning where a host still answers.
    """
    call = subject.call
    if call.operation == "assistants":
        gone = call.status in (*NO_ROUTE_STATUSES, 410)
        yield Hit(
            f"{describe_exchange(call)}. The Assistants API (assistants, threads and runs) is retired.",
            error_evidence(call) if gone else (at_url(call),),
            severity=None if gone else "warning",
        )


@RULES.rule(
    "error",
    "gateway",
    fix="Look in that proxy's log and configuration: its routes, upstream, timeouts and limit on body size.",
    stage=Stage.TRANSPORT,
    root_cause=True,
    symptom_of=(Stage.ROUTE,),
)
def proxy_page(subject: Subject) -> Iterator[Hit]:
    """A proxy in front of the API answered with an error page of its own.

    The API's errors are JSON, so an HTML page means that the call did not reach it, or its answer did not come back.
    """
    call = subject.call
    if call.response.shape != "html" or (call.status or 0) < 400:
        return
    meaning = _PROXY_STATUS_MEANINGS.get(call.status or 0, "got no answer from the API behind it")
    yield Hit(f"{describe_exchange(call)}. A front proxy {meaning}.", error_evidence(call), cause=str(call.status))


@OTHER_RULES.rule(
    "warning",
    "server",
    fix="Have the proxy pass the Upgrade header on, answer it with 426, or turn WebSockets off in the client.",
)
def websocket_refused(call: Call) -> Iterator[Hit]:
    """The upgrade to a WebSocket on `/responses` is not accepted.

    Codex tries several times before it falls back to HTTP, and other clients fail. On 426 it falls back at once, so
    that is a note.
    """
    upgrade = (header(call.request_headers, "upgrade") or "").lower() == "websocket" or call.url.startswith("ws")
    if upgrade and call.status not in (None, 101) and not call.socket and address(call.url).path.endswith("/responses"):
        message = f"{describe_exchange(call)}, so the upgrade to a WebSocket failed."
        yield Hit(message, error_evidence(call), severity="note" if call.status == 426 else None)


@RULES.rule("error", "app", fix="Put the address that it redirects to in the base URL.")
def redirected(subject: Subject) -> Iterator[Hit]:
    """The call was redirected.

    Clients follow a 301, 302 or 303 with a GET and no body. A 307 or 308 keeps the request, at the cost of a round
    trip, and is a warning.
    """
    call = subject.call
    if call.status in (301, 302, 303, 307, 308):
        keeps = call.status in (307, 308) or call.method == "GET"
        target = address(header(call.response_headers, "location") or "")
        yield Hit(
            f"{describe_exchange(call)}, a redirect."
            + ("" if keeps else " Clients follow it with a GET, and lose the request."),
            (at_url(call), in_header(call, "location", target.origin.rpartition("@")[2] + target.path)),
            severity="warning" if keeps else None,
        )


@RULES.rule(
    "error",
    "server",
    fix="Check the base URL, and what the proxy in front serves at this path.",
    symptom_of=(Stage.ROUTE,),
)
def not_an_answer(subject: Subject) -> Iterator[Hit]:
    """The status is 200, but the body is a web page, plain text, other JSON or nothing.

    The SDKs raise no error: they return a string, or an object with none of its fields. An empty body in an imported
    file is usually the recorder's loss, and is no error.
    """
    call, answer = subject.call, subject.response
    if outcome(call) is not Outcome.NO_ANSWER or not 200 <= (call.status or 0) < 300:
        return
    if answer.shape == "empty" and call.ending == "unknown":
        stated = header(call.response_headers, "content-length") == "0"
        message = f"{describe_exchange(call)}, but the body is empty. The recorder may have failed to keep it."
        fix = "Record the call with `tapdiff record`, which tells a lost body from an empty one."
        yield Hit(message, (at_url(call),), severity="warning" if stated else "note", party="recording", fix=fix)
        return
    fields = listed(key[:40] for key in answer.keys.split()) or "no fields"
    wanted = request_adapter(call).paths.answers if call.protocol else "answer"
    bodies = {"html": "not an answer", "empty": "empty", "json": f"JSON with {fields}, and no {wanted}"}
    if answer.excerpt.startswith('"{'):
        bodies["json"] = "a JSON string that holds the object, so it was encoded twice"
    body = bodies.get(answer.shape) or _unreadable_body(subject)
    yield Hit(f"{describe_exchange(call)}, but the body is {body}.", error_evidence(call), cause=answer.shape)


def _unreadable_body(subject: Subject) -> str:
    stream, start = subject.call.stream, subject.response.excerpt.lstrip()
    if stream is None:
        lines = subject.value("stream") and start.startswith("{")
        return "JSON lines without the data: prefix and blank line of SSE frames" if lines else "not JSON"
    if all(step.kind == "done" for step in stream.steps):
        return f"an empty stream, with no event before {DONE if stream.steps else 'its end'}"
    if start.startswith("data: data:"):
        return "a stream whose frames have the data: prefix twice"
    if any(error.kind == "not-json" for error in stream.framing_errors):
        return "a stream whose data: frames are not JSON, as when no blank line parts them"
    return "a stream of no known protocol"


@CALL_RULES.rule(
    "error",
    "server",
    fix="Translate the answer as well as the request, or route this path to a server that speaks its protocol.",
    stage=Stage.ROUTE,
    explains=("usage-in-other-names",),
)
def answer_in_other_protocol(subject: Subject) -> Iterator[Hit]:
    """A call is answered in another protocol's shape, such as a Responses call in Chat's.

    The SDKs do not check, so the app fails later, on an `output` or `choices` that is None.
    """
    call = subject.call
    if call.answered and call.protocol and call.response.protocol != call.protocol:
        got, wanted = response_adapter(call), request_adapter(call)
        no_end = f" The stream has no {wanted.paths.terminal_event}." if call.stream else ""
        yield Hit(
            f"{describe_exchange(call)}, but in the shape of {got.full_title}: "
            f"it has {got.paths.answers}, in place of {wanted.paths.answers}.{no_end}",
            (at_url(call), in_answer(call, wanted.paths.answers)),
        )
