"""The tool calls that a model makes."""

import re
from collections.abc import Iterable, Iterator

from tapdiff.analysis.check.rules.ids import first_duplicate
from tapdiff.analysis.check.rules.registry import ANSWER_RULES, OPENAI_PROTOCOLS
from tapdiff.analysis.check.schema_validation import violation
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.findings.evidence import how_it_finished, in_answer, in_request, name_or_absent
from tapdiff.analysis.findings.finding import ABSENT, Hit
from tapdiff.analysis.findings.formatting import names, quoted, short_name
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.analysis.findings.terms import finish_clause, terms_of
from tapdiff.tap.model import Item, Tool
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import Feature
from tapdiff.tap.protocols.registry import response_adapter

_TOOLSETS = re.compile("toolset|computerUse")  # types of tool that stand for functions which the request does not list
_CALL_MARKUP = re.compile(
    r"<tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>|<function[= ]|invoke name=|to=functions\.|tool.call.begin"
    r'|\A\s*(?:```(?:json)?\s*)?\[?\s*\{\s*(?:"type":\s*"function",\s*)?"name":\s*"[^"]+",\s*"(?:arguments|parameters)"'
    r"|\A\[\w+\((?=\w+=|\))"
)
_NAME_WITHIN = 300  # characters from the start of a call's markup, which may first give an id or a channel


def _function_calls(subject: Subject) -> list[Item]:
    return [item for item in subject.response.items if item.is_function_call]


def _declared(tools: tuple[Tool, ...], name: str | None) -> Tool | None:
    return next(
        (tool for tool in tools if name in (tool.name, tool.namespace and f"{tool.namespace}.{tool.name}")), None
    )


@ANSWER_RULES.rule(
    "error",
    "server",
    title="A tool call lacks a name or id",
    fix="Give every tool call a name and an id of its own.",
    explains=("undeclared-tool-called", "tool-call-repeated", "item-id-reused", "tool-choice-ignored"),
)
def tool_call_incomplete(subject: Subject) -> Iterator[Hit]:
    """A tool call has no name, no id, or the same id as another in the answer.

    The app cannot run it, or cannot say which call a result belongs to.
    """
    api, calls = response_adapter(subject.call), _function_calls(subject)
    key, needs_ids = api.paths.call_id, not api.has(Feature.OPTIONAL_CALL_IDS)
    incomplete = (item for item in calls if not item.name or (needs_ids and not (item.call_id or item.is_legacy_call)))
    if item := next(incomplete, None):
        lacking = key if item.name else "name"
        message = Message("The tool call in {} has no {}.", WirePath(item.path), Name(lacking))
        yield Hit(message, (in_answer(subject.call, item.path_of(lacking)),), cause="absent")
    elif pair := first_duplicate(calls, lambda item: item.call_id and (item.choice, item.call_id)):
        yield Hit(
            Message(
                "The call to {} in {} has a duplicate {}: {} has the same one.",
                short_name(pair[1].name),
                WirePath(pair[1].path),
                Name(key),
                WirePath(pair[0].path),
            ),
            tuple(in_answer(subject.call, f"{one.path}.{key}", name_or_absent(one.call_id)) for one in pair),
            cause="shared",
        )


@ANSWER_RULES.rule(
    "warning",
    "server",
    title="The same tool call is made twice",
    fix="Look for a gateway that adds a call both from its deltas and from the finished item.",
)
def tool_call_repeated(subject: Subject) -> Iterator[Hit]:
    """One answer calls a tool twice with the same arguments.

    The app runs the tool twice. Calls without arguments are not reported, because a model may mean to repeat those, as
    when it throws two dice.
    """
    calls = [item for item in _function_calls(subject) if item.arguments not in (None, "", "{}")]
    if pair := first_duplicate(calls, lambda item: (item.choice, item.name, item.arguments)):
        first, item = pair
        yield Hit(
            Message(
                "{} is a duplicate of {}: {} is called twice with the same arguments.",
                WirePath(item.path),
                WirePath(first.path),
                short_name(item.name),
            ),
            tuple(in_answer(subject.call, one.path, name_or_absent(one.call_id)) for one in pair),
            cause=item.name or "",
        )


