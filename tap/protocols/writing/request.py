"""Requests, for either protocol."""

from collections import defaultdict, deque
from collections.abc import Iterable

from msgspec.structs import replace

from tapdiff.tap.model import Item, Protocol, Request
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.chat.write_messages import write_messages
from tapdiff.tap.protocols.responses.write_input import write_input
from tapdiff.tap.protocols.writing.settings import write_settings
from tapdiff.tap.protocols.writing.tools import write_chat_tools, write_responses_tools
from tapdiff.tap.protocols.writing.translation import Translation, Written, present


def write_request(request: Request, source: Protocol, target: Protocol) -> Written:
    """`source` is the protocol that it was read from, which says what its omitted fields mean."""
    job = Translation(source, target)
    items = with_call_ids(request.items)
    if target == "chat":
        structure: wire.Object = {"messages": write_messages(items, job)} | write_chat_tools(request.tools, job)
    else:
        # JSON mode wants the word "JSON" in the input, and does not look for it in `instructions`.
        json_mode = wire.mapping(request.value("output_format")).get("type") == "json_object"
        structure = write_input(items, job, lift_system=job.crosses and not json_mode)
        structure |= present(tools=write_responses_tools(request.tools, job) or None)
    settings = write_settings(request, job, has_tools="tools" in structure)
    return job.written(present(model=settings.get("model")) | structure | settings)


def with_call_ids(items: Iterable[Item]) -> list[Item]:
    """Chat's legacy function calls have no ids: a result answers the earliest open call of its name."""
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
