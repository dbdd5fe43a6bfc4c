"""LiteLLM's request logs: the payload that its logging callbacks get, and the rows of its spend logs.

Neither is the wire. LiteLLM logs a stream as its final object, adds fields of its own and gives all usage Chat's names.
Those edits are undone here, so that no rule blames them on the app or the server.
"""

import base64
import re
from contextlib import suppress
from typing import Any

from tapdiff.tap.exchange import Exchange, Gap
from tapdiff.tap.importers.entry import Unreadable, as_text, body_bytes, epoch_seconds, header_list, status_code
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.read import read_call
from tapdiff.tap.protocols.registry import adapter
from tapdiff.tap.protocols.routes import address
from tapdiff.tap.protocols.write import write_answer

_RESPONSES_PATH, _CHAT_PATH = "/v1/responses", "/v1/chat/completions"
_ADDED_FIELD = re.compile(r"_?litellm_|stream$|stream_options$")
_ADDED_METADATA = ("headers", "used_client_oauth_token")
_WITHHELD = b"redacted-by-litellm"  # stands for each message where logging of messages is off
_SHORTENED = re.compile(rb"\(litellm_truncated skipped |\[base64_data truncated: ")
_USAGE_NAMES = {"prompt_tokens": "input_tokens", "completion_tokens": "output_tokens"}


def is_record(value: object) -> bool:
    fields = wire.mapping(value)
    return {"call_type", "startTime", "response"} <= fields.keys()


def read_record(value: object, id: str) -> list[Exchange]:
    if not is_record(value):
        raise Unreadable("not an entry of LiteLLM's logs")
    record = wire.mapping(value)
    body = _object(record.get("proxy_server_request"))  # only a spend log has the body that the client sent
    metadata = _object(record.get("metadata")) | wire.mapping(body.get("litellm_metadata") or body.get("metadata"))
    path = _path(record, metadata)
    started, ended = (_seconds(record.get(key)) for key in ("startTime", "endTime"))
    exchange = Exchange(
        id=id,
        order=0,
        started_at=started,
        method="POST",
        url=path,
        request_headers=header_list(metadata.get("requester_custom_headers") or _custom_headers(metadata)),
        request_body=body_bytes(_request(body or _rebuilt_body(record, path), metadata)),
        response_headers=header_list({"x-litellm-call-id": record.get("litellm_call_id") or record.get("request_id")}),
        total_ms=(ended - started) * 1000 if started and ended else None,
    )
    exchange.status, exchange.response_body = _response(record, metadata)
    if _WITHHELD in exchange.request_body + exchange.response_body:
        exchange.request_body = exchange.response_body = b""
    _undo_translation(exchange, has_clients_body=bool(body))
    bodies: dict[Gap, bytes] = {"request-body": exchange.request_body, "response-body": exchange.response_body}
    exchange.gaps = [gap for gap, logged in bodies.items() if not logged or _SHORTENED.search(logged)]
    return [exchange]


def _object(value: Any) -> wire.Object:
    """Return an object that a database export may hold as JSON text."""
    return wire.mapping(wire.parse(value) if isinstance(value, str) else value)


def _seconds(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) else epoch_seconds(value)


def _path(record: wire.Object, metadata: wire.Object) -> str:
    """Return the path that the client called. LiteLLM's SDK, used without its proxy, logs only the kind of call."""
    if logged := metadata.get("endpoint") or metadata.get("user_api_key_request_route"):
        return address(as_text(logged)).path
    kind = as_text(record["call_type"]).removeprefix("a")
    return {"completion": _CHAT_PATH, "responses": _RESPONSES_PATH}.get(kind, f"/{record['call_type']}")


def _custom_headers(metadata: wire.Object) -> wire.Object:
    return {name: value for name, value in wire.mapping(metadata.get("headers")).items() if name.startswith("x-")}


def _rebuilt_body(record: wire.Object, path: str) -> wire.Object:
    """Return the request of a callback's payload, which has the messages and the other parameters apart."""
    if not (messages := record.get("messages")) or "model_parameters" not in record:
        return {}
    history = "input" if path.endswith("/responses") else "messages"
    model = record.get("model_group") or record.get("model")
    return {"model": model, history: messages} | wire.mapping(record["model_parameters"])


def _request(body: wire.Object, metadata: wire.Object) -> wire.Object | None:
    """Return the body without LiteLLM's fields. A streamed call reads as one that was not, as no event is logged."""
    request = {name: value for name, value in body.items() if not _ADDED_FIELD.match(name)}
    if request and "litellm_metadata" not in body:  # it then keeps its own metadata in the client's
        own = wire.mapping(metadata.get("requester_metadata"))
        request["metadata"] = {name: value for name, value in own.items() if name not in _ADDED_METADATA} or None
    if previous := body.get("_litellm_addressed_response_id") or body.get("previous_response_id"):
        request["previous_response_id"] = _upstream_id(previous)
    return {name: value for name, value in request.items() if value is not None} or None


def _response(record: wire.Object, metadata: wire.Object) -> tuple[int | None, bytes]:
    if record.get("status") == "failure":
        failure = wire.mapping(record.get("error_information") or metadata.get("error_information"))
        error = {"message": failure.get("error_message") or record.get("error_str"), "type": failure.get("error_class")}
        return status_code(failure.get("error_code")), body_bytes({"error": error})
    response = _object(record["response"])
    if response.get("object") == "response":
        response["id"] = _upstream_id(response.get("id"))
        if previous := response.get("previous_response_id"):
            response["previous_response_id"] = _upstream_id(previous)
        if usage := wire.mapping(response.get("usage")):
            response["usage"] = {_usage_name(name): count for name, count in usage.items()}
    return 200, body_bytes(response or None)


def _usage_name(name: str) -> str:
    count = name.removesuffix("_details")
    return _USAGE_NAMES.get(count, count) + name.removeprefix(count)


def _upstream_id(id: Any) -> Any:
    """Return the provider's id of a response. LiteLLM wraps it in base64, beside the name of the deployment."""
    with suppress(ValueError):
        wrapped = base64.b64decode(as_text(id).removeprefix("resp_"), validate=True).decode()
        if wrapped.startswith("litellm:"):
            return wrapped.rpartition("response_id:")[2]
    return id


def _undo_translation(exchange: Exchange, has_clients_body: bool) -> None:
    """Put both halves in one protocol, where LiteLLM translated the call and logged the response in another."""
    call = read_call(exchange)
    logged_in = call.response.protocol
    if not (call.protocol and logged_in) or logged_in == call.protocol:
        return
    if has_clients_body and call.request and adapter(call.protocol).writer():
        created = int(exchange.started_at or 0)
        written = write_answer(call.response, call.request, call.protocol, serial=exchange.id, created=created)
        exchange.response_body = body_bytes(written.body)
    elif has_clients_body:
        exchange.response_body = b""
    else:  # the payload's messages and parameters are a mixture of both protocols, and may lack the system prompt
        exchange.url, exchange.request_body = f"/v1{adapter(logged_in).endpoint}", b""