@ANSWER_RULES.rule(
    "warning",
    "server",
    title="A tool call reuses an earlier call's id",
    fix="Make call ids unique across the conversation.",
)
def tool_call_id_reused(subject: Subject) -> Iterator[Hit]:
    """A tool call has the same id as a tool call in the previous turn.

    Some servers count from `call_0` in every answer. Results are then joined to the wrong call, and other providers
    refuse the history.
    """
    parent = subject.parent
    if parent and subject.response.finish == parent.response.finish == "tool_calls":
        earlier = {item.call_id: item for item in parent.output if item.kind == "tool_call" and item.call_id}
        if item := next((item for item in _function_calls(subject) if item.call_id in earlier), None):
            key = Name(response_adapter(subject.call).paths.call_id)
            yield Hit(
                Message(
                    "The call to {} has a duplicate {}, which call #{} already used.",
                    short_name(item.name),
                    key,
                    parent.final.number,
                ),
                (
                    in_answer(parent.final, earlier[item.call_id or ""].path, Name(item.call_id)),
                    in_answer(subject.call, item.path, Name(item.call_id)),
                ),
            )


@ANSWER_RULES.rule(
    "error",
    "model",
    title="The model called an undeclared tool",
    fix="Declare the tool, or answer such a call with an error. If the name is mangled, check the server's parser.",
)
def undeclared_tool_called(subject: Subject) -> Iterator[Hit]:
    """The model calls a function that the request does not declare.

    It made the name up, remembers a tool that is no longer sent, or a gateway changed the name on the way.
    """
    tools, turn = subject.request.tools, subject.turn
    if subject.request_call.request is None or not subject.request_call.generates or "prompt" in subject.settings:
        return
    for item in _function_calls(subject):
        if not item.name or _declared(tools, item.name):
            continue
        if "cached_content" in subject.settings or any(_TOOLSETS.search(tool.kind) for tool in tools):
            return
        loaded_earlier = turn and turn.chained and (not turn.past_known or _loads_tools(turn.inherited()))
        if loaded_earlier or _loads_tools(subject.response.items):
            return
        declared = names(tool.label for tool in tools) or Message("none")
        # Markup in a name is the parser's doing, and a call where none was offered is how gateways get JSON.
        mangled = not tools or not re.fullmatch(r"[\w.-]+", item.name)
        yield Hit(
            Message(
                "The model calls {}, which is not among the request's tools ({}).", short_name(item.name), declared
            ),
            (
                in_request(subject.request_call, "tools", declared),
                in_answer(subject.call, item.path_of("name"), Name(item.name)),
            ),
            cause=item.name,
            party="server" if mangled else None,
        )


