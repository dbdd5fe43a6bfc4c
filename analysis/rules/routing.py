"""Calls that never reached a model, told apart by their path, their error and the rest of the capture."""

import difflib
import re
from collections.abc import Iterator
from urllib.parse import parse_qs

from analysis.findings import Evidence, Hit
from analysis.phrases import listed
from analysis.rules.books import CALL_RULES, FAILURE_RULES
from analysis.rules.places import at_url, in_answer, in_header, in_request
from analysis.rules.reach import ENDPOINTS, base_path, page_author, reached
from analysis.rules.refusals import REJECTION, code_of, error_of, error_text, names, outcome, refusal_evidence, says
from analysis.rules.subject import Subject
from tap.exchange import header
from tap.model import Call
from tap.protocols.fieldmap import TITLES, other
from tap.protocols.routes import address

_NO_ROUTE = (404, 405, 501)
_BY_STATUS = (*REJECTION, "proxy-page", "not-an-answer")
_BY_PATH = (*_BY_STATUS, "base-path-wrong")
_VERSION = re.compile(r"/v\d")
_DOUBLED = re.compile(
    r"(/[^/]+(?:/[^/]+)?)\1(?=/|$)|/v\d+(?:/openai|/api)?/v\d+(?=/)|/(?:chat/completions|responses)/(?:v\d+/)?"
    r"(?:chat/completions|responses)$|//\w+"
)
_FIRST_AZURE_RESPONSES = "2025-03-01"
_UNKNOWN = r"not.found|not exist|unknown|invalid model|no model|not a valid|no endpoints|not available|decommissioned"


def _missed(call: Call) -> bool:
    return call.status in _NO_ROUTE or (call.answer.shape == "html" and (call.status or 0) < 300)


def _got(call: Call) -> str:
    page = f" with an HTML page{page_author(call)}" if call.answer.shape == "html" else ""
    return f"{call.method} {address(call.url).path} got {outcome(call)}{page}"


@FAILURE_RULES.rule(
    "error",
    "app",
    fix="End the base URL at the version, with no slash or endpoint after it, and let only one layer add the prefix.",
    explains=(*_BY_PATH, "azure-path-wrong"),
)
def path_doubled(subject: Subject) -> Iterator[Hit]:
    """The path holds its version prefix or its endpoint twice, as in `/v1/v1/responses`.

    The base URL already has what the SDK or a gateway then adds.
    """
    call = subject.call
    if _missed(call) and (found := _DOUBLED.search(address(call.url).path[-500:])):
        yield Hit(f"{_got(call)}. The path is doubled at {found[0]}.", refusal_evidence(call))


