"""Calls that never reached a model, diagnosed by their path, their error and the rest of the capture."""

import re
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import parse_qs

from tapdiff.analysis.check.api_errors import describe_exchange, error_evidence, error_is, has_no_route, missed_the_api
from tapdiff.analysis.check.error_signatures import AUTH_STATUSES, NO_ROUTE_STATUSES, REDIRECT_STATUSES, ErrorKind
from tapdiff.analysis.check.rules.registry import CALL_RULES, FAILURE_RULES, OPENAI_PROTOCOLS, OTHER_RULES
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.check.working_routes import WorkingRoute, base_path, host_record
from tapdiff.analysis.findings.evidence import at_url, in_answer, in_header
from tapdiff.analysis.findings.finding import Hit, Stage
from tapdiff.analysis.findings.formatting import listed, sentences
from tapdiff.analysis.findings.message import Message, Name
from tapdiff.analysis.findings.outcomes import url_name, url_path
from tapdiff.analysis.findings.terms import title_of
from tapdiff.tap.exchange import header
from tapdiff.tap.model import Call
from tapdiff.tap.outcome import Outcome, outcome
from tapdiff.tap.protocols.registry import protocols_of, request_adapter, response_adapter
from tapdiff.tap.protocols.routes import address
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
    **dict.fromkeys(NO_ROUTE_STATUSES, Message("has no route for this path")),
    **dict.fromkeys(AUTH_STATUSES, Message("blocked the call")),
    **dict.fromkeys(TIMEOUT_STATUSES, Message("hit its timeout while it waited for the API")),
    413: Message("found the body too large (in nginx, the limit is client_max_body_size)"),
    429: Message("applied a rate limit of its own"),
}
_API_VERSION = re.compile(r"\d{4}-\d\d-\d\d(?:-preview)?|preview|latest|v1")


def _diagnosed(call: Call, fault: Message, *, worked: Call | None = None, cause: str = "") -> Hit:
    """Return a hit that says what the call got, and then why. `worked` is another call that shows it."""
    evidence = (*([at_url(worked)] if worked else []), *error_evidence(call))
    return Hit(Message("{}. {}", describe_exchange(call), fault), evidence, cause)


