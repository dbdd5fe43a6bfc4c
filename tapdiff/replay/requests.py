"""The request that is sent for a turn."""

import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

from msgspec.structs import replace

from tapdiff.analysis.conversation.turn import Turn
from tapdiff.replay.plan import ReplayOptions
from tapdiff.replay.stored import stands_alone, without_ids
from tapdiff.tap.model import Item, Protocol, Request, Setting, Tool
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fieldmap import FIELDS
from tapdiff.tap.protocols.responses.write_request import write_input
from tapdiff.tap.protocols.translation import Loss, Translation
from tapdiff.tap.protocols.write import write_request
from tapdiff.tap.redact import MARK

PATHS: dict[Protocol, str] = {"chat": "/chat/completions", "responses": "/responses"}

_SECRET = re.compile(rf"\b{MARK}\b".encode())
_DEPLOYMENT = re.compile(r"/deployments/([^/]+)/")
# The history is written out, and the answer must come with the call.
_LEFT_OUT = (*(field.name for field in FIELDS.values() if field.effect == "state"), "background", "background_options")
_COMPARED = "comparison_response_id"
_SOCKET_FIELDS = ("type", "stream_id", "generate")


class Outgoing(NamedTuple):
    turn: Turn
    protocol: Protocol
    model: str | None
    body: bytes
    losses: tuple[Loss, ...]


def request_for(turn: Turn, recorded_body: bytes, options: ReplayOptions) -> Outgoing:
    """The turn's calls must have been restored. A request that needs no change keeps its bytes."""
    call = turn.call
    assert call.request and call.protocol, "the plan skips any other turn"
    target = options.protocol or call.protocol
    items, losses = _history(turn, target, options)
    deployment = _DEPLOYMENT.search(call.url)
    model = options.model or wire.text(call.value("model")) or (unquote(deployment[1]) if deployment else call.model)
    if target == call.protocol:
        recorded = wire.mapping(wire.parse(recorded_body))
        body = _patched(recorded, turn, items, losses) | ({"model": model} if model else {})
        cache = wire.mapping(body.get("prompt_cache_options"))
        if cache.get(_COMPARED) and not options.knows_ids_of(turn):
            losses.append(Loss(f"prompt_cache_options.{_COMPARED}", "only the recorded server knows that response"))
            body["prompt_cache_options"] = {key: value for key, value in cache.items() if key != _COMPARED}
        sent = recorded_body if body == recorded else wire.to_json(body).encode()
    else:
        request = Request(_settings(turn, model), _applied_tools(turn), tuple(items))
        body, lost = write_request(request, call.protocol, target)
        losses += lost
        sent = wire.to_json(body).encode()
    if call.value("background"):
        losses.append(Loss("background", "the call is made in the foreground, to get its answer"))
    if MARK.encode() in sent and _SECRET.search(sent):
        losses.append(Loss("body", f"a secret was not recorded, and goes as {MARK}"))
    return Outgoing(turn, target, model, sent, tuple(losses))


def _history(turn: Turn, target: Protocol, options: ReplayOptions) -> tuple[list[Item], list[Loss]]:
    """What the model saw when it was recorded, whatever the target answered to the turns before."""
    items = turn.context()
    if target == "chat" or turn.call.protocol == "chat":
        return items, []
    if options.knows_ids_of(turn) and (stands_alone(items) or _is_as_recorded(turn, items)):
        return items, []
    return without_ids(items)


def _is_as_recorded(turn: Turn, items: Sequence[Item]) -> bool:
    return not turn.chained and turn.call.request is not None and tuple(items) == turn.call.request.items


def _patched(recorded: wire.Object, turn: Turn, items: list[Item], losses: list[Loss]) -> wire.Object:
    if turn.call.protocol == "chat":
        return recorded
    left_out = _LEFT_OUT + (_SOCKET_FIELDS if turn.call.socket else ())
    body = {key: value for key, value in recorded.items() if key not in left_out or value in (None, False)}
    if turn.call.socket:
        body["stream"] = True
    if not _is_as_recorded(turn, items):
        job = Translation("responses", "responses", losses)
        body["input"] = write_input(items, job)["input"]
    return body


def _settings(turn: Turn, model: str | None) -> tuple[Setting, ...]:
    own = {"model": model, "stream": True if turn.call.socket else turn.call.value("stream")}
    kept = [s for s in (turn.call.request or Request()).settings if s.name not in (*_LEFT_OUT, *own)]
    return (*kept, *(Setting(name, name, wire.to_json(value)) for name, value in own.items() if value is not None))


def _applied_tools(turn: Turn) -> tuple[Tool, ...]:
    """Where `strict` was left to a Responses server, its answer says what it chose, and with which schema."""
    echo = turn.response.echo or Request()
    applied = {(tool.namespace, tool.name): tool for tool in echo.tools if tool.strict is not None}
    tools = []
    for tool in (turn.call.request or Request()).tools:
        if tool.strict is None and (echoed := applied.get((tool.namespace, tool.name))):
            parameters = echoed.parameters if echoed.strict else tool.parameters
            tool = replace(tool, strict=echoed.strict, parameters=parameters)
        tools.append(tool)
    return tuple(tools)
