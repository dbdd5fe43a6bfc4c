"""One raw exchange into one neutral call."""

from urllib.parse import unquote

from tapdiff.tap.exchange import CALL_SITE_HEADER, PAIR_HEADER, TEST_HEADER, Exchange, header
from tapdiff.tap.model import Call, Request, Response, Stream
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.history import request_reader
from tapdiff.tap.protocols.read_response import read_response
from tapdiff.tap.protocols.registry import adapter, adapters
from tapdiff.tap.protocols.routes import Route, address, belongs_to_another_api, route, with_body
from tapdiff.tap.protocols.sse import Event

_REQUEST_ID_HEADERS = ("x-request-id", "apim-request-id", "request-id", "x-amzn-requestid", "x-litellm-call-id")
_CONTINUATION_FIELDS = {"model", "prompt", "previous_response_id"}  # a model call may have only these
_WRONG_PATH_STATUSES = (301, 302, 307, 308, 404, 405)


def read_call(exchange: Exchange) -> Call:
    return read_call_and_events(exchange)[0]


def read_call_and_events(exchange: Exchange) -> tuple[Call, tuple[Event, ...]]:
    routed, body, request = _read_request(exchange)
    response, stream, events = read_response(exchange, routed.protocol)
    routed = _settle_route(routed, exchange, body, response)
    if body is None or not routed.protocol:
        request = None
    elif request is None:
        request = adapter(routed.protocol).read_request(body, exchange.url, routed.operation)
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
        test=test_of(exchange),
        call_site=_label(exchange, CALL_SITE_HEADER),
        request=request,
        status=exchange.status,
        response_headers=tuple(exchange.response_headers),
        request_id=next(filter(None, request_ids), None),
        response=response,
        stream=stream,
        headers_ms=exchange.headers_ms,
        first_token_ms=_first_token_ms(stream),
        total_ms=exchange.total_ms,
        ending=exchange.ending,
        failure=exchange.failure,
        gaps=tuple(exchange.gaps),
        secret_digests=tuple(exchange.secret_digests),
        in_flight=exchange.in_flight,
    )
    return call, events


def _read_request(exchange: Exchange) -> tuple[Route, wire.Object | None, Request | None]:
    """Return the route and the body, with the request if it was read on the way: that of a long history is."""
    routed = route(exchange.method, exchange.url)
    if routed.protocol and routed.operation == "create" and not exchange.socket:
        reader = request_reader(adapter(routed.protocol))
        if read := reader.read(exchange.request_body, exchange.url):
            return routed, *read
    parsed = wire.parse(exchange.request_body) if exchange.request_body else None
    body = parsed if type(parsed) is dict else None
    return (*_route_message(exchange, body), None) if exchange.socket else (routed, body, None)


def test_of(exchange: Exchange) -> str | None:
    return _label(exchange, TEST_HEADER) or _label(exchange, PAIR_HEADER)


def _label(exchange: Exchange, name: str) -> str | None:
    """Labels are percent-encoded, since a header cannot hold every character of a test's name."""
    value = header(exchange.request_headers, name)
    return unquote(value) if value else None


def _route_message(exchange: Exchange, message: wire.Object | None) -> tuple[Route, wire.Object | None]:
    """Return the API call that a WebSocket message makes, and its request body."""
    handshake = route("POST", exchange.url).protocol
    for candidate in [adapter(handshake)] if handshake else adapters():
        if found := candidate.route_message(message or {}):
            return found[0], None if message is None else found[1]
    return Route(None, "other"), message


def _settle_route(routed: Route, exchange: Exchange, body: wire.Object | None, response: Response) -> Route:
    """The bodies overrule the path: a model call may go to a wrong one, and other apps have `/responses` too."""
    if exchange.socket:  # the server can start a response with no message from the client
        return routed._replace(operation="create") if response.id and routed.operation == "other" else routed
    if routed.operation == "create":
        unrelated = body and not (response.protocol or response.error or _has_model_call_fields(body))
        return Route(None, "other") if unrelated else with_body(routed, body)
    if routed.operation != "other" or exchange.method != "POST" or belongs_to_another_api(exchange.url):
        return routed
    path = address(exchange.url).path
    candidates = sorted(adapters(), key=lambda one: (one.name != response.protocol, not path.endswith(one.endpoint)))
    written_in = next((one.name for one in candidates if one.recognises_request(body)), None) if body else None
    if not exchange.url:
        protocol = written_in or response.protocol
        return Route(protocol, "create") if protocol or response.error else routed
    if response.protocol and body is None:  # a test suite scrubbed both the URL and the request
        return Route(response.protocol, "create")
    if written_in and body and (response.protocol or ("model" in body and _reached_no_api(exchange, response))):
        return Route(written_in, "create")
    return routed


def _has_model_call_fields(body: wire.Object) -> bool:
    has_prompt = any(one.paths.history in body or one.paths.system in body for one in adapters())
    return has_prompt or not _CONTINUATION_FIELDS.isdisjoint(body)


def _reached_no_api(exchange: Exchange, response: Response) -> bool:
    return exchange.status is None or exchange.status in _WRONG_PATH_STATUSES or response.shape == "html"


def _first_token_ms(stream: Stream | None) -> float | None:
    return next((step.first_ms for step in stream.steps if step.carries_tokens), None) if stream else None
