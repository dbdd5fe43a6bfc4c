"""Calls that found their route, but not the model or the stored object that they name."""

import difflib
import re
from collections.abc import Iterator
from typing import NamedTuple

from tapdiff.analysis.check.api_errors import (
    describe_exchange,
    error_evidence,
    error_is,
    error_names,
    error_of,
    error_text,
)
from tapdiff.analysis.check.error_signatures import ErrorKind
from tapdiff.analysis.check.rules.registry import FAILURE_RULES, OPENAI_PROTOCOLS
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.check.working_routes import WorkingRoute, base_path, host_record
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.evidence import in_request, of_model
from tapdiff.analysis.findings.finding import Evidence, Hit, Stage
from tapdiff.analysis.findings.formatting import sentences
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.analysis.findings.outcomes import url_path
from tapdiff.analysis.findings.terms import title_of
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.registry import adapter, request_adapter
from tapdiff.tap.protocols.routes import address

RULES = FAILURE_RULES.at(Stage.ROUTE)

_MISSING = (ErrorKind.NOT_FOUND, ErrorKind.UNKNOWN_NAME)
_OTHER_API = {"chat": "responses", "responses": "chat"}
_TYPO_SIMILARITY = 0.8  # by difflib's ratio: up to two wrong characters in a name of ten


class _MissingObject(NamedTuple):
    kind: str  # "response", "item" or "conversation"
    id: str
    where: str = ""  # such as " in previous_response_id"; empty where the URL names it
    evidence: tuple[Evidence, ...] = ()


@RULES.rule(
    "error",
    "app",
    title="The server does not know the model",
    fix="Check the model's name against the server's list of models.",
    fixes=dict.fromkeys(
        OPENAI_PROTOCOLS, "Check the model's name against GET /v1/models. On Azure it is the deployment's name."
    )
    | {
        "gemini": "Check the model's name in the URL against the list at /models. On Vertex AI, check the location too."
    },
    root_cause=True,
    explains=("azure-path-wrong", "authentication-failed"),
)
def model_not_found(subject: Subject) -> Iterator[Hit]:
    """The route exists, but the server does not know the model.

    For an unknown model, OpenAI answers 404 on Chat and 400 on Responses.
    """
    call = subject.call
    deployment = re.search("/deployments/([^/]+)", address(call.url).path)
    model = deployment[1] if deployment else call.model
    # An error that only repeats the URL has the deployment's name in it too.
    is_named = error_names(call, model) and not (deployment and deployment[0] in error_text(call))
    if not (error_is(call, ErrorKind.UNKNOWN_MODEL) or _implies_unknown_model(call, is_named)):
        return
    known = sorted(host_record(subject).models - {model})
    nearest = difflib.get_close_matches(model or "", known, n=1, cutoff=_TYPO_SIMILARITY)
    yield Hit(
        sentences(
            Message(
                "The server does not know the model {}: {}.",
                Name(model) if model else Message("that was asked for"),
                describe_exchange(call),
            ),
            Message("A model with a similar name, {}, works on the same host.", Name(nearest[0])) if nearest else "",
        ),
        (*([of_model(call, model)] if model and not deployment else []), *error_evidence(call)),
        cause=model or "",
    )


def _implies_unknown_model(call: Call, is_named: bool) -> bool:
    """Return whether the error says that something is missing, and is about the model and no other field."""
    param = error_of(call).param
    if not call.generates or param not in (None, "", "model"):
        return False
    if error_is(call, ErrorKind.ABOUT_A_PARAMETER, ErrorKind.ABOUT_PREVIOUS_RESPONSE):
        return False
    is_about_model = is_named or param == "model" or error_is(call, ErrorKind.MODEL_NOT_FOUND)
    return is_about_model and (call.status == 404 or error_is(call, *_MISSING))


