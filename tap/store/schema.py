"""The columns of the four tables. docs/tables.md is generated from this."""

from typing import Literal, NamedTuple


class Column(NamedTuple):
    name: str
    type: Literal["text", "integer", "number", "boolean", "timestamp"]
    meaning: str


class TableSchema(NamedTuple):
    row: str
    columns: tuple[Column, ...]


_EXCHANGE_ID = Column("exchange_id", "text", "`exchanges.id`")

TABLES = {
    "exchanges": TableSchema(
        "recorded request, model call or not",
        (
            Column("id", "text", "Unique in the capture. Findings and pairs name calls by it"),
            Column("seq", "integer", "The call's number, from 1. Reports show it as `#N`"),
            Column("source", "text", "The imported file's path as given. Null if recorded"),
            Column("test", "text", "The [test](tests.md) that made the call, or the app's own label. Null if unknown"),
            Column("call_site", "text", "The line of the app's code that made it, as `path:line`. Null if unknown"),
            Column("started_at", "timestamp", "When the request was sent, in UTC"),
            Column("protocol", "text", "`chat`, `responses`, `anthropic` or `gemini`. Null for other traffic"),
            Column(
                "operation",
                "text",
                "`create` for a call that asks a model for an answer. Else `retrieve`, `cancel`, `delete`, `list`, "
                "`compact`, `count`, `prepare`, `conversation`, `assistants` or `other`",
            ),
            Column("method", "text", "The HTTP method"),
            Column("url", "text", "With secrets replaced. Empty for a pasted response"),
            Column("socket", "text", "The WebSocket connection that carried it, if one did"),
            Column("status", "integer", "The HTTP status. Null if no response came"),
            Column("streamed", "boolean", "Whether the body was a stream"),
            Column("model", "text", "The model in the request. If the request has none, the one in the response"),
            Column("answered_by", "text", "The model in the response"),
            Column("request_id", "text", "The server's request id header"),
            Column("response_id", "text", "The answer's `id`. Polls of one background response share it"),
            Column("previous_response_id", "text", "The request's `previous_response_id`"),
            Column(
                "finish",
                "text",
                "`stop`, `tool_calls`, `length`, `content_filter`, `incomplete`, `failed`, `cancelled` or `pending`. "
                "Null if the response gives no finish reason",
            ),
            Column("error_code", "text", "The error's `code`, or else its `type`"),
            Column("error_message", "text", "The error's message"),
            Column("input_tokens", "integer", "Input tokens, including cached ones. Null if not reported"),
            Column("cached_tokens", "integer", "The part of the input that was read from the cache"),
            Column("cache_write_tokens", "integer", "The part of the input that was written to the cache"),
            Column(
                "output_tokens",
                "integer",
                "Output tokens. They include reasoning, unless a Chat server counts it separately",
            ),
            Column("reasoning_tokens", "integer", "Reasoning tokens, as the server reported them"),
            Column("total_tokens", "integer", "The total that the server reported"),
            Column(
                "output_text", "text", "The text of the answer's messages, joined as the SDKs do. Null if no answer"
            ),
            Column("headers_ms", "number", "Milliseconds from the request to the response's headers"),
            Column(
                "first_token_ms",
                "number",
                "Milliseconds from the request to the first delta. Null if events have no times",
            ),
            Column("total_ms", "number", "Milliseconds from the request to the end of the response"),
            Column(
                "ending",
                "text",
                "How the transport ended: `complete`, `client-closed`, `upstream-closed`, `no-connection`, `timeout`, "
                "`interrupted` or `unknown`",
            ),
        ),
    ),
    "events": TableSchema(
        "SSE event or WebSocket message that the server sent",
        (
            _EXCHANGE_ID,
            Column("position", "integer", "Its position in the stream, from 0"),
            Column(
                "type",
                "text",
                "On Responses and Messages, the event's `type`, or its delta's, such as `text_delta`. On Chat and "
                "Gemini, what the chunk carries, such as `delta.content`, `finish_reason`, `[DONE]` or `functionCall`",
            ),
            Column("offset_ms", "number", "Milliseconds from the request to the event's last byte. Null if unknown"),
            Column("data", "text", "The event's data as sent"),
        ),
    ),
    "items": TableSchema(
        "input or output item, in the same form for every protocol",
        (
            _EXCHANGE_ID,
            Column("direction", "text", "`input` or `output`"),
            Column("position", "integer", "Its position in the input or the output, from 0"),
            Column("path", "text", "Its JSON path in the body, such as `messages[2].tool_calls[0]`"),
            Column(
                "kind", "text", "`message`, `tool_call`, `tool_result`, `reasoning`, `hosted`, `reference` or `other`"
            ),
            Column("wire_type", "text", "Its `type` as sent"),
            Column("role", "text", "Its `role`. `instructions` counts as `system`"),
            Column("item_id", "text", "Its `id`"),
            Column("call_id", "text", "The id that links a tool call to its result"),
            Column("name", "text", "The tool's or the speaker's name"),
            Column("arguments", "text", "A tool call's arguments as sent"),
            Column("text", "text", "Its text parts, joined"),
            Column("parts", "text", "Its parts as JSON, where they hold more than plain text"),
            Column("extra", "text", "Its other fields, as JSON"),
        ),
    ),
    "fields": TableSchema(
        "request parameter or tool definition",
        (
            _EXCHANGE_ID,
            Column(
                "name",
                "text",
                "tapdiff's name for the field on every protocol, such as `output_limit`. Null if unknown",
            ),
            Column("path", "text", "Its JSON path in the body, such as `max_output_tokens` or `tools[0]`"),
            Column("value", "text", "The value as JSON. A tool has the same form for every protocol"),
        ),
    ),
}
