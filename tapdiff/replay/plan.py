"""Which turns are sent, and why the others are skipped."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.tap.model import Item, Protocol, Request, Tool
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import Adapter
from tapdiff.tap.protocols.registry import adapter, adapters, request_adapter
from tapdiff.tap.protocols.routes import address
from tapdiff.tap.protocols.translation import file_id

# Tools that only the app runs, or that change nothing outside the provider. Any other type counts as one that acts.
_HARMLESS_TOOL = re.compile(
    r"(?:function|custom|namespace|apply_patch|web_search|file_search|code_interpreter|image_generation|tool_search"
    r"|programmatic_tool_calling|clock|video_read)(?:_preview)?(?:_\d{4}_?\d\d_?\d\d)?"
)
_TOOL_LISTS = ("tools", "mcp_servers")
_STORED_FIELDS = ("vector_store_ids", "file_ids", "file_id", "container", "container_id", "skill_id")


@dataclass(frozen=True)
class ReplayOptions:
    base_url: str  # of the target
    protocol: Protocol | None = None  # None sends each call on its own
    model: str | None = None
    limit: int | None = None
    allow_actions: bool = False
    same_account: bool = False

    def knows_ids_of(self, turn: Turn) -> bool:
        """Return whether the target can resolve the ids that the recorded server gave out."""
        return self.same_account or _server(turn.call.url) == _server(self.base_url)

    def adapter_for(self, turn: Turn) -> Adapter:
        return adapter(self.protocol) if self.protocol else request_adapter(turn.call)


@dataclass
class ReplayPlan:
    options: ReplayOptions
    turns: list[Turn] = field(default_factory=list)
    skipped: dict[str, list[Turn]] = field(default_factory=dict)  # by reason
    beyond_limit: int = 0


def plan_replay(traffic: Traffic, options: ReplayOptions) -> ReplayPlan:
    """Return the plan. A turn is sent once, however many attempts it took."""
    plan = ReplayPlan(options)
    for turn in traffic.turns:
        if options.limit is not None and len(plan.turns) >= options.limit:
            plan.beyond_limit += 1
        elif reason := _reason_to_skip(turn, options):
            plan.skipped.setdefault(reason, []).append(turn)
        else:
            plan.turns.append(turn)
    return plan


def _reason_to_skip(turn: Turn, options: ReplayOptions) -> str | None:
    request, target = turn.call.request, options.adapter_for(turn)
    if request is None:
        return "the request was not recorded"
    context, translates = turn.context(), target.name != turn.call.protocol
    # A stored prompt or agent brings tools that only the response names.
    echoed = turn.response.echo.tools if turn.response.echo and options.knows_ids_of(turn) else ()
    if not options.allow_actions and (acting := next(_acting_tools(request, context, echoed), None)):
        return f"a tool of type {acting} may have side effects (use --allow-actions to send it)"
    if not _history_is_recorded(turn) or any(item.kind == "reference" for item in context):
        return "part of the history is stored on the server, and is not in the capture"
    if translates and target.writer() is None:
        return f"tapdiff cannot translate to {target.title}"
    if turn.chained and target.writer() is None:
        return f"tapdiff cannot replace a stored history with its messages on {target.title}"
    if translates and (request.setting("prompt") or any(item.wire_type == "compaction" for item in context)):
        return f"{target.title} has no stored prompts or compacted history"
    tools = () if translates else request.tools  # a translation leaves hosted tools out
    if not options.knows_ids_of(turn) and (stored := next(_stored_inputs(request, context, tools), None)):
        return f"only the recorded server knows {stored} (use --same-account to send it anyway)"
    return None


def _acting_tools(request: Request, context: Sequence[Item], echoed: Sequence[Tool]) -> Iterator[str]:
    """Yield the type of each tool that is not known to be harmless, wherever in the request or its history it is."""
    definitions = [wire.fields_of(tool.extra) | {"type": tool.kind} for tool in (*request.tools, *echoed)]
    settings = {setting.path: setting.value for setting in request.settings}
    extras = [wire.fields_of(extra) for extra in (request.extra, *(item.extra for item in context)) if extra]
    for definition in _tool_definitions([{"tools": definitions}, settings, *extras]):
        kind = str(definition.get("type", "function"))
        network = wire.mapping(wire.mapping(definition.get("container")).get("network_policy"))
        if not _HARMLESS_TOOL.fullmatch(kind):
            yield kind
        elif network and network.get("type") != "disabled":
            yield f"{kind} with network access"


def _tool_definitions(value: object, in_tool_list: bool = False) -> Iterator[wire.Object]:
    """Yield each object that has a type or a name below a list of tools, whatever wraps it."""
    for member in wire.sequence(value):
        yield from _tool_definitions(member, in_tool_list)
    fields = wire.mapping(value)
    if in_tool_list and ("type" in fields or "name" in fields):
        yield fields
        in_tool_list = False
    for key, member in fields.items():
        # A schema may call a property "tools", and a configuration update also lists the tools that it removes.
        if key not in ("properties", "$defs", "remove"):
            yield from _tool_definitions(member, in_tool_list or key in _TOOL_LISTS)


def _stored_inputs(request: Request, context: Sequence[Item], tools: Sequence[Tool]) -> Iterator[str]:
    """Yield what the request cannot do without, and only the recorded server can read."""
    if request.setting("prompt"):
        yield "a stored prompt"
    for item in context:
        extras = (item.extra, *(part.extra for part in item.parts))
        if item.wire_type == "compaction":
            yield "a compacted history"
        elif any(map(file_id, item.parts)):
            yield "an uploaded file" if item.role != "assistant" else "stored audio"
        elif item.kind != "hosted" and any(_names_stored_data(wire.fields_of(extra)) for extra in extras if extra):
            yield "stored data in its history"
    for tool in tools:
        if tool.kind != "function" and _names_stored_data(wire.fields_of(tool.extra)):
            yield f"stored data in its {tool.kind} tool"


def _names_stored_data(value: object) -> bool:
    fields = wire.mapping(value)
    # An object under such a name is no id: it describes a new container, or a parameter of a tool.
    has_id = any(key in _STORED_FIELDS and member and type(member) is not dict for key, member in fields.items())
    return has_id or any(map(_names_stored_data, [*fields.values(), *wire.sequence(value)]))


def _history_is_recorded(turn: Turn) -> bool:
    if turn.link == "conversation" and not turn.past_known:
        return False
    while turn.chained and turn.parent:
        turn = turn.parent
        if turn.call.request is None or not turn.final.answered or turn.response.finish == "pending":
            return False
    return turn.past_known or not turn.chained


@cache
def _server(url: str) -> str:
    """Return the URL less its endpoint and version. One gateway can hold several providers, each under its own path."""
    origin, path, _ = address(url)
    endpoints = "|".join(each.endpoint_pattern for each in adapters())
    root = re.sub(rf"(?:/v1(?:beta1?)?|/deployments/[^/]+)?(?:{endpoints})?/*$", "", path)
    return origin.removesuffix(":443" if origin.startswith("https") else ":80") + root
