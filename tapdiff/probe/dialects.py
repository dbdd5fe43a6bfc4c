"""How each protocol spells the parts of a probe's request. An answer goes back as it came, as an app sends it."""

import base64
from typing import Any, ClassVar

from tapdiff.probe.prompts import ENTRIES, TOOL_DESCRIPTION, TOOL_NAME
from tapdiff.tap.model import Protocol
from tapdiff.tap.protocols import wire


def user(content: str | list[wire.Object]) -> wire.Object:
    return {"role": "user", "content": content}


def closed_object(**properties: wire.Object) -> wire.Object:
    """A schema that strict mode accepts."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


_FUNCTION = {
    "name": TOOL_NAME,
    "description": TOOL_DESCRIPTION,
    "parameters": closed_object(entry={"type": "string", "enum": list(ENTRIES)}),
}


class Chat:
    protocol: Protocol = "chat"
    path = "/chat/completions"
    tool: ClassVar[wire.Object] = {"type": "function", "function": _FUNCTION}
    forced_tool: ClassVar[wire.Object] = {"type": "function", "function": {"name": TOOL_NAME}}
    streamed: ClassVar[wire.Object] = {"stream": True, "stream_options": {"include_usage": True}}

    def __init__(self, limit_field: str = "max_completion_tokens") -> None:
        self.limit_field = limit_field

    def conversation(self, items: list[wire.Object], instructions: str | None) -> wire.Object:
        return {"messages": [{"role": "system", "content": instructions}, *items] if instructions else items}

    def with_image(self, text: str, png: bytes) -> wire.Object:
        image = {"type": "image_url", "image_url": {"url": _data_url("image/png", png)}}
        return user([image, {"type": "text", "text": text}])

    def with_pdf(self, text: str, pdf: bytes) -> wire.Object:
        file = {"type": "file", "file": {"filename": "note.pdf", "file_data": _data_url("application/pdf", pdf)}}
        return user([file, {"type": "text", "text": text}])

    def output_format(self, schema: wire.Object) -> wire.Object:
        named = {"name": "answer", "strict": True, "schema": schema}
        return {"response_format": {"type": "json_schema", "json_schema": named}}

    def tool_result(self, call_id: str | None, text: str) -> wire.Object:
        return {"role": "tool", "tool_call_id": call_id, "content": text}

    def replayed(self, answer: wire.Object) -> list[wire.Object]:
        choices = wire.sequence(answer.get("choices"))[:1]
        return [_present(wire.mapping(choice).get("message")) for choice in choices]


class Responses:
    protocol: Protocol = "responses"
    path = "/responses"
    limit_field = "max_output_tokens"
    tool: ClassVar[wire.Object] = {"type": "function", "strict": False, **_FUNCTION}
    forced_tool: ClassVar[wire.Object] = {"type": "function", "name": TOOL_NAME}
    streamed: ClassVar[wire.Object] = {"stream": True}

    def conversation(self, items: list[wire.Object], instructions: str | None) -> wire.Object:
        return {"input": items, "store": False} | ({"instructions": instructions} if instructions else {})

    def with_image(self, text: str, png: bytes) -> wire.Object:
        image = {"type": "input_image", "image_url": _data_url("image/png", png), "detail": "auto"}
        return user([image, {"type": "input_text", "text": text}])

    def with_pdf(self, text: str, pdf: bytes) -> wire.Object:
        file = {"type": "input_file", "filename": "note.pdf", "file_data": _data_url("application/pdf", pdf)}
        return user([file, {"type": "input_text", "text": text}])

    def output_format(self, schema: wire.Object) -> wire.Object:
        return {"text": {"format": {"type": "json_schema", "name": "answer", "strict": True, "schema": schema}}}

    def tool_result(self, call_id: str | None, text: str) -> wire.Object:
        return {"type": "function_call_output", "call_id": call_id, "output": text}

    def replayed(self, answer: wire.Object) -> list[wire.Object]:
        """Reasoning that is only an id was not stored, so it stays behind, and so do the ids that would call for it."""
        items = [_present(item) for item in wire.sequence(answer.get("output"))]
        usable = [
            item for item in items if item.get("type") != "reasoning" or item.keys() & {"encrypted_content", "content"}
        ]
        if len(usable) == len(items):
            return items
        return [{key: value for key, value in item.items() if key != "id"} for item in usable]


type Dialect = Chat | Responses


def _present(item: Any) -> wire.Object:
    """Servers send nulls and empty lists that they refuse to take back. A reasoning item must have its summary."""
    fields = wire.mapping(item).items()
    return {key: value for key, value in fields if value is not None and (value != [] or key == "summary")}
