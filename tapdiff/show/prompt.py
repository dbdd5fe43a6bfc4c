"""The prompt as Markdown: all that the app tells the model apart from the dialogue."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.formatting import listed
from tapdiff.analysis.report.escaping import markdown_block, markdown_code, markdown_prose
from tapdiff.show.items import part_text, tool_label
from tapdiff.tap.model import Call, Item, Setting, Tool

_SETTINGS = {"prompt": "Stored prompt", "tool_choice": "Tool choice", "output_format": "Output format"}


class _Prompt(NamedTuple):
    messages: tuple[Item, ...]
    tools: tuple[Tool, ...]
    settings: tuple[Setting, ...]


def prompt_markdown(calls: Iterable[Call], traffic: Traffic) -> str:
    """Return each distinct prompt once, with the calls that sent it. Empty if none is a model call."""
    senders: dict[_Prompt, list[Call]] = defaultdict(list)
    for call in calls:
        if call.generates and (request := call.request):
            turn = traffic.turn_of[call]
            messages = turn.system if call is turn.call else tuple(i for i in request.items if i.is_instruction)
            settings = tuple(setting for setting in request.settings if setting.name in _SETTINGS)
            senders[_Prompt(messages, request.tools, settings)].append(call)
    return "\n".join(f"{block}\n" for prompt, calls in senders.items() for block in _blocks(prompt, calls))


def _blocks(prompt: _Prompt, calls: list[Call]) -> Iterator[str]:
    yield "# Prompt of " + markdown_prose(listed((f"#{call.number}" for call in calls), most=10))
    if not any(prompt):
        yield "No instructions and no tools."
    for item in prompt.messages:
        kind = "Instructions" if item.outside_history else f"{(item.role or '').capitalize()} message"
        yield f"## {kind}"
        yield markdown_block("\n".join(map(part_text, item.parts)).replace("\r\n", "\n"))
    if prompt.tools:
        yield "## Tools"
    for tool in prompt.tools:
        yield from _tool(tool)
    for setting in prompt.settings:
        yield from (f"## {_SETTINGS[setting.name or '']}", _json(setting.json))


def _tool(tool: Tool) -> Iterator[str]:
    yield f"### {markdown_code(tool_label(tool))}"
    strict = {True: "strict", False: "not strict", None: "`strict` not set" * (tool.kind == "function")}[tool.strict]
    yield ", ".join(filter(None, [f"Type {markdown_code(tool.kind)}", strict])) + "."
    if tool.description:
        yield markdown_block(tool.description.replace("\r\n", "\n"))
    yield from map(_json, filter(None, (tool.parameters, tool.extra)))


def _json(text: str) -> str:
    return markdown_block(msgspec.json.format(text, indent=2), "json")
