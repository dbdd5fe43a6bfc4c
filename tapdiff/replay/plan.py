"""Which turns are sent."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.analysis.findings.options import Price
from tapdiff.analysis.metrics.prices import estimate
from tapdiff.replay.stored import stored_things
from tapdiff.tap.model import Item, Protocol, Request, Tool
from tapdiff.tap.protocols.openai.tools import read_tools
from tapdiff.tap.protocols.routes import address
from tapdiff.tap.protocols.wire import fields_of

# Any other tool counts as one that acts, so that a new kind is safe until it is known.
_HARMLESS_TOOLS = (
    "function",
    "custom",
    "web_search",
    "file_search",
    "code_interpreter",
    "image_generation",
    "tool_search",
    "programmatic_tool_calling",
    "apply_patch",
    "clock",
    "video_read",
)
_ENDPOINT = re.compile(r"(?:/v1|/deployments/[^/]+)?(?:/chat/completions|/responses)?/*$")


@dataclass(frozen=True)
class ReplayOptions:
    base_url: str  # of the target
    protocol: Protocol | None = None  # None sends each call on its own
    model: str | None = None
    limit: int | None = None
    allow_actions: bool = False
    same_account: bool = False

    def knows_ids_of(self, turn: Turn) -> bool:
        return self.same_account or _server(turn.call.url) == _server(self.base_url)


class Estimate(NamedTuple):
    dollars: float
    priced: int  # the calls that it covers


@dataclass
class Plan:
    options: ReplayOptions
    turns: list[Turn] = field(default_factory=list)
    skipped: dict[str, list[Turn]] = field(default_factory=dict)  # by reason
    beyond_limit: int = 0

    def estimate(self, own_prices: Mapping[str, Price]) -> Estimate:
        """From the recorded tokens, with nothing cached, as on a server that sees the prompts for the first time."""
        costs = list(self._costs(own_prices))
        return Estimate(sum(costs), len(costs))

    def _costs(self, own_prices: Mapping[str, Price]) -> Iterator[float]:
        origin = address(self.options.base_url).origin
        for turn in self.turns:
            usage, options = turn.response.usage, self.options
            if usage and usage.input is not None and usage.output is not None:
                models = (options.model,) if options.model else (turn.call.model, turn.response.model)
                uncached = replace(usage, cached=0)
                if (cost := estimate(uncached, tuple(filter(None, models)), origin, own_prices)) is not None:
                    yield cost


def plan_replay(traffic: Traffic, options: ReplayOptions) -> Plan:
    """A turn is sent once, however many attempts it took."""
    plan = Plan(options)
    for turn in traffic.turns:
        if options.limit is not None and len(plan.turns) >= options.limit:
            plan.beyond_limit += 1
        elif reason := _reason_to_skip(turn, options):
            plan.skipped.setdefault(reason, []).append(turn)
        else:
            plan.turns.append(turn)
    return plan


def _reason_to_skip(turn: Turn, options: ReplayOptions) -> str | None:
    request = turn.call.request
    if request is None:
        return "the request was not recorded"
    context = turn.context()
    # A stored prompt or agent brings tools that only the answer names.
    supplied = turn.response.echo.tools if turn.response.echo and options.knows_ids_of(turn) else ()
    tools = (*request.tools, *_tools_within(context), *supplied)
    acting = next((tool.kind for tool in tools if not tool.kind.startswith(_HARMLESS_TOOLS)), None)
    if acting and not options.allow_actions:
        return f"a tool of type {acting} can act on the world (--allow-actions sends it)"
    if not _history_is_recorded(turn) or any(item.kind == "reference" for item in context):
        return "part of the history is stored on the server, and is not in the capture"
    crosses = options.protocol not in (None, turn.call.protocol)
    if crosses and (request.setting("prompt") or any(item.wire_type == "compaction" for item in context)):
        return "Chat has no stored prompts or compacted history"
    sent = Request(request.settings, () if crosses else request.tools)
    if not options.knows_ids_of(turn) and (thing := next(stored_things(sent, context), None)):
        return f"only the recorded server knows {thing} (--same-account sends it)"
    return None


def _tools_within(items: Iterable[Item]) -> Iterator[Tool]:
    """An item can bring tools, and an inherited one is sent too."""
    for item in items:
        if item.extra and item.kind != "hosted":
            yield from read_tools(fields_of(item.extra).get("tools"), item.path)


def _history_is_recorded(turn: Turn) -> bool:
    if turn.link == "conversation" and not turn.past_known:
        return False
    while turn.chained and turn.parent:
        turn = turn.parent
        if turn.call.request is None or not turn.final.answered or turn.response.finish == "pending":
            return False
    return turn.past_known or not turn.chained


def _server(url: str) -> str:
    """One gateway can hold several providers, each under a path of its own."""
    origin, path, _ = address(url)
    return origin.removesuffix(":443" if origin.startswith("https") else ":80") + _ENDPOINT.sub("", path)
