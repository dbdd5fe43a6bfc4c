"""One protocol's fields and shapes in a request of another: the usual remains of a migration or a translation."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import LiteralString, NamedTuple

from tapdiff.analysis.check.api_errors import error_names, refused_over, with_refusal
from tapdiff.analysis.check.rules.registry import OPENAI_PROTOCOLS, REQUEST_RULES
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.findings.evidence import in_request, of_setting
from tapdiff.analysis.findings.finding import Evidence, Hit, Rule, Stage
from tapdiff.analysis.findings.formatting import quoted, short_name
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.analysis.findings.terms import terms_of, title_of
from tapdiff.tap.model import CLIENT_TOOLS, Call, Item, Part, Setting
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import Adapter, Feature, Field
from tapdiff.tap.protocols.registry import adapter, adapters, request_adapter

RULES = [
    Rule(
        "chat-field-on-responses",
        "warning",
        "app",
        title="A Responses request has a Chat field",
        explanation="""A Responses request has a field that only Chat knows, such as `max_tokens`, `messages` or `n`.

        OpenAI refuses it. Many other servers answer 200 and ignore it. It is an error if the server refused it, or if
        the answer shows that it had no effect. It is only a note if its value is the default anyway.
        """,
        fix="Use the Responses name for the field.",
        protocols=("responses",),
        root_cause=True,
        explains=("tool-call-unanswered", "undeclared-tool-called"),
    ),
    Rule(
        "responses-field-on-chat",
        "warning",
        "app",
        title="A Chat request has a Responses field",
        explanation="""A Chat request has a field that only Responses knows, such as `max_output_tokens` or `input`.

        OpenAI refuses it, and many other servers ignore it. Several gateways do take a `reasoning` object on Chat, so
        that is a note unless it was refused.
        """,
        fix="Use the Chat name for the field.",
        protocols=("chat",),
        root_cause=True,
        explains=("tool-result-without-call",),
    ),
    Rule(
        "nesting-of-other-protocol",
        "warning",
        "app",
        title="A field has the other API's nesting",
        explanation="""A function tool, `tool_choice` or JSON Schema format has Chat's nesting in a Responses request,
        or Responses' flat form in a Chat request.

        Chat wraps the fields in `function` or `json_schema`, and Responses does not. OpenAI refuses the wrong form.
        Other servers may drop the tool or the schema.
        """,
        fix="On Responses, put the fields at the same level as type. On Chat, nest them under function or json_schema.",
        protocols=OPENAI_PROTOCOLS,
        root_cause=True,
        explains=("undeclared-tool-called", "setting-not-applied", "output-format-ignored", "tool-choice-ignored"),
    ),
    Rule(
        "content-part-of-other-protocol",
        "warning",
        "app",
        title="A content part has the wrong type",
        explanation="""A message has a content part whose type belongs to the other protocol, or to another role.

        Chat has `text`, `image_url` and `file`. Responses has `input_text`, `input_image` and `input_file`, with flat
        fields, and `output_text` for the assistant's text. A server that does not refuse the part may drop it.
        """,
        fix="Convert each content part to this protocol's type.",
        protocols=OPENAI_PROTOCOLS,
        root_cause=True,
    ),
    Rule(
        "tool-turn-of-other-protocol",
        "warning",
        "app",
        title="Tool history is in the other API's format",
        explanation="""The history's tool calls or tool results are in the other protocol's format.

        Responses has no role `tool` and no `tool_calls` on a message. Chat has no `function_call_output` items.
        """,
        fix="On Responses, send function_call and function_call_output items joined by call_id. On Chat, send "
        "tool_calls and messages with role tool.",
        protocols=OPENAI_PROTOCOLS,
        root_cause=True,
        explains=("tool-result-without-call", "tool-call-unanswered"),
    ),
]


class _Migration(NamedTuple):
    """The mistakes in a request of one protocol, by an app that was written for the other."""

    source: str  # that other protocol
    field_rule: str
    part_types: dict[str, str]  # the source's types of content part, each with the right one
    tolerated_part_types: tuple[str, ...]  # its own types, which servers often take in the wrong form or role


_RESPONSES_PART_TYPES = {"text": "input_text", "image_url": "input_image", "file": "input_file"}
_MIGRATIONS = {
    "responses": _Migration(
        "chat",
        "chat-field-on-responses",
        _RESPONSES_PART_TYPES | {"output_text": "input_text"},
        ("input_text", "output_text"),
    ),
    "chat": _Migration(
        "responses",
        "responses-field-on-chat",
        {theirs: ours for ours, theirs in _RESPONSES_PART_TYPES.items()} | {"output_text": "text"},
        ("image_url",),
    ),
}
# What replaces a field, where the adapters' tables cannot say.
_REPLACEMENTS = {
    "instructions": Message("a system message"),
    "functions": Message("tools"),
    "web_search_options": Message("a web_search tool"),
}
_FIXES_WITHOUT_REPLACEMENT = {
    "n": "Make one call for each answer.",
    "stream_options.include_usage": "Remove it: a stream that ends with {end} always has the usage.",
    "previous_response_id": "Send the whole history in {history}.",
    "conversation": "Send the whole history in {history}.",
}
_EXTENSIONS = ("reasoning.", "stream_options.", "include[")  # harmless, or taken by servers other than OpenAI's
_TOOL_TURN_FIELDS = ("tool", "tool_calls", "tool_call_id", "role", "input", "messages")

_OPENAI_PART_TYPES = ("image_url", "file", "input_text", "input_image", "input_file", "output_text")

_JAVASCRIPT_OBJECT = "[object Object]"
_DATA_URL = re.compile(r"data:(image/\w{1,8}|application/pdf);base64,[\w+/]{64}")


@REQUEST_RULES.table(RULES)
def _check_request(subject: Subject) -> Iterator[tuple[str, Hit]]:
    if (migration := _MIGRATIONS.get(subject.call.protocol or "")) is None:
        return
    api = request_adapter(subject.call)
    for setting in subject.call.request_or_empty.settings:
        if setting.name is None and (hit := _foreign_field(subject, setting, api, adapter(migration.source))):
            yield migration.field_rule, hit
    for hit in _wrong_nesting(subject, api):
        yield "nesting-of-other-protocol", hit
    for hit in _foreign_parts(subject, api, migration):
        yield "content-part-of-other-protocol", hit
    if hit := _foreign_tool_turn(subject, api):
        yield "tool-turn-of-other-protocol", hit


def _foreign_field(subject: Subject, setting: Setting, api: Adapter, source: Adapter) -> Hit | None:
    """Return a hit if a setting that `api` lacks is a field of `source`."""
    call, path = subject.call, setting.path
    field = source.fields_by_path.get(path)
    words = [path, path.partition(".")[0]]
    if not field and path not in source.structure:
        return None
    replacement = _replacement(path, field, api, source)
    if not field:
        words.append(replacement or path)  # the error may only say that the right one is missing
    if replacement:
        advice = Message("takes {} in its place", replacement)
        fix = Message("Send {} in place of {}.", replacement, WirePath(path))
    else:
        advice = Message("has no such field")
        template = _FIXES_WITHOUT_REPLACEMENT.get(path) or "Remove it."
        fix = Message(template, history=Name(api.paths.history), end=Name(api.paths.terminal_event))
    hit = Hit(
        Message("The request has {}, a {} field. {} {}.", WirePath(path), title_of(source), title_of(api), advice),
        (of_setting(call, setting),),
        cause=path,
        fix=fix,
    )
    if _is_tolerated(subject, setting, field, source):
        return with_refusal(replace(hit, severity="note"), call, error_names(call, *words))
    if call.answered and (proof := _proof_ignored(subject, setting, field, source)):
        return with_refusal(replace(hit, severity="error"), call, refused_over(call, *words), proof)
    return with_refusal(hit, call, refused_over(call, *words), Message("A server that accepts it may ignore it."))


def _replacement(path: str, field: Field | None, api: Adapter, source: Adapter) -> str | None:
    """Return what `api` takes in place of a field of `source`."""
    if field:
        return WirePath(api.path_of(field.name) or "")
    if path == source.paths.system and api.has(Feature.SYSTEM_FIELD):
        return WirePath(api.paths.system)
    return WirePath(api.paths.history) if path == source.paths.history else _REPLACEMENTS.get(path)


def _is_tolerated(subject: Subject, setting: Setting, field: Field | None, source: Adapter) -> bool:
    """Return whether it restates a default, stands beside the right field, or is known to work on this server."""
    if field and (setting.value == source.default_of(field.name) or field.name in subject.settings):
        return True
    echoed = subject.response.echo.settings if subject.response.echo else ()
    is_echoed = any((one.path, one.value) == (setting.path, setting.value) for one in echoed)
    return is_echoed or setting.path.startswith(_EXTENSIONS)


def _proof_ignored(subject: Subject, setting: Setting, field: Field | None, source: Adapter) -> str | None:
    """Return the sentence that says how the answer shows that the field had no effect, if it does."""
    response, name = subject.response, field and field.name
    tokens, limit = response.usage and response.usage.output, wire.integer(setting.value)
    if name == "output_limit" and tokens and limit and tokens > limit:
        return Message("The server ignored it: the answer has {:,} tokens, against a limit of {:,}.", tokens, limit)
    if name == "output_format" and response.finish == "stop" and wire.parse(response.output_text) is wire.NOT_JSON:
        return Message("The server ignored it: the answer is not JSON.")
    if name == "n":
        return Message("The server ignored it, and gave one answer.")
    if field and field.effect == "state":
        return Message("The model saw none of the stored history.")
    if setting.path == source.paths.history and all(item.outside_history for item in subject.request.items):
        return Message("That field holds the whole prompt, so if the server ignores it, the model gets no input.")
    return None


def _wrong_nesting(subject: Subject, api: Adapter) -> Iterator[Hit]:
    call, nests = subject.call, api.has(Feature.NESTED_VARIANTS)

    def hit_on(path: str, kind: str, fields: LiteralString, shown: str, cause: str) -> Hit:
        if nests:
            problem = " beside type, as on Responses. Chat needs it nested under {kind}."
        else:
            problem = " nested under {kind}, as on Chat. Responses needs them at the same level as type."
        message = Message("{path} has its " + fields + problem, path=WirePath(path), kind=Name(kind))
        hit = Hit(message, (in_request(call, path if nests else f"{path}.{kind}", Name(shown)),), cause=cause)
        return with_refusal(hit, call, refused_over(call, path, path.partition("[")[0].partition(".")[0]))

    for tool in subject.request.tools:
        if tool.nested != nests and tool.kind in CLIENT_TOOLS and tool.path.startswith(api.paths.tools):
            yield hit_on(tool.path, tool.kind, "name and parameters", tool.label, cause="tools")
            break
    for name in ("tool_choice", "output_format"):
        setting = subject.settings.get(name)
        # Only the preferred path: Chat's legacy `function_call` is flat.
        value = wire.mapping(setting.value) if setting and setting.path == api.path_of(name) else {}
        kind = wire.text(value.get("type"))
        if setting and kind in ("function", "custom", "json_schema") and (kind in value) != nests:
            yield hit_on(setting.path, kind, "name and schema" if kind == "json_schema" else "name", kind, cause=name)


def _foreign_parts(subject: Subject, api: Adapter, migration: _Migration) -> Iterator[Hit]:
    """Yield a hit on the first part of each wrong type."""
    call, seen = subject.call, set()
    for item in subject.first_sent:
        for part in item.parts:
            if not part.wire_type or part.wire_type in seen or not (right := _right_part(item, part, api, migration)):
                continue
            seen.add(part.wire_type)
            hit = Hit(
                Message(
                    "{} has type {}, but {} needs {}.", WirePath(part.path), Name(part.wire_type), title_of(api), right
                ),
                (in_request(call, f"{part.path}.type", Name(part.wire_type)),),
                cause=part.kind,
                severity="note" if call.answered and part.wire_type in migration.tolerated_part_types else None,
            )
            yield with_refusal(hit, call, refused_over(call, part.path, part.wire_type, item.path))


def _right_part(item: Item, part: Part, api: Adapter, migration: _Migration) -> str | None:
    """Return what should stand in place of a part, or nothing if it is right."""
    if api.name == "chat":
        if part.wire_type == "image_url" and not part.nested:
            return Message("image_url to be an object with a url")
    elif item.kind not in ("message", "tool_result"):
        return None
    elif item.role == "assistant":
        return Message("output_text in an assistant's message") if part.wire_type in ("text", "input_text") else None
    elif part.nested and part.wire_type in ("input_image", "input_file"):
        return Message("its fields flat, with image_url as a string and not an object")
    return Name(migration.part_types.get(part.wire_type or "", ""))


def _foreign_tool_turn(subject: Subject, api: Adapter) -> Hit | None:
    call = subject.call
    find_fault = _responses_item_on_chat if api.name == "chat" else _chat_tool_turn_on_responses
    for item in subject.first_sent:
        if item.kind == "message" and (fault := find_fault(item)):
            evidence = in_request(call, item.path, Name(item.wire_type or item.role))
            hit = Hit(Message("{} {}.", WirePath(item.path), fault), (evidence,))
            return with_refusal(hit, call, refused_over(call, item.path, *_TOOL_TURN_FIELDS))
    return None


def _responses_item_on_chat(item: Item) -> str | None:
    if item.role is None and item.wire_type:
        return Message(
            "is a Responses item of type {}. Chat needs tool_calls, and messages with role tool",
            short_name(item.wire_type),
        )
    return None


def _chat_tool_turn_on_responses(item: Item) -> str | None:
    needed = "a function_call item for each of tool_calls, and a function_call_output with call_id for each result"
    if item.role in ("tool", "function"):
        return Message("is a Chat message with role {} and tool_call_id. Responses needs " + needed, Name(item.role))
    if item.extra and type(wire.fields_of(item.extra).get("tool_calls")) is list:
        return Message("has Chat's tool_calls, whose results go in messages with role tool. Responses needs " + needed)
    return None


@REQUEST_RULES.rule(
    "warning",
    "app",
    title="The request is written for another API",
    fix="Write the request in the protocol of the route that it goes to.",
    protocols=("anthropic", "gemini"),
    root_cause=True,
    explains=("tool-result-without-call", "tool-call-unanswered", "undeclared-tool-called"),
)
def written_for_other_protocol(subject: Subject) -> Iterator[Hit]:
    """A Messages or Gemini request has a field, a role, a tool or a content part that only another protocol has.

    Examples are `response_format`, the role `tool`, and a tool nested under `function`. Anthropic and Google refuse
    them. Other servers may answer and ignore them. A message with the role `system` is reported only if the server
    refuses it, because some models accept it.
    """
    call, api = subject.call, request_adapter(subject.call)
    for setting in subject.call.request_or_empty.settings:
        source = next((one for one in adapters() if _has_field(one, setting.path)), None) if not setting.name else None
        if source and (hit := _foreign_field(subject, setting, api, source)):
            yield hit
    for place, what, right in islice(_foreign_shapes(subject, api), 1):
        hit = Hit(
            Message("{} {}. {} needs {}.", WirePath(place.path), what, title_of(api), right), (place,), cause=right
        )
        yield with_refusal(hit, call, refused_over(call, place.value))


def _has_field(api: Adapter, path: str) -> bool:
    return path in api.fields_by_path or path in api.structure


class _ForeignShape(NamedTuple):
    place: Evidence
    what: Message
    right: Message


def _foreign_shapes(subject: Subject, api: Adapter) -> Iterator[_ForeignShape]:
    call, terms = subject.call, terms_of(api)
    for item in subject.first_sent:
        role = wire.fields_of(item.extra).get("wire_role") or (None if item.role == "assistant" else item.role)
        if right := _right_role(item, role, call, api):
            place = in_request(call, f"{item.message_path}.role", Name(role))
            yield _ForeignShape(place, Message("is {}", Name(role)), right)
        if "tool_calls" in wire.fields_of(item.extra):
            place = in_request(call, f"{item.path}.tool_calls", Name("tool_calls"))
            yield _ForeignShape(place, Message("is a Chat field"), Message("a {} for each call", terms.tool_call))
        for part in item.parts:
            if part.kind == "other" and part.wire_type in _OPENAI_PART_TYPES:
                place = in_request(call, part.path, Name(part.wire_type))
                yield _ForeignShape(place, Message("is OpenAI's {}", place.value), Message("its own types of content"))
    for tool in subject.request.tools:
        if tool.name is None and "function" in (tool.kind, *wire.fields_of(tool.extra)):
            place = in_request(call, tool.path, Name("function"))
            yield _ForeignShape(place, Message("is a Chat tool"), Message("its own form of a tool"))


def _right_role(item: Item, role: object, call: Call, api: Adapter) -> Message | None:
    """Return what the protocol needs in place of a message with this role, or None if the role is its own."""
    if role in ("system", "developer") and not item.outside_history:
        if role == "developer" or error_names(call, "role"):
            return Message("the {} in {}", terms_of(api).system, WirePath(api.paths.system))
    elif role == "tool":
        return Message("each result as a {} of a user turn", terms_of(api).tool_result)
    elif role in ("assistant", "model"):  # the right one of the two does not get here
        return Message("the role model" if role == "assistant" else "the role assistant")
    return None


@REQUEST_RULES.rule(
    "warning",
    "app",
    title="An image, file or object became plain text",
    fix="Send an image or file as a content part, also in a tool result.",
    fixes=dict.fromkeys(
        OPENAI_PROTOCOLS,
        "Send an image or file as a content part. On Responses, a function_call_output's output may be a list of "
        "input_image and input_file parts. On Chat, put them in a user message after the result.",
    ),
    stage=Stage.CONTEXT,
)
def content_sent_as_string(subject: Subject) -> Iterator[Hit]:
    """A message or tool result holds a base64 image or PDF as text, or is just `[object Object]`.

    Chat takes only text from a tool, so apps and gateways turn other content into a string. The model sees no image,
    and the app pays for every character.
    """
    for part in (part for item in subject.first_sent if item.role != "assistant" for part in item.parts):
        if part.text.startswith(_JAVASCRIPT_OBJECT):
            fault = Message("is the string " + _JAVASCRIPT_OBJECT + ", so the model does not get the object's content")
        elif ";base64," in part.text and (found := _DATA_URL.search(part.text)):
            fault = Message("holds a base64 {} as text, in place of an image or file part", Name(found[1]))
        else:
            continue
        evidence = in_request(subject.call, part.path, quoted(part.text))
        yield Hit(Message("{} {}.", WirePath(part.path), fault), (evidence,))
        return
