"""The neutral model, written as any protocol that has a writer. Each result lists what could not be carried over."""

from collections import defaultdict, deque
from collections.abc import Iterable

from msgspec.structs import replace

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import Exchange
from tapdiff.tap.model import Call, Item, Protocol, Request, Response
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.read_response import read_response
from tapdiff.tap.protocols.registry import adapter
from tapdiff.tap.protocols.translation import StreamEvent, Translation, Writer, Written, item_needs_log, tool_needs_log


def _writer(protocol: Protocol) -> Writer:
    if (writer := adapter(protocol).writer()) is None:
        raise TapdiffError(f"tapdiff cannot translate calls to {adapter(protocol).title}")
    return writer


def write_request(request: Request, source: Protocol, target: Protocol) -> Written:
    """Return the request's body. `source` is the protocol it was read from, which says what omitted fields mean."""
    job = Translation(source, target)
    request = replace(request, items=tuple(with_call_ids(request.items)))
    return job.written(_writer(target).write_request(request, job))


def with_call_ids(items: Iterable[Item]) -> list[Item]:
    """Return the items with an id for each call that has none. A result answers the earliest open call of its name."""
    open_calls: dict[str | None, deque[str]] = defaultdict(deque)
    joined = []
    for index, item in enumerate(items):
        if item.kind == "tool_call" and not item.call_id:
            item = replace(item, call_id=f"call_{index}")
            open_calls[item.name].append(f"call_{index}")
        elif item.kind == "tool_result" and not item.call_id and open_calls[item.name]:
            item = replace(item, call_id=open_calls[item.name].popleft())
        joined.append(item)
    return joined


def write_answer(response: Response, request: Request, target: Protocol, *, serial: str, created: int) -> Written:
    """Return the JSON response to `request`, which was read from `target`. Every new id is made from `serial`."""
    job = Translation(response.protocol or target, target)
    if response.finish is None:
        job.lose(finish_key(job.source), "it was not recorded, and is written as a normal ending")
    elif response.finish == "tool_calls" and job.crosses and not any(map(_is_portable_call, response.items)):
        job.lose(finish_key(job.source), f"the answer waits for a tool that {adapter(target).title} does not have")
    return job.written(_writer(target).write_response(response, request, job, serial, created))


def finish_key(protocol: Protocol) -> str:
    """Return the name of the field that says how an answer ended."""
    return adapter(protocol).paths.finish.rpartition(".")[2]


def _is_portable_call(item: Item) -> bool:
    return item.kind == "tool_call" and item.is_portable


def fits(response: Response, target: Protocol) -> bool:
    """Return False if all that the response gives is something that `target` lacks, such as a generated image."""
    given = [item for item in response.items if item.kind != "reasoning" and (item.kind != "message" or item.text)]
    return target == response.protocol or not given or any(item.is_portable for item in given)


def write_stream(body: wire.Object, request: Request, target: Protocol) -> list[StreamEvent]:
    """Return a body from `write_answer` as events. They lose nothing of it but usage that was not requested."""
    return _writer(target).write_stream(body, request)


def frame(event: StreamEvent) -> bytes:
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {wire.to_json(event)}\n\n".encode()


def request_needs_log(call: Call) -> bool:
    """Return whether writing the request needs values that the readers leave in the log."""
    request = call.request or Request()
    return any(map(item_needs_log, request.items)) or any(map(tool_needs_log, request.tools))


def answer_needs_log(call: Call) -> bool:
    return any(map(item_needs_log, call.response.items)) or bool(call.value("logprobs"))


def restore(call: Call, exchange: Exchange) -> Call:
    """Return the call with what the readers leave in the log: inline data, logprobs and items that are not portable."""
    request, response = call.request, call.response
    if request and call.protocol and request_needs_log(call):
        request = restore_request(request, wire.mapping(wire.parse(exchange.request_body)), call.protocol)
    if response.protocol and answer_needs_log(call) and (writer := adapter(response.protocol).writer()):
        events = read_response(exchange, call.protocol).events if call.stream else ()
        body = {} if call.stream else wire.mapping(wire.parse(exchange.response_body))
        response = writer.restore_response(response, body, events)
    return replace(call, request=request, response=response)


def restore_request(request: Request, body: wire.Object, protocol: Protocol) -> Request:
    writer = adapter(protocol).writer()
    return writer.restore_request(request, body) if writer else request