@RULES.rule(
    "error",
    "app",
    title="The model is not served on this API",
    fix="Call this model on the API that it supports, or choose another model.",
    protocols=tuple(_OTHER_API),
    root_cause=True,
    explains=("model-not-found",),
)
def model_on_wrong_api(subject: Subject) -> Iterator[Hit]:
    """The model exists, but not on this API.

    Some models are served on Responses only, and gateways often offer Responses for only some of their models.
    """
    call = subject.call
    if not (call.generates and call.model and error_is(call, ErrorKind.MODEL_ON_OTHER_API)):
        return
    if not error_is(call, ErrorKind.ABOUT_REASONING_EFFORT):
        api = request_adapter(call)
        yield Hit(
            Message(
                "The model {} is not served on {}: {}. Try {}.",
                Name(call.model),
                title_of(api),
                describe_exchange(call),
                url_path(adapter(_OTHER_API[api.name]).endpoint),
            ),
            (of_model(call, call.model), *error_evidence(call)),
            cause=call.model,
        )


@RULES.rule(
    "error",
    "server",
    title="A stored response or item was not found",
    fix="Send the history in input when the stored copy is gone. Behind a gateway, keep a conversation on one "
    "account and deployment.",
    protocols=OPENAI_PROTOCOLS,
    root_cause=True,
    symptom_of=(Stage.REQUEST,),
    explains=("model-not-found",),
)
def stored_object_gone(subject: Subject) -> Iterator[Hit]:
    """A response, item or conversation that the call names is not on the server.

    It expired or was deleted, it belongs to another account, region or replica, or the server stores nothing.
    """
    call = subject.call
    if not (missing := _missing_object(subject)):
        return
    creator = subject.traffic.response(missing.id, call.source)
    if deletion := subject.traffic.derived(_deletions).get(missing.id):
        why = Message("Call #{} deleted it.", deletion.number)
    elif creator and address(creator.call.url).origin != address(call.url).origin:
        why = Message("Call #{} created it on another host.", creator.call.number)
    elif creator:
        why = Message(
            "Call #{} created it on this host. Either the host did not store it, or this call reached another replica.",
            creator.call.number,
        )
    else:
        why = Message("It has expired, was never stored, or belongs to another account.")
    yield Hit(
        Message(
            "The stored {}{} was not found: {}. {}", Name(missing.kind), missing.where, describe_exchange(call), why
        ),
        (*missing.evidence, *error_evidence(call)),
        cause=f"stored {missing.kind}",
        severity="warning" if call.operation == "delete" else None,
    )


def _deletions(traffic: Traffic) -> dict[str | None, Call]:
    """Return the calls that deleted a stored object, by its id."""
    return {
        call.resource_id: call for call in traffic.calls if call.method == "DELETE" and 200 <= (call.status or 0) < 300
    }


def _missing_object(subject: Subject) -> _MissingObject | None:
    call = subject.call
    if call.response.shape == "html" or not (call.status == 404 or error_is(call, *_MISSING, ErrorKind.EXPIRED)):
        return None
    if call.resource_id and not call.generates:
        kind = "conversation" if call.operation == "conversation" else "response"
        return _MissingObject(kind, call.resource_id)
    if not error_is(call, ErrorKind.REQUIRED_ITEM, ErrorKind.DUPLICATE_ITEM):
        for item in subject.request.items:
            if item.id and error_names(call, item.id):
                where = Message(" in {} ({})", WirePath(item.path), Name(item.wire_type or "item_reference"))
                return _MissingObject("item", item.id, where, (in_request(call, f"{item.path}.id", Name(item.id)),))
    for field, kind in (("previous_response_id", "response"), ("conversation", "conversation")):
        setting = subject.settings.get(field)
        if setting and setting.meaning and _link_is_missing(subject, field, linked_id := str(setting.meaning)):
            evidence = in_request(call, field, Name(linked_id))
            return _MissingObject(kind, linked_id, Message(" in {}", Name(field)), (evidence,))
    return None


def _link_is_missing(subject: Subject, field: str, linked_id: str) -> bool:
    """Return whether the error names the link, or is a 404 that neither the route nor the model accounts for."""
    call = subject.call
    if error_names(call, field, linked_id):
        return True
    if field == "previous_response_id" and error_is(call, ErrorKind.ABOUT_PREVIOUS_RESPONSE):
        return True
    route_works = WorkingRoute(base_path(call), call.protocol) in host_record(subject).routes
    is_about_model = error_names(call, call.model) or error_is(call, ErrorKind.UNKNOWN_MODEL)
    return call.status == 404 and route_works and not is_about_model
