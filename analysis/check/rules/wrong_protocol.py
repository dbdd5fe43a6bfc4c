"""One protocol's fields and shapes, sent to the other."""

import re
from collections.abc import Iterator

from tapdiff.analysis.check.api_errors import REJECTION, consequence, grave_if, names, refused_over, shown_if
from tapdiff.analysis.check.rules.registry import REQUEST_RULES
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.findings.evidence import in_request, of_setting
from tapdiff.analysis.findings.finding import Hit, Severity
from tapdiff.analysis.findings.formatting import quoted
from tapdiff.tap.model import Item, Part, Protocol, Request, Setting
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fieldmap import BY_PATH, STRUCTURE, TITLES, other

_FOLLOW_ON = ("tool-result-without-call", "tool-call-unanswered", "undeclared-tool-called", "setting-not-applied")
_NO_EQUIVALENT = {
    "n": "Make one call for each answer.",
    "stream_options.include_usage": "Remove it: response.completed always has the usage.",
    "previous_response_id": "Send the whole history in messages.",
    "conversation": "Send the whole history in messages.",
}
_JAVASCRIPT_OBJECT = "[object Object]"
_DATA_URL = re.compile(r"data:(image/\w{1,8}|application/pdf);base64,[\w+/]{64}")
_PART_NAMES = {"text": "input_text", "image_url": "input_image", "file": "input_file"}
_CHAT_PART_NAMES = {"output_text": "text"} | {theirs: ours for ours, theirs in _PART_NAMES.items()}


@REQUEST_RULES.rule("warning", "app", fix="Use the Responses name for the field.", explains=(*REJECTION, *_FOLLOW_ON))
def chat_field_on_responses(subject: Subject, request: Request) -> Iterator[Hit]:
    """A Responses request has a field that only Chat knows, such as `max_tokens`, `messages`, `response_format` or `n`.

    OpenAI refuses it. Many other servers answer 200 and ignore it. It is an error where it was refused, or where the
    answer shows that it had no effect, and a note where it only restates a default.
    """
    if subject.call.protocol == "responses" and None in subject.settings:
        yield from _foreign_fields(subject, request, "responses")


@REQUEST_RULES.rule("warning", "app", fix="Use the Chat name for the field.", explains=(*REJECTION, *_FOLLOW_ON))
def responses_field_on_chat(subject: Subject, request: Request) -> Iterator[Hit]:
    """A Chat request has a field that only Responses knows, such as `max_output_tokens`, `input` or `instructions`.

    OpenAI refuses it, and many other servers ignore it. Several gateways do take a `reasoning` object on Chat, so
    that is a note unless it was refused.
    """
    if subject.call.protocol == "chat" and None in subject.settings:
        yield from _foreign_fields(subject, request, "chat")


def _foreign_fields(subject: Subject, request: Request, protocol: Protocol) -> Iterator[Hit]:
    call, origin = subject.call, other(protocol)
    for setting in request.settings:
        field = BY_PATH[origin].get(setting.path)
        if setting.name or not (field or setting.path in STRUCTURE[origin]):
            continue
        right = next(iter(field.paths(protocol)), None) if field else STRUCTURE[origin][setting.path]
        idle = bool(field and setting.value == field.default_on(origin))
        tolerated = idle or _is_extension(subject, setting) or (field is not None and field.name in subject.settings)
        words = (setting.path, setting.path.partition(".")[0], right if not field else None)
        refused = names(call, *words) if tolerated else refused_over(call, *words)
        proof = None if tolerated or not call.answered else _proof_ignored(subject, setting, field and field.name)
        severity: Severity = grave_if(refused or bool(proof), "note" if tolerated else "warning")
        yield Hit(
            f"The request has {setting.path}, a {TITLES[origin]} field. {TITLES[protocol]} "
            + (f"takes {right} in its place." if right else "has no such field.")
            + consequence(call, refused, proof or ("" if tolerated else "A server that accepts it may ignore it.")),
            (of_setting(call, setting), *shown_if(call, refused)),
            cause=setting.path,
            severity=severity,
            fix=f"Send {right} in place of {setting.path}."
            if right
            else _NO_EQUIVALENT.get(setting.path, "Remove it."),
        )