@ANSWER_RULES.rule(
    "error",
    "server",
    title="A tool call does not match its declaration",
    fix="Return each call in the form in which its tool was declared. A gateway that turns tools into plain functions "
    "must undo that in the answer.",
    protocols=OPENAI_PROTOCOLS,
    explains=("tool-arguments-not-json",),
)
def tool_call_in_wrong_form(subject: Subject) -> Iterator[Hit]:
    """A tool call does not come in the form in which its tool was declared.

    A `custom` tool is called as a function, a tool in a `namespace` is called without that namespace, or a tool in
    `tools` is called through Chat's legacy `function_call`. Apps look for the call in the form that they declared, and
    find none. A lost namespace is only a warning, because the name alone may be enough.
    """
    tools, calls = subject.request.tools, _function_calls(subject)
    legacy_only = all(item.is_legacy_call for item in calls)
    for item in calls:
        candidates = [tool for tool in tools if item.name and tool.name == item.name]
        if candidates and all(tool.kind == "custom" for tool in candidates):
            nested = response_adapter(subject.call).has(Feature.NESTED_VARIANTS)
            wanted = Message("custom call" if nested else "custom_tool_call")
            yield Hit(
                Message(
                    "{} is a custom tool, but its call is a {} with arguments, not a {} with input.",
                    Name(item.name),
                    Name(item.wire_type),
                    wanted,
                ),
                (in_answer(subject.call, f"{item.path}.type", Name(item.wire_type)),),
                cause="custom",
            )
        elif candidates and all(tool.namespace for tool in candidates) and not item.namespace:
            yield Hit(
                Message(
                    "{} is declared in the namespace {}, but its call has no namespace.",
                    Name(item.name),
                    Name(candidates[0].namespace),
                ),
                (in_answer(subject.call, f"{item.path}.namespace"),),
                cause="namespace",
                severity="warning",
            )
        elif candidates and legacy_only and candidates[0].path.startswith("tools"):
            message = Message(
                "{} is declared in tools, but its call comes in function_call, not in tool_calls.", Name(item.name)
            )
            yield Hit(message, (in_answer(subject.call, item.path, Name(item.name)),), cause="legacy")


def _loads_tools(items: Iterable[Item]) -> bool:
    return any(item.loads_tools for item in items)


@ANSWER_RULES.rule(
    "error",
    "model",
    title="Tool arguments are not a JSON object",
    fix="Have the app return an error to the model as the tool's result. If the arguments are doubled or empty, "
    "check the server's tool parser.",
    fixes=dict.fromkeys(
        OPENAI_PROTOCOLS,
        "Set strict to true on the tool, and have the app return an error to the model for invalid arguments. If the "
        "arguments are doubled or empty, check the server's tool parser.",
    ),
)
def tool_arguments_not_json(subject: Subject) -> Iterator[Hit]:
    """A function call's `arguments` are not one JSON object.

    The app's parser raises. Empty arguments for a tool that needs none are only a warning. If the token limit cut the
    arguments off, the cut is reported instead.
    """
    for item in _function_calls(subject) if subject.response.finish != "length" else ():
        text = item.arguments or ""
        value = wire.parse(text)
        if type(value) is dict:
            continue
        tool = _declared(subject.request.tools, item.name)
        needs_none = text in ("", "null") and not (tool and wire.fields_of(tool.parameters).get("required"))
        several = value is wire.NOT_JSON and re.search(r"}\s*{\s*[\"}]", text)
        if not text.strip():
            fault = "are empty, which is not valid JSON"
        elif value is wire.NOT_JSON:
            fault = "are not valid JSON" + (": they are several objects in a row" if several else "")
        else:
            fault = "are JSON, but not an object" + (": they are encoded twice" if type(value) is str else "")
        yield Hit(
            Message("The arguments of the call to {} " + fault + ".", short_name(item.name)),
            (in_answer(subject.call, item.path_of("arguments"), quoted(text)),),
            cause=item.name or "",
            severity="warning" if needs_none else None,
            party="server" if several or not text or type(value) is str else None,
        )


@ANSWER_RULES.rule(
    "error",
    "server",
    title="Tool arguments do not fit the schema",
    fix="Validate arguments in the app. If the tool is strict, this server does not enforce it.",
)
def tool_arguments_break_schema(subject: Subject) -> Iterator[Hit]:
    """A function call's arguments do not fit the tool's `parameters`.

    For a `strict` tool the server promises that they fit, so it is an error. For any other tool it is a warning.
    """
    echo = subject.response.echo
    for item in _function_calls(subject):
        tool = _declared(subject.request.tools, item.name)
        if not (tool and tool.parameters and item.arguments) or type(wire.parse(item.arguments)) is not dict:
            continue
        applied = _declared(echo.tools, item.name) if echo and tool.strict is None else None
        if applied and applied.strict and applied.parameters and violation(tool.parameters, item.arguments):
            tool = applied
        if fault := violation(tool.parameters or "", item.arguments):
            schema = "strict schema" if tool.strict else "schema"
            yield Hit(
                Message("The arguments for {} break its " + schema + ": {}.", Name(item.name), fault),
                (in_answer(subject.call, item.path_of("arguments"), quoted(item.arguments)),),
                cause=item.name or "",
                severity=None if tool.strict else "warning",
                party=None if tool.strict else "model",
            )