@RULES.rule(
    "error",
    "app",
    title="Part of the URL path appears twice",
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

    The base URL already ends with the part that the SDK or a gateway then adds.
    """
    call = subject.call
    if missed_the_api(call) and (found := _DOUBLED.search(address(call.url).path[-_SEARCHED_PATH_LENGTH:])):
        yield _diagnosed(call, Message("The path is doubled at {}.", url_path(found[0])))


@RULES.rule(
    "error",
    "app",
    title="Azure does not serve this path or api-version",
    fix="Use the base URL https://RESOURCE.openai.azure.com/openai/v1/ with no api-version, and name the deployment "
    "in model.",
    protocols=OPENAI_PROTOCOLS,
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
    shown = Name(version) if _API_VERSION.fullmatch(version) else version[:30]
    if on_responses and "/deployments/" in path:
        fault = Message("Azure's Responses route has no /deployments/ segment: it is /openai/v1/responses.")
    elif "/openai/" not in path and "/models/" not in path:
        fault = Message("Azure's routes begin with /openai, as in /openai/v1/responses.")
    elif "/openai/v1/" in path and dated:
        fault = Message("/openai/v1/ takes no dated api-version, but this call has {}.", shown)
    elif "/openai/v1/" not in path and not version:
        fault = Message("Outside /openai/v1/, Azure needs an api-version, but this call has none.")
    elif (on_responses and dated and version < _FIRST_AZURE_RESPONSES) or error_is(call, ErrorKind.API_VERSION):
        fault = Message("api-version {} does not have this route: Responses needs 2025-03-01-preview or later.", shown)
    else:
        return
    yield _diagnosed(call, fault, cause=fault.partition(" ")[0])


@RULES.rule(
    "error",
    "app",
    title="The base URL has the wrong path",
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
        fault = Message(
            "Other calls to this host work under {}, so the right path is most likely {}.",
            url_path(right.base or "/"),
            url_path(right.base + endpoint, call.model),
        )
        yield _diagnosed(call, fault, worked=working[right])
    elif not _VERSION.search(path) and "/openai/" not in path:
        likely = url_path(base + api.version + endpoint, call.model)
        fault = Message("The path has no version prefix, so the right path is most likely {}.", likely)
        yield _diagnosed(call, fault)


@RULES.rule(
    "error",
    "server",
    title="The host does not have this route",
    fix="Add the route to the proxy, upgrade the server to a version that has it, or put a gateway that translates "
    "between the APIs in front of it.",
    root_cause=True,
    symptom_of=(Stage.ROUTE, Stage.REQUEST),
)
def route_missing(subject: Subject) -> Iterator[Hit]:
    """The host does not have this route. Most often it serves Chat, but not Responses.

    The capture's other calls show which routes work. If this route also answered other calls, only some of the servers
    behind the host have it.
    """
    call = subject.call
    if not has_no_route(call) or not (call.protocol or call.generates):
        return
    base = base_path(call)
    title = title_of(request_adapter(call)) if call.protocol else Message("this call")
    same = sibling = None
    if call.protocol:
        working = host_record(subject).routes
        same = working.get(WorkingRoute(base, call.protocol))
        sibling = next((worked for route, worked in working.items() if route.base == base), None)
    if not call.generates:
        fault = Message("The host does not have this part of the API.")
    elif same:
        fault = Message("The same route answered other calls, so only some of the servers or models behind it have it.")
    elif sibling:
        works = url_path(address(sibling.url).path, sibling.model)
        fault = Message("{} works on the same host, so the host is right but has no route for {}.", works, title)
    elif call.response.shape == "html":
        return
    else:
        fault = Message(
            "The host seems to have no route for {}. The capture has no successful call to confirm that.", title
        )
    yield _diagnosed(call, fault, worked=same or sibling, cause=call.operation)


@CALL_RULES.rule(
    "error",
    "app",
    title="The app calls the retired Assistants API",
    fix="Move to Responses, with Conversations in place of threads.",
    stage=Stage.ROUTE,
    root_cause=True,
    explains=("path-doubled",),
)
def assistants_api_retired(subject: Subject) -> Iterator[Hit]:
    """The app calls the Assistants API, which OpenAI has retired.

    It is only a warning if the host still answers.
    """
    call = subject.call
    if call.operation == "assistants":
        hit = _diagnosed(call, Message("The Assistants API (assistants, threads and runs) is retired."))
        gone = call.status in (*NO_ROUTE_STATUSES, 410)
        yield hit if gone else replace(hit, evidence=(at_url(call),), severity="warning")


@RULES.rule(
    "error",
    "gateway",
    title="A proxy answered with its own error page",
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
    meaning = _PROXY_STATUS_MEANINGS.get(call.status or 0, Message("got no answer from the API behind it"))
    fault = Message("A proxy in front of the API {}.", meaning)
    yield _diagnosed(call, fault, cause=str(call.status))


@OTHER_RULES.rule(
    "warning",
    "server",
    title="The WebSocket upgrade was refused",
    fix="Have the proxy pass the Upgrade header on, answer it with 426, or turn WebSockets off in the client.",
)
def websocket_refused(call: Call) -> Iterator[Hit]:
    """The upgrade to a WebSocket on `/responses` is not accepted.

    Codex tries several times before it falls back to HTTP, and other clients fail. On status 426 Codex falls back at
    once, so that is only a note.
    """
    upgrade = (header(call.request_headers, "upgrade") or "").lower() == "websocket" or call.url.startswith("ws")
    if upgrade and call.status not in (None, 101) and not call.socket and address(call.url).path.endswith("/responses"):
        message = Message("{}, so the upgrade to a WebSocket failed.", describe_exchange(call))
        yield Hit(message, error_evidence(call), severity="note" if call.status == 426 else None)


@RULES.rule(
    "error", "app", title="The call was redirected", fix="Change the base URL to the address in the Location header."
)
def redirected(subject: Subject) -> Iterator[Hit]:
    """The call was redirected.

    Clients follow a 301, 302 or 303 with a GET and no body. A 307 or 308 keeps the request, at the cost of a round
    trip, and is a warning.
    """
    call = subject.call
    if call.status in REDIRECT_STATUSES:
        keeps = call.status in (307, 308) or call.method == "GET"
        location = url_name(header(call.response_headers, "location") or "")
        consequence = "" if keeps else " Clients follow it with a GET, which loses the request's body."
        yield Hit(
            Message("{}, a redirect." + consequence, describe_exchange(call)),
            (at_url(call), in_header(call, "location", location)),
            severity="warning" if keeps else None,
        )


@RULES.rule(
    "error",
    "server",
    title="The response body is not a model's answer",
    fix="Check the base URL, and what the proxy in front serves at this path.",
    symptom_of=(Stage.ROUTE,),
)
def not_an_answer(subject: Subject) -> Iterator[Hit]:
    """The status is 200, but the body is a web page, plain text, unrelated JSON or empty.

    The SDKs raise no error: they return a string, or an object with none of its fields. An empty body in an imported
    file usually means that the recorder lost it, so that is not an error.
    """
    call, answer = subject.call, subject.response
    if outcome(call) is not Outcome.NO_ANSWER or not 200 <= (call.status or 0) < 300:
        return
    if answer.shape == "empty" and call.ending == "unknown":
        stated = header(call.response_headers, "content-length") == "0"
        message = Message(
            "{}, but the body is empty. The recorder may have failed to keep it.", describe_exchange(call)
        )
        fix = Message("Record the call with `tapdiff record`, which can tell a lost body from an empty one.")
        yield Hit(message, (at_url(call),), severity="warning" if stated else "note", party="recording", fix=fix)
        return
    message = Message("{}, but the body is {}.", describe_exchange(call), _describe_body(subject))
    yield Hit(message, error_evidence(call), cause=answer.shape)


def _describe_body(subject: Subject) -> Message:
    call, answer = subject.call, subject.response
    match answer.shape:
        case "html":
            return Message("not an answer")
        case "empty":
            return Message("empty")
        case "json" if answer.excerpt.startswith('"{'):
            return Message("a JSON string that holds the object, so it was encoded twice")
        case "json":
            fields = listed(key[:40] for key in answer.keys.split()) or Message("no fields")
            wanted = request_adapter(call).paths.answers if call.protocol else "answer"
            return Message("JSON with {}, and no {}", fields, Name(wanted))
    return _describe_unreadable_body(subject)


def _describe_unreadable_body(subject: Subject) -> Message:
    stream, start = subject.call.stream, subject.response.excerpt.lstrip()
    if stream is None:
        lines = subject.value("stream") and start.startswith("{")
        return Message(
            "JSON lines without the data: prefix and blank line that SSE frames need" if lines else "not JSON"
        )
    if all(step.kind == "done" for step in stream.steps):
        return Message("an empty stream, with no event before " + ("[DONE]" if stream.steps else "its end"))
    if start.startswith("data: data:"):
        return Message("a stream whose frames have the data: prefix twice")
    if any(error.kind == "not-json" for error in stream.framing_errors):
        return Message("a stream whose data: frames are not JSON, as happens when no blank line separates them")
    return Message("a stream of no known protocol")


@CALL_RULES.rule(
    "error",
    "server",
    title="The response is in another API's format",
    fix="Translate the answer as well as the request, or route this path to a server that speaks its protocol.",
    stage=Stage.ROUTE,
    explains=("usage-in-other-names",),
)
def answer_in_other_protocol(subject: Subject) -> Iterator[Hit]:
    """The response has another protocol's format, as when a Responses call gets a Chat completion.

    The SDKs do not check this, so the app fails later, when it finds that `output` or `choices` is None.
    """
    call = subject.call
    if call.answered and call.protocol and call.response.protocol != call.protocol:
        got, wanted = response_adapter(call), request_adapter(call)
        message = Message(
            "{}, but the body is in the format of {}: it has {} in place of {}.",
            describe_exchange(call),
            title_of(got, full=True),
            Name(got.paths.answers),
            Name(wanted.paths.answers),
        )
        no_end = Message("The stream has no {}.", Name(wanted.paths.terminal_event)) if call.stream else ""
        yield Hit(sentences(message, no_end), (at_url(call), in_answer(call, wanted.paths.answers)))
