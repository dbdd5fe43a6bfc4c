"""One raw exchange into one neutral call."""

from tapdiff.tap.exchange import Exchange, header
from tapdiff.tap.model import Call, Request, Response, Stream
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.request import protocol_of, read_conversation_request, read_request
from tapdiff.tap.protocols.response import carries_tokens, read_reply
from tapdiff.tap.protocols.routes import Route, belongs_to_another_api, route
from tapdiff.tap.protocols.sse import Event

_REQUEST_ID_HEADERS = ("x-request-id", "apim-request-id", "request-id", "x-amzn-requestid", "x-litellm-call-id")
_MODEL_CALL_FIELDS = {"model", "input", "messages", "prompt", "previous_response_id", "instructions"}
_SOCKET_FIELDS = ("type", "stream_id", "generate")
_WRONG_PATH_STATUSES = (301, 302, 307, 308, 404, 405)


def read_call(exchange: Exchange) -> Call:
    return read_call_and_events(exchange)[0]


def read_call_and_events(exchange: Exchange) -> tuple[Call, tuple[Event, ...]]:
    parsed = wire.parse(exchange.request_body) if exchange.request_body else None
    body = parsed if type(parsed) is dict else None
    routed = _socket_route(body) if exchange.socket else route(exchange.method, exchange.url)
    if exchange.socket and body:
        body = {key: value for key, value in body.items() if key not in _SOCKET_FIELDS}
    answer, stream, events = read_reply(exchange, routed.protocol)
    routed = _settle_route(routed, exchange, body, answer)
    request_ids = (header(exchange.response_headers, name) for name in _REQUEST_ID_HEADERS)
    call = Call(
        id=exchange.id,
        order=exchange.order,
        source=exchange.source,
        started_at=exchange.started_at,
        method=exchange.method,
        url=exchange.url,
        socket=exchange.socket,
        protocol=routed.protocol,
        operation=routed.operation,
        resource_id=routed.resource_id,
        request_headers=tuple(exchange.request_headers),
        request=_read_request(body, routed),
        status=exchange.status,
        response_headers=tuple(exchange.response_headers),
        request_id=next(filter(None, request_ids), None),
        response=answer,
        stream=stream,
        headers_ms=exchange.headers_ms,
        first_token_ms=_first_token_ms(stream),
        total_ms=exchange.total_ms,
        ending=exchange.ending,
        failure=exchange.failure,
        gaps=tuple(exchange.gaps),
    )
    return call, events


def _socket_route(message: wire.Object | None) -> Route:
    """A message with `generate: false` only prepares state. A steered response's successor has no message."""
    if message and message.get("generate") is False:
        return Route("responses", "prepare")
    return Route("responses", "create" if message and message.get("type") == "response.create" else "other")


def _settle_route(routed: Route, exchange: Exchange, body: wire.Object | None, answer: Response) -> Route:
    """The bodies overrule the path: a model call may go to a wrong one, and other apps have `/responses` too."""
    answered_in = answer.shape if answer.shape in ("chat", "responses") else None
    if exchange.socket:
        return routed._replace(operation="create") if answer.id and routed.operation == "other" else routed
    if routed.operation == "create":
        unrelated = body and _MODEL_CALL_FIELDS.isdisjoint(body) and not answered_in and not answer.error
        return Route(None, "other") if unrelated else routed
    if routed.operation != "other" or exchange.method != "POST" or belongs_to_another_api(exchange.url):
        return routed
    asked_in = protocol_of(body) if body else None
    if not exchange.url:
        return Route(asked_in or answered_in, "create") if asked_in or answered_in or answer.error else routed
    if answered_in and body is None:  # a test suite scrubbed both the URL and the request
        return Route(answered_in, "create")
    if asked_in and body and (answered_in or ("model" in body and _missed(exchange, answer))):
        return Route(asked_in, "create")
    return routed


def _missed(exchange: Exchange, answer: Response) -> bool:
    return exchange.status is None or exchange.status in _WRONG_PATH_STATUSES or answer.shape == "html"


def _read_request(body: wire.Object | None, routed: Route) -> Request | None:
    if body is None or routed.protocol is None:
        return None
    if routed.operation == "conversation":
        return read_conversation_request(body)
    return read_request(body, routed.protocol)


def _first_token_ms(stream: Stream | None) -> float | None:
    return next((step.first_ms for step in stream.steps if carries_tokens(step.type)), None) if stream else None
