"""Calls that found their route, but not the model or the stored object that they name."""

import difflib
import re
from collections.abc import Iterator

from tapdiff.analysis.check.api_errors import code_of, error_of, error_text, names, refusal_evidence, says
from tapdiff.analysis.check.rules.registry import FAILURE_RULES
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.check.working_routes import (
    BY_PATH,
    ENDPOINTS,
    NO_ROUTE,
    base_path,
    reached,
    what_it_got,
    working_routes,
)
from tapdiff.analysis.findings.evidence import in_request
from tapdiff.analysis.findings.finding import Evidence, Hit
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.fieldmap import TITLES, other
from tapdiff.tap.protocols.routes import address

_UNKNOWN = r"not.found|not exist|unknown|invalid model|no model|not a valid|no endpoints|not available|decommissioned"


@FAILURE_RULES.rule(
    "error",
    "app",
    fix="Check the model's name against GET /v1/models. On Azure it is the deployment's name.",
    explains=(*BY_PATH, "azure-path-wrong", "authentication-failed"),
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
        f"The server does not know the model {model or 'that was asked for'}: {what_it_got(call)}."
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
    explains=(*BY_PATH, "model-not-found"),
)
def model_on_wrong_api(subject: Subject) -> Iterator[Hit]:
    """The model exists, but not on this API.

    Some models are served on Responses only, and gateways often offer Responses for only some of theirs.
    """
    call = subject.call
    if not (call.protocol and call.generates and call.model and call.status in (400, *NO_ROUTE)):
        return
    stated = code_of(call) in ("unsupported_api_for_model", "OperationNotSupported") or says(
        call, r"only supported in \S*responses|not a chat model|model.{0,80}not support.{0,30}(responses|completions)\b"
    )
    if stated and not says(call, "reasoning.effort"):
        elsewhere = ENDPOINTS[other(call.protocol)]
        yield Hit(
            f"The model {call.model} is not served on {TITLES[call.protocol]}: {what_it_got(call)}. Try {elsewhere}.",
            (in_request(call, "model", call.model), *refusal_evidence(call)),
            cause=call.model,
        )


@FAILURE_RULES.rule(
    "error",
    "server",
    fix="Send the history in input when the stored copy is gone. Behind a gateway, keep a conversation on one "
    "account and deployment.",
    explains=(*BY_PATH, "model-not-found"),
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
        f"The {what} was not found: {what_it_got(call)}. {why}",
        (*place, *refusal_evidence(call)),
        cause=what.partition(" in ")[0],
        severity="warning" if call.operation == "delete" else None,
    )


def _missing_object(subject: Subject) -> tuple[str, str, tuple[Evidence, ...]] | None:
    call = subject.call
    if call.response.shape == "html" or not (call.status == 404 or says(call, _UNKNOWN + "|expired")):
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
            route_works = (base_path(call), call.protocol) in working_routes(subject) and not names(call, call.model)
            if names(call, field, name) or says(call, f"previous.{kind}") or (call.status == 404 and route_works):
                return f"stored {kind} in {field}", name, (in_request(call, field, name),)
    return None
