"""The request that is sent for a turn."""

import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode

from msgspec.structs import replace

from tapdiff.analysis.conversation.turn import Turn
from tapdiff.replay.plan import ReplayOptions
from tapdiff.tap.exchange import LABEL_HEADERS
from tapdiff.tap.model import Call, Item, Request, Setting, Tool
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import Adapter, Feature
from tapdiff.tap.protocols.registry import request_adapter
from tapdiff.tap.protocols.routes import address, deployment
from tapdiff.tap.protocols.translation import Loss
from tapdiff.tap.protocols.write import write_request
from tapdiff.tap.redact.values import ANY_MARK, MARK

_REDACTED = re.compile(rf"{ANY_MARK.pattern}\b".encode())
_UP_TO_VERSION = re.compile(r".*/v\d\w*(?=/)")
_CACHE_COMPARISON = "comparison_response_id"
_BACKGROUND_FIELDS = ("background", "background_options")


class ReplayRequest(NamedTuple):
    turn: Turn
    adapter: Adapter
    path: str  # under the target's base URL
    model: str | None
    body: bytes
    losses: tuple[Loss, ...]

    @property
    def headers(self) -> list[tuple[str, str]]:
        """The recorded labels, and the headers that select the API's version, on which the body's meaning rests."""
        names = self.adapter.sdk.version_headers if self.adapter.sdk else ()
        return [
            (name, value)
            for name, value in self.turn.call.request_headers
            if name.lower() in LABEL_HEADERS or (name.lower() in names and _is_plain(value))
        ]


def request_for(turn: Turn, recorded_body: bytes, options: ReplayOptions) -> ReplayRequest:
    """Return the request for a planned turn whose calls were restored. One that needs no change keeps its bytes."""
    call, source, target = turn.call, request_adapter(turn.call), options.adapter_for(turn)
    model = options.model or wire.text(call.value("model")) or unquote(deployment(call.url) or "") or call.model
    recorded = wire.mapping(wire.parse(recorded_body))
    path = target.endpoint
    losses: list[Loss] = []
    if target.writer() is None:
        path = _recorded_path(call, model)
        body = recorded | ({"model": model} if "model" in recorded else {})
    elif target is source:
        body = _edited(recorded, turn, options, losses) | ({"model": model} if model else {})
    else:
        request = Request(_settings(turn, model), _applied_tools(turn), _history(turn, options, losses))
        body, lost = write_request(request, source.name, target.name)
        losses += lost
    sent = recorded_body if body == recorded else wire.to_json(body).encode()
    if call.value("background") and target.writer():
        losses.append(Loss("background", "the call is made in the foreground, to get its answer"))
    if MARK.encode() in sent and _REDACTED.search(sent):
        losses.append(Loss("body", f"a secret was removed from the recording, and is sent as {MARK}"))
    return ReplayRequest(turn, target, path, model, sent, tuple(losses))


def _is_plain(header_value: str) -> bool:
    return header_value.isascii() and header_value.isprintable() and MARK not in header_value


def _recorded_path(call: Call, model: str | None) -> str:
    """Return the recorded path below the API's version, since it may hold the model or the choice to stream."""
    _, path, query = address(call.url)
    version = _UP_TO_VERSION.match(path)
    path = path[version.end() :] if version else request_adapter(call).endpoint
    if call.model and model:
        path = re.sub(rf"(?<=/){re.escape(call.model)}(?=[:/]|$)", quote(model, safe=""), path)
    query = urlencode([(name, value) for name, value in parse_qsl(query) if MARK not in value])
    return f"{path}?{query}" if query else path