@ANSWER_RULES.rule(
    "error",
    "server",
    title="A tool call came back as text",
    fix="Start the server with the tool parser and chat template for this model.",
    root_cause=True,
    explains=("tool-choice-ignored", "control-tokens-in-text", "finish-reason-wrong"),
)
def tool_call_left_in_text(subject: Subject) -> Iterator[Hit]:
    """The model wrote a call to a declared tool, and the server passed it on as text.

    The tool is never run, and the user reads the markup. It is only a warning if other text comes first, because the
    model may be showing an example, or if the answer also has a call that was parsed.
    """
    tools, answer = subject.request.tools, subject.response
    if not tools or "output_format" in subject.settings:
        return
    parsed = bool(answer.items_of("tool_call"))
    text, place = answer.output_text.strip(), Message("text content")
    if not text and not parsed:
        text, place = "".join([item.text for item in answer.items_of("reasoning")]), Message("reasoning")
    found = _CALL_MARKUP.search(text)
    if found and (tool := next((t for t in tools if t.name and t.name in text[found.start() :][:_NAME_WITHIN]), None)):
        api = response_adapter(subject.call)
        markup = "JSON" if found[0].endswith('"') else "code" if found[0].endswith("(") else found[0].strip()
        ending = Message("as well as in its parsed form")
        if not parsed:
            ending = Message("and not as a {} in {}", terms_of(api).tool_call, WirePath(api.paths.tool_calls))
        yield Hit(
            Message("A call to {} came back as {} in the {}, {}.", Name(tool.name), Name(markup), place, ending),
            (in_answer(subject.call, answer.items[-1].path, quoted(text[found.start() :])),),
            severity="warning" if found.start() or parsed else None,
        )


@ANSWER_RULES.rule(
    "error",
    "server",
    title="The finish reason contradicts the tool calls",
    fix="Use the finish reason for tool calls if, and only if, the answer has a tool call.",
    fixes={"chat": "Send finish_reason tool_calls when there are tool calls, and only then."},
)
def finish_reason_wrong(subject: Subject) -> Iterator[Hit]:
    """`finish_reason` or `stop_reason` says that tools were called but there is no call, or the reverse.

    If the call is missing, it was lost on the way, which is an error. If the call is there but the reason is an
    ordinary stop, agents that check that field never run the tool, which is a warning. On Chat, a forced `tool_choice`
    normally ends in `stop`, so that is not reported.
    """
    answer, call = subject.response, subject.call
    api = response_adapter(call)
    if not api.has(Feature.TOOL_CALL_FINISH) or any(item.choice for item in answer.items):
        return
    if answer.wire_finish == api.wire_finishes["tool_calls"] and answer.finish == "stop":
        if not answer.items_of("hosted"):
            evidence = (how_it_finished(call), in_answer(call, api.paths.tool_calls, ABSENT))
            message = Message("{}, but the message has no {}.", finish_clause(call), terms_of(api).tool_call)
            yield Hit(message, evidence, cause="lost")
    elif answer.wire_finish == api.wire_finishes["stop"] and answer.finish == "tool_calls" and call.request:
        choice = subject.settings.get("tool_choice")
        if choice is None or choice.meaning == "auto":
            message = Message(
                "The message has a {} in {}, but {}.",
                terms_of(api).tool_call,
                WirePath(api.paths.tool_calls),
                finish_clause(call),
            )
            yield Hit(message, (how_it_finished(call),), severity="warning")