def _is_extension(subject: Subject, setting: Setting) -> bool:
    """Whether it is harmless, or known to be taken by servers other than OpenAI's."""
    echo = subject.response.echo
    echoed = echo is not None and any((s.path, s.value) == (setting.path, setting.value) for s in echo.settings)
    return echoed or setting.path.startswith(("reasoning.", "stream_options.", "include["))


def _proof_ignored(subject: Subject, setting: Setting, name: str | None) -> str | None:
    answer, value = subject.response, setting.value
    made = answer.usage and answer.usage.output
    if name == "output_limit" and made and made > (limit := wire.integer(value) or made):
        return f"The server ignored it: the answer has {made:,} tokens, against a limit of {limit:,}."
    if name == "output_format" and answer.finish == "stop" and wire.parse(answer.output_text) is wire.NOT_JSON:
        return "The server ignored it: the answer is not JSON."
    if name == "n":
        return "The server ignored it, and gave one answer."
    if name in ("previous_response_id", "conversation"):
        return "The model saw none of the stored history."
    if setting.path in ("messages", "input") and not any(item.path != "instructions" for item in subject.request.items):
        return "That is the whole prompt, so a server that ignores it asks the model nothing."
    return None


@REQUEST_RULES.rule(
    "warning",
    "app",
    fix="On Responses, put the fields beside type. On Chat, nest them in an object named after the type.",
    explains=(*REJECTION, *_FOLLOW_ON, "output-format-ignored", "tool-choice-ignored"),
)
def nesting_of_other_protocol(subject: Subject, request: Request) -> Iterator[Hit]:
    """A function tool, `tool_choice` or JSON Schema format is nested as on Chat in a Responses request, or the reverse.

    Chat wraps the fields in `function` or `json_schema`, and Responses does not. OpenAI refuses the wrong form. Other
    servers may drop the tool or the schema.
    """
    call, on_chat = subject.call, subject.call.protocol == "chat"
    wrong = [
        (tool.path, tool.kind, "tools", tool.label)
        for tool in request.tools
        if tool.nested != on_chat and tool.kind in ("function", "custom") and tool.path.startswith("tools")
    ][:1]
    for name in ("tool_choice", "output_format"):
        setting = subject.settings.get(name)
        if setting and setting.json[:1] == "{" and setting.path != "function_call":
            kind = wire.text(setting.value.get("type"))
            if kind in ("function", "custom", "json_schema") and (kind in setting.value) != on_chat:
                wrong.append((setting.path, kind, name, kind))
    for path, kind, cause, label in wrong:
        refused = refused_over(call, path, path.partition("[")[0].partition(".")[0])
        inner = "name and schema" if kind == "json_schema" else "name and parameters" if cause == "tools" else "name"
        how = (
            f"has its {inner} beside type, as on Responses. Chat needs it nested under {kind}"
            if on_chat
            else f"has its {inner} nested under {kind}, as on Chat. Responses needs it flat, beside type"
        )
        yield Hit(
            f"{path} {how}." + consequence(call, refused),
            (in_request(call, path if on_chat else f"{path}.{kind}", label), *shown_if(call, refused)),
            cause=cause,
            severity=grave_if(refused),
        )


@REQUEST_RULES.rule("warning", "app", fix="Convert each content part to this protocol's type.", explains=REJECTION)
def content_part_of_other_protocol(subject: Subject, request: Request) -> Iterator[Hit]:
    """A message has a content part of the other protocol, or of the wrong role.

    Chat has `text`, `image_url` and `file`. Responses has `input_text`, `input_image` and `input_file`, with flat
    fields, and `output_text` for what the assistant said. A server that does not refuse the part may drop it.
    """
    call, seen = subject.call, set()
    for item in subject.first_sent:
        for part in item.parts:
            if part.wire_type and part.wire_type not in seen and (right := _right_part(item, part, call.protocol)):
                seen.add(part.wire_type)
                refused = refused_over(call, part.path, part.wire_type, item.path)
                native = ("image_url",) if call.protocol == "chat" else ("input_text", "output_text")
                slight = call.answered and part.wire_type in native
                yield Hit(
                    f"{part.path} has type {part.wire_type}, where {TITLES[call.protocol or 'chat']} needs {right}."
                    + consequence(call, refused),
                    (in_request(call, f"{part.path}.type", part.wire_type), *shown_if(call, refused)),
                    cause=part.kind,
                    severity=grave_if(refused, "note" if slight else "warning"),
                )