@FAILURE_RULES.rule(
    "error",
    "app",
    fix="Use the base URL https://RESOURCE.openai.azure.com/openai/v1/ with no api-version, and name the deployment "
    "in model.",
    explains=_BY_PATH,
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
    if not on_azure or not (_missed(call) or (call.status == 400 and says(call, "api.version"))):
        return
    dated, responses = version[:1].isdigit(), call.protocol == "responses"
    if responses and "/deployments/" in path:
        fault = "Azure's Responses route has no /deployments/ segment: it is /openai/v1/responses"
    elif "/openai/" not in path and "/models/" not in path:
        fault = "Azure's routes begin with /openai, as in /openai/v1/responses"
    elif "/openai/v1/" in path and dated:
        fault = f"/openai/v1/ takes no dated api-version, and this call has {version[:30]}"
    elif "/openai/v1/" not in path and not version:
        fault = "Outside /openai/v1/, Azure needs an api-version, and this call has none"
    elif (responses and dated and version < _FIRST_AZURE_RESPONSES) or says(call, "api.version"):
        fault = f"api-version {version[:30]} does not have this route: Responses needs 2025-03-01-preview or later"
    else:
        return
    yield Hit(f"{_got(call)}. {fault}.", refusal_evidence(call), cause=fault.partition(" ")[0])


@FAILURE_RULES.rule("error", "app", fix="Correct the base URL. It usually ends in /v1.", explains=_BY_STATUS)
def base_path_wrong(subject: Subject) -> Iterator[Hit]:
    """The path lacks its version prefix, or has another prefix than the calls that worked.

    Many gateways answer such a path with their web console and status 200.
    """
    call = subject.call
    if not (_missed(call) and call.generates and call.protocol and call.url):
        return
    path = address(call.url).path
    base, endpoint = base_path(call), ENDPOINTS[call.protocol]
    # A deployment's prefix on Azure is no guide to any other path.
    worked = {route: witness for route, witness in _routes(subject).items() if "/deployments/" not in route[0]}
    if any(known == base for known, _ in worked):
        return
    if worked:
        (right, _), witness = max(worked.items(), key=lambda route: route[0][1] == call.protocol)
        fault = f"Calls to this host work under {right or '/'}, so the path is most likely {right}{endpoint}"
        yield Hit(f"{_got(call)}. {fault}.", (at_url(witness), *refusal_evidence(call)))
    elif not _VERSION.search(path) and "/openai/" not in path:
        fault = f"The path has no version prefix, and is most likely {base}/v1{endpoint}"
        yield Hit(f"{_got(call)}. {fault}.", refusal_evidence(call))


@FAILURE_RULES.rule(
    "error",
    "server",
    fix="Add the route to the proxy, upgrade the server to a version that has it, or put a translating gateway first.",
    explains=("request-rejected", "server-error", "proxy-page"),
)
def route_missing(subject: Subject) -> Iterator[Hit]:
    """The host has no such route, most often none for Responses although Chat works.

    The capture's other calls are the evidence. Where the same route also answered, only some of the servers behind
    the host have it.
    """
    call = subject.call
    if not (_missed(call) and call.protocol) or (call.status or 0) < 300:
        return
    worked, base, title = _routes(subject), base_path(call), TITLES[call.protocol]
    same, sibling = worked.get((base, call.protocol)), worked.get((base, other(call.protocol)))
    if not call.generates:
        fault = "The host does not have this part of the API"
    elif same:
        fault = "The same route answered other calls, so only some of the servers or models behind it have it"
    elif sibling:
        fault = f"{address(sibling.url).path} works on the same host, so it has no route for {title}"
    elif call.answer.shape == "html":
        return
    else:
        fault = f"The host seems to have no route for {title}, though no call that worked is there to confirm it"
    witnesses = [at_url(witness) for witness in (same or sibling,) if witness]
    yield Hit(f"{_got(call)}. {fault}.", (*witnesses, *refusal_evidence(call)), cause=call.operation)


@FAILURE_RULES.rule(
    "error",
    "app",
    fix="Check the model's name against GET /v1/models. On Azure it is the deployment's name.",
    explains=(*_BY_PATH, "azure-path-wrong", "authentication-failed"),
)
def model_not_found(subject: Subject) -> Iterator[Hit]:
    """The route is there, but it does not know the model.

    OpenAI answers 404 on Chat and 400 on Responses.
    """
    call = subject.call
    deployment = re.search("/deployments/([^/]+)", address(call.url).path)
    model = deployment[1] if deployment else call.model
    named = names(call, model) and not (deployment and deployment[0] in error_text(call))
    about_model = named or error_of(call).param == "model" or says(call, r"\bmodel\b[^.]{0,60}not.found")
    if code_of(call) not in ("model_not_found", "DeploymentNotFound", "unknown_model") and not (
        call.generates and about_model and (says(call, _UNKNOWN) or call.status == 404) and not _about_a_field(call)
    ):
        return
    known = subject.traffic.derived(reached).models.get(address(call.url).origin, set()) - {model}
    nearest = difflib.get_close_matches(model or "", sorted(known), n=1, cutoff=0.8)
    yield Hit(
        f"The server does not know the model {model or 'that was asked for'}: {_got(call)}."
        + (f" {nearest[0]} works on the same host." if nearest else ""),
        (*([in_request(call, "model", model)] if model and not deployment else []), *refusal_evidence(call)),
        cause=model or "",
    )


def _about_a_field(call: Call) -> bool:
    return error_of(call).param not in (None, "", "model") or says(call, "parameter|argument|previous.response")


@FAILURE_RULES.rule(
    "error",
    "app",
    fix="Call this model on the API that it supports, or choose another model.",
    explains=(*_BY_PATH, "model-not-found"),
)
def model_on_wrong_api(subject: Subject) -> Iterator[Hit]:
    """The model exists, but not on this API.

    Some models are served on Responses only, and gateways often offer Responses for only some of theirs.
    """
    call = subject.call
    if not (call.protocol and call.generates and call.model and call.status in (400, *_NO_ROUTE)):
        return
    stated = code_of(call) in ("unsupported_api_for_model", "OperationNotSupported") or says(
        call, r"only supported in \S*responses|not a chat model|model.{0,80}not support.{0,30}(responses|completions)\b"
    )
    if stated and not says(call, "reasoning.effort"):
        elsewhere = ENDPOINTS[other(call.protocol)]
        yield Hit(
            f"The model {call.model} is not served on {TITLES[call.protocol]}: {_got(call)}. Try {elsewhere}.",
            (in_request(call, "model", call.model), *refusal_evidence(call)),
            cause=call.model,
        )


@FAILURE_RULES.rule(
    "error",
    "server",
    fix="Send the history in input when the stored copy is gone. Behind a gateway, keep a conversation on one "
    "account and deployment.",
    explains=(*_BY_PATH, "model-not-found"),
)
def stored_object_gone(subject: Subject) -> Iterator[Hit]:
    """A response, item or conversation that the call names is not on the server.

    It expired or was deleted, it belongs to another account, region or replica, or the server stores nothing.
    """
    call = subject.call
    if not (found := _missing_object(subject)):
        return
    what, name, place = found
    reach = subject.traffic.derived(reached)
    maker = subject.traffic.response(name, call.source)
    if deleter := reach.deleted.get(name):
        why = f"Call #{deleter.number} deleted it."
    elif maker and address(maker.call.url).origin != address(call.url).origin:
        why = f"Call #{maker.call.number} made it on another host."
    elif maker:
        why = f"Call #{maker.call.number} made it on this host, which did not store it, or not where this call went."
    else:
        why = "It has expired, was never stored, or belongs to another account."
    yield Hit(
        f"The {what} was not found: {_got(call)}. {why}",
        (*place, *refusal_evidence(call)),
        cause=what.partition(" in ")[0],
        severity="warning" if call.operation == "delete" else None,
    )


def _missing_object(subject: Subject) -> tuple[str, str, tuple[Evidence, ...]] | None:
    call = subject.call
    if call.answer.shape == "html" or not (call.status == 404 or says(call, _UNKNOWN + "|expired")):
        return None
    if call.resource_id and not call.generates:
        kind = "conversation" if call.operation == "conversation" else "response"
        return f"stored {kind}", call.resource_id, ()
    for item in subject.request.items:
        if names(call, item.id) and not says(call, "required|duplicate"):
            what = f"stored item in {item.path} ({item.wire_type or 'item_reference'})"
            return what, item.id or "", (in_request(call, f"{item.path}.id", item.id),)
    for field, kind in (("previous_response_id", "response"), ("conversation", "conversation")):
        if name := subject.value(field):
            name = str(name.get("id") if isinstance(name, dict) else name)
            route_works = (base_path(call), call.protocol) in _routes(subject) and not names(call, call.model)
            if names(call, field, name) or says(call, f"previous.{kind}") or (call.status == 404 and route_works):
                return f"stored {kind} in {field}", name, (in_request(call, field, name),)
    return None


def _routes(subject: Subject) -> dict[tuple[str, str], Call]:
    return subject.traffic.derived(reached).routes.get(address(subject.call.url).origin, {})


@CALL_RULES.rule(
    "error",
    "app",
    fix="Move to Responses, with Conversations in place of threads.",
    explains=(*_BY_PATH, "path-doubled"),
)
def assistants_api_retired(subject: Subject) -> Iterator[Hit]:
    """The app calls the Assistants API, which OpenAI has retired.

    It is a warning where a host still answers.
    """
    call = subject.call
    if call.operation == "assistants":
        gone = call.status in (*_NO_ROUTE, 410)
        yield Hit(
            f"{_got(call)}. The Assistants API (assistants, threads and runs) is retired.",
            refusal_evidence(call) if gone else (at_url(call),),
            severity=None if gone else "warning",
        )


@FAILURE_RULES.rule(
    "error",
    "gateway",
    fix="Look in that proxy's log and configuration: its routes, upstream, timeouts and limit on body size.",
    explains=("request-rejected", "server-error", "authentication-failed", "timed-out", "rate-limited"),
)
def proxy_page(subject: Subject) -> Iterator[Hit]:
    """A proxy in front of the API answered with an error page of its own.

    The API's errors are JSON, so an HTML page means that the call did not reach it, or its answer did not come back.
    """
    call = subject.call
    if call.answer.shape != "html" or (call.status or 0) < 400:
        return
    meanings = {
        **dict.fromkeys(_NO_ROUTE, "has no route for this path"),
        **dict.fromkeys((401, 403, 407), "blocked the call"),
        **dict.fromkeys((408, 504, 522, 524), "hit its timeout while it waited for the API"),
        413: "found the body too large (in nginx, client_max_body_size)",
        429: "applied a rate limit of its own",
    }
    meaning = meanings.get(call.status or 0, "got no answer from the API behind it")
    yield Hit(f"{_got(call)}. A front proxy {meaning}.", refusal_evidence(call), cause=str(call.status))


@FAILURE_RULES.rule("error", "app", fix="Put the address that it redirects to in the base URL.")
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
            f"{_got(call)}, a redirect." + ("" if keeps else " Clients follow it with a GET, and lose the request."),
            (at_url(call), in_header(call, "location", target.origin.rpartition("@")[2] + target.path)),
            severity="warning" if keeps else None,
        )


