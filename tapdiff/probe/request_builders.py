"""How each protocol writes the parts of a probe's request.

These do not use the adapters' writers: a probe must send exactly the field that it tests, and must send a response's
output back as it came, as an app does.
"""

import base64
from typing import Any, ClassVar

from tapdiff.probe.prompts import ENTRIES, TOOL_DESCRIPTION, TOOL_NAME
from tapdiff.tap.model import Protocol
from tapdiff.tap.protocols import wire


def user(content: str | list[wire.Object]) -> wire.Object:
    return {"role": "user", "content": content}


def closed_object(**properties: wire.Object) -> wire.Object:
    """Return an object schema that strict mode accepts."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


_FUNCTION: wire.Object = {
    "name": TOOL_NAME,
    "description": TOOL_DESCRIPTION,
    "parameters": closed_object(entry={"type": "string", "enum": list(ENTRIES)}),
}


class ChatBuilder:
    protocol: Protocol = "chat"
    limit_field = "max_completion_tokens"
    older_limit_field = "max_tokens"  # the only name that older servers know
    forced_tool: ClassVar[wire.Object] = {"type": "function", "function": {"name": TOOL_NAME}}
    streamed: ClassVar[wire.Object] = {"stream": True, "stream_options": {"include_usage": True}}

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

    def reasoning_effort(self, effort: str) -> wire.Object:
        return {"reasoning_effort": effort}

    def tool(self, *, strict: bool = False) -> wire.Object:
        return {"type": "function", "function": _FUNCTION | ({"strict": True} if strict else {})}

    def tool_result(self, call_id: str | None, text: str) -> wire.Object:
        return {"role": "tool", "tool_call_id": call_id, "content": text}

    def output_of(self, response: wire.Object) -> list[Any]:
        return [wire.mapping(choice).get("message") for choice in wire.sequence(response.get("choices"))[:1]]

    def as_history(self, output: list[Any]) -> list[wire.Object]:
        return list(map(_without_empty_fields, output))


class ResponsesBuilder:
    protocol: Protocol = "responses"
    limit_field = "max_output_tokens"
    older_limit_field = None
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

    def reasoning_effort(self, effort: str) -> wire.Object:
        return {"reasoning": {"effort": effort}}

    def tool(self, *, strict: bool = False) -> wire.Object:
        return {"type": "function", "strict": strict, **_FUNCTION}

    def tool_result(self, call_id: str | None, text: str) -> wire.Object:
        return {"type": "function_call_output", "call_id": call_id, "output": text}

    def output_of(self, response: wire.Object) -> list[Any]:
        return wire.sequence(response.get("output"))

    def as_history(self, output: list[Any]) -> list[wire.Object]:
        """Return the output less reasoning that is only an id, which was not stored, and the ids that require it."""
        items = list(map(_without_empty_fields, output))
        usable = [
            item for item in items if item.get("type") != "reasoning" or item.keys() & {"encrypted_content", "content"}
        ]
        if len(usable) == len(items):
            return items
        return [{key: value for key, value in item.items() if key != "id"} for item in usable]


type RequestBuilder = ChatBuilder | ResponsesBuilder


def _data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _without_empty_fields(item: Any) -> wire.Object:
    """Drop the nulls and empty lists that servers send and refuse to take back. Reasoning must keep its summary."""
    fields = wire.mapping(item).items()
    return {key: value for key, value in fields if value is not None and (value != [] or key == "summary")}
