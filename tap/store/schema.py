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
            Column("seq", "integer", "Its place in the capture, from 1: the `#N` of every report"),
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
            Column("model", "text", "The model that was asked for, or else the one that answered"),
            Column("answered_by", "text", "The model that the answer names"),
            Column("request_id", "text", "The server's request id header"),
            Column("response_id", "text", "The answer's `id`. Polls of one background response share it"),
            Column("previous_response_id", "text", "As sent"),
            Column(
                "finish",
                "text",
                "`stop`, `tool_calls`, `length`, `content_filter`, `incomplete`, `failed`, `cancelled` or `pending`. "
                "Null if the answer never said",
            ),
            Column("error_code", "text", "The error's `code`, or else its `type`"),
            Column("error_message", "text", "The error's message"),
            Column("input_tokens", "integer", "As reported, cached ones included. Null is not reported"),
            Column("cached_tokens", "integer", "The part of the input that was read from the cache"),
            Column("cache_write_tokens", "integer", "The part of the input that was written to the cache"),
            Column("output_tokens", "integer", "With reasoning, unless a Chat server reports that apart"),
            Column("reasoning_tokens", "integer", "As reported"),
            Column("total_tokens", "integer", "As reported"),
            Column(
                "output_text", "text", "The text of the answer's messages, joined as the SDKs do. Null if no answer"
            ),
            Column("headers_ms", "number", "From the request to the response's headers"),
            Column("first_token_ms", "number", "From the request to the first delta. Null without event times"),
            Column("total_ms", "number", "From the request to the response's end"),
            Column(
                "ending",
                "text",
                "How the transport ended: `complete`, `client-closed`, `upstream-closed`, `no-connection`, `timeout`, "
                "`interrupted` or `unknown`",
            ),
        ),
    ),
    "events": TableSchema(
        "SSE event or WebSocket message of the server",
        (
            _EXCHANGE_ID,
            Column("position", "integer", "Its place in the stream, from 0"),
            Column(
                "type",
                "text",
                "On Responses and Messages, the event's `type`, or its delta's, such as `text_delta`. On Chat and "
                "Gemini, what the chunk carries, such as `delta.content`, `finish_reason`, `[DONE]` or `functionCall`",
            ),
            Column("offset_ms", "number", "From the request to the event's last byte. Null if unknown"),
            Column("data", "text", "The event's data as sent"),
        ),
    ),
    "items": TableSchema(
        "input or output item, in neutral form",
        (
            _EXCHANGE_ID,
            Column("direction", "text", "`input` or `output`"),
            Column("position", "integer", "Its place in that direction, from 0"),
            Column("path", "text", "Where it is on the wire, such as `messages[2].tool_calls[0]`"),
            Column(
                "kind", "text", "`message`, `tool_call`, `tool_result`, `reasoning`, `hosted`, `reference` or `other`"
            ),
            Column("wire_type", "text", "Its `type` as sent"),
            Column("role", "text", "Its `role`. `instructions` counts as `system`"),
            Column("item_id", "text", "Its `id`"),
            Column("call_id", "text", "What joins a tool call to its result"),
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
            Column("name", "text", "The same on both protocols, such as `output_limit` or `tool`. Null if unknown"),
            Column("path", "text", "Where it is on the wire, such as `max_output_tokens` or `tools[0]`"),
            Column("value", "text", "As JSON. A tool is in neutral form"),
        ),
    ),
}