@FAILURE_RULES.rule("error", "server", fix="Check the base URL, and what the proxy in front serves at this path.")
def not_an_answer(subject: Subject) -> Iterator[Hit]:
    """The status is 200, but the body is a web page, plain text, other JSON or nothing.

    The SDKs raise no error: they return a string, or an object with none of its fields. An empty body in an imported
    file is usually the recorder's loss, and is no error.
    """
    call, answer = subject.call, subject.answer
    unseen = "response-body" in call.gaps or call.ending not in ("complete", "unknown")
    if not call.generates or call.answered or answer.error or unseen or not 200 <= (call.status or 0) < 300:
        return
    if answer.shape == "empty" and call.ending == "unknown":
        stated = header(call.response_headers, "content-length") == "0"
        message = f"{_got(call)}, but the body is empty. The recorder may have failed to keep it."
        fix = "Record the call with `tapdiff record`, which tells a lost body from an empty one."
        yield Hit(message, (at_url(call),), severity="warning" if stated else "note", party="recording", fix=fix)
        return
    fields = listed(key[:40] for key in answer.keys.split()) or "no fields"
    bodies = {"html": "a web page", "empty": "empty", "json": f"JSON with {fields}, and neither output nor choices"}
    body = bodies.get(answer.shape) or ("a stream of neither protocol" if call.stream else "not JSON")
    yield Hit(f"{_got(call)}, but the body is {body}.", refusal_evidence(call), cause=answer.shape)


@CALL_RULES.rule(
    "error",
    "server",
    fix="Translate the answer as well as the request, or route this path to a server that speaks its protocol.",
    explains=("usage-in-other-names",),
)
def answer_in_other_protocol(subject: Subject) -> Iterator[Hit]:
    """A Responses call is answered in Chat's shape, or the reverse.

    The SDKs do not check, so the app fails later, on an `output` or `choices` that is None.
    """
    call = subject.call
    if call.answered and call.protocol and call.answer.shape != call.protocol:
        chat = ("chat.completion.chunk frames" if call.stream else "a chat.completion") + " with choices"
        responses = "response.* events" if call.stream else "a response with output"
        got, wanted = (chat, responses) if call.protocol == "responses" else (responses, chat)
        yield Hit(
            f"{_got(call)}, but in the shape of {TITLES[other(call.protocol)]}: {got}, in place of {wanted}.",
            (at_url(call), in_answer(call, "output" if call.protocol == "responses" else "choices")),
        )