def _edited(recorded: wire.Object, turn: Turn, options: ReplayOptions, losses: list[Loss]) -> wire.Object:
    """Return the recorded body as a plain HTTP call that needs nothing stored, on its own protocol."""
    protocol = request_adapter(turn.call)
    body = dict(recorded)
    if turn.call.socket and (routed := protocol.route_message(recorded)):
        body = routed[1] | {"stream": True}
    if protocol.has(Feature.CHAINING):
        left_out = _stateful_fields(protocol)
        body = {key: value for key, value in body.items() if key not in left_out or value in (None, False)}
        if not _is_as_recorded(turn, items := _history(turn, options, losses)):
            written = write_request(Request(items=items), protocol.name, protocol.name)
            body[protocol.paths.history] = written.body[protocol.paths.history]
            losses += written.losses
    cache = wire.mapping(body.get("prompt_cache_options"))
    if cache.get(_CACHE_COMPARISON) and not options.knows_ids_of(turn):
        losses.append(Loss(f"prompt_cache_options.{_CACHE_COMPARISON}", "only the recorded server knows that response"))
        body["prompt_cache_options"] = wire.without(cache, (_CACHE_COMPARISON,))
    return body


def _stateful_fields(protocol: Adapter) -> tuple[str, ...]:
    """Return the fields that are never sent: the history is written out, and the answer must come with the call."""
    return (*(name for name, each in protocol.fields.items() if each.field.effect == "state"), *_BACKGROUND_FIELDS)


def _history(turn: Turn, options: ReplayOptions, losses: list[Loss]) -> tuple[Item, ...]:
    """Return what the model saw when it was recorded, whatever the target answered to the turns before."""
    items = tuple(turn.context())
    if not (request_adapter(turn.call).has(Feature.ITEM_IDS) and options.adapter_for(turn).has(Feature.ITEM_IDS)):
        return items
    needs_no_storage = all(item.encrypted for item in items if item.wire_type == "reasoning")
    if options.knows_ids_of(turn) and (needs_no_storage or _is_as_recorded(turn, items)):
        return items
    return _without_ids(items, losses)


def _is_as_recorded(turn: Turn, items: tuple[Item, ...]) -> bool:
    return not turn.chained and turn.call.request is not None and items == turn.call.request.items


def _without_ids(items: Sequence[Item], losses: list[Loss]) -> tuple[Item, ...]:
    """Return the history as any server can read it. A server looks up an item's id, and refuses an unknown one."""
    kept = []
    for item in items:
        if item.kind == "hosted" or (item.wire_type == "reasoning" and not item.text):
            losses.append(Loss(item.path, f"a {item.wire_type} item is known only to the server that made it"))
        elif item.is_portable or not item.verbatim or item.call_id == item.id is not None:
            kept.append(replace(item, id=None))
        else:
            fields = wire.fields_of(item.verbatim)
            fields.pop("id", None)
            if fields.pop("encrypted_content", None):
                losses.append(Loss(f"{item.path}.encrypted_content", "only the server that created it can decrypt it"))
            kept.append(replace(item, id=None, verbatim=wire.to_json(fields)))
    return tuple(kept)


def _settings(turn: Turn, model: str | None) -> tuple[Setting, ...]:
    new = {"model": model, "stream": True if turn.call.socket else turn.call.value("stream")}
    left_out = (*_stateful_fields(request_adapter(turn.call)), *new)
    kept = [setting for setting in turn.call.request_or_empty.settings if setting.name not in left_out]
    return (*kept, *(Setting(name, name, wire.to_json(value)) for name, value in new.items() if value is not None))


def _applied_tools(turn: Turn) -> tuple[Tool, ...]:
    """Return the tools as the server applied them. Where `strict` was left to it, its echo says what it chose."""
    echo = turn.response.echo or Request()
    applied = {(tool.namespace, tool.name): tool for tool in echo.tools if tool.strict is not None}
    tools = []
    for tool in turn.call.request_or_empty.tools:
        if tool.strict is None and (echoed := applied.get((tool.namespace, tool.name))):
            parameters = echoed.parameters if echoed.strict else tool.parameters
            tool = replace(tool, strict=echoed.strict, parameters=parameters)
        tools.append(tool)
    return tuple(tools)