def _right_part(item: Item, part: Part, protocol: Protocol | None) -> str | None:
    wire_type = part.wire_type or ""
    if protocol == "chat":
        flat_image = wire_type == "image_url" and not part.nested
        return "image_url to be an object with url" if flat_image else _CHAT_PART_NAMES.get(wire_type)
    if item.kind not in ("message", "tool_result"):
        return None
    if item.role == "assistant":
        return "output_text for an assistant's message" if wire_type in ("text", "input_text") else None
    if part.nested and wire_type in ("input_image", "input_file"):
        return "its fields flat, and image_url as a string and no object"
    return "input_text" if wire_type == "output_text" else _PART_NAMES.get(wire_type)


@REQUEST_RULES.rule(
    "warning",
    "app",
    fix="On Responses, send function_call and function_call_output items joined by call_id. On Chat, send tool_calls "
    "and messages with role tool.",
    explains=(*REJECTION, *_FOLLOW_ON),
)
def tool_turn_of_other_protocol(subject: Subject, request: Request) -> Iterator[Hit]:
    """Tool calls or results are written as the other protocol writes them.

    Responses has no role `tool` and no `tool_calls` on a message. Chat has no `function_call_output` items.
    """
    call = subject.call
    for item in subject.first_sent:
        if item.kind == "message" and (fault := _foreign_tool_turn(item, call.protocol)):
            refused = refused_over(call, item.path, "tool", "tool_calls", "tool_call_id", "role", "input", "messages")
            yield Hit(
                f"{item.path} {fault}." + consequence(call, refused),
                (in_request(call, item.path, item.wire_type or item.role), *shown_if(call, refused)),
                severity=grave_if(refused),
            )
            return


def _foreign_tool_turn(item: Item, protocol: Protocol | None) -> str | None:
    wanted = "a function_call item for each of tool_calls, and a function_call_output with call_id for each result"
    if protocol == "chat":
        if item.role is None and item.wire_type:
            return (
                f"is a Responses item of type {item.wire_type[:40]}. Chat needs tool_calls, and messages with role tool"
            )
    elif item.role in ("tool", "function"):
        return f"is a Chat message with role {item.role} and tool_call_id. Responses needs {wanted}"
    elif item.extra and '"tool_calls":[' in item.extra:
        return f"has Chat's tool_calls, which a message with role tool answers. Responses needs {wanted}"
    return None


@REQUEST_RULES.rule(
    "warning",
    "app",
    fix="Send an image or file as a content part. On Responses, a function_call_output's output may be a list of "
    "input_image and input_file parts. On Chat, put them in a user message after the result.",
)
def content_sent_as_string(subject: Subject, request: Request) -> Iterator[Hit]:
    """A message or tool result holds a base64 image or PDF as text, or is just `[object Object]`.

    Chat takes only text from a tool, so apps and gateways turn other content into a string. The model sees no image,
    and the app pays for every character.
    """
    for part in (part for item in subject.first_sent if item.role != "assistant" for part in item.parts):
        if part.text.startswith(_JAVASCRIPT_OBJECT):
            fault = f"is the string {_JAVASCRIPT_OBJECT}, so the model does not get the object"
        elif ";base64," in part.text and (found := _DATA_URL.search(part.text)):
            fault = f"holds a base64 {found[1]} as text, in place of an input_image or input_file part"
        else:
            continue
        yield Hit(f"{part.path} {fault}.", (in_request(subject.call, part.path, quoted(part.text), public=False),))
        return
