"""The tool calls that a model makes."""

import re
from collections.abc import Iterable, Iterator

from tapdiff.analysis.check.rules.ids import first_duplicate
from tapdiff.analysis.check.rules.registry import ANSWER_RULES, OPENAI_PROTOCOLS
from tapdiff.analysis.check.schema_validation import violation
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.findings.evidence import how_it_finished, in_answer, in_request, of_setting
from tapdiff.analysis.findings.finding import ABSENT, Hit
from tapdiff.analysis.findings.formatting import counted, listed, quoted
from tapdiff.tap.model import NORMAL_FINISHES, Item, Tool
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import Feature
from tapdiff.tap.protocols.registry import response_adapter

_TOOLSETS = re.compile("toolset|computerUse")  # types of tool that stand for functions which the request does not list
_HOSTED = ("web_search", "file_search", "code_interpreter", "image_generation")
_CALL_MARKUP = re.compile(
    r"<tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>|<function[= ]|invoke name=|to=functions\.|tool.call.begin"
    r'|\A\s*(?:```(?:json)?\s*)?\[?\s*\{\s*(?:"type":\s*"function",\s*)?"name":\s*"[^"]+",\s*"(?:arguments|parameters)"'
    r"|\A\[\w+\((?=\w+=|\))"
)
_NAME_WITHIN = 300  # characters from the start of a call's markup, which may first give an id or a channel


def _function_calls(subject: Subject) -> list[Item]:
    return [item for item in subject.response.items if item.is_function_call]


def _is_legacy(call: Item) -> bool:
    """Return whether a call comes in Chat's old `function_call` field, which has no id."""
    return call.path.endswith(".function_call")


def _declared(tools: tuple[Tool, ...], name: str | None) -> Tool | None:
    return next(
        (tool for tool in tools if name in (tool.name, tool.namespace and f"{tool.namespace}.{tool.name}")), None
    )


@ANSWER_RULES.rule(
    "error",
    "server",
    fix="Give every tool call a name and an id of its own.",
    explains=("undeclared-tool-called", "tool-call-repeated", "item-id-reused", "tool-choice-ignored"),
)
def tool_call_incomplete(subject: Subject) -> Iterator[Hit]:
    """A tool call has no name, no id, or the same id as another in the answer.

    The app cannot run it, or cannot say which call a result belongs to.
    """
    api, calls = response_adapter(subject.call), _function_calls(subject)
    key, needs_ids = api.paths.call_id, not api.has(Feature.OPTIONAL_CALL_IDS)
    incomplete = (item for item in calls if not item.name or (needs_ids and not (item.call_id or _is_legacy(item))))
    if item := next(incomplete, None):
        lacking = key if item.name else "name"
        message = f"The call in {item.path} has no {lacking}."
        yield Hit(message, (in_answer(subject.call, item.path_of(lacking)),), cause="absent")
    elif pair := first_duplicate(calls, lambda item: item.call_id and (item.choice, item.call_id)):
        yield Hit(
            f"The call to {pair[1].name} in {pair[1].path} has a duplicate {key}: {pair[0].path} has the same.",
            tuple(in_answer(subject.call, f"{one.path}.{key}", one.call_id) for one in pair),
            cause="shared",
        )


@ANSWER_RULES.rule(
    "warning", "server", fix="Look for a gateway that adds a call both from its deltas and from the finished item."
)
def tool_call_repeated(subject: Subject) -> Iterator[Hit]:
    """One answer calls a tool twice with the same arguments.

    The app runs it twice. A model may mean that, as when it throws two dice, so calls without arguments pass.
    """
    calls = [item for item in _function_calls(subject) if item.arguments not in (None, "", "{}")]
    if pair := first_duplicate(calls, lambda item: (item.choice, item.name, item.arguments)):
        first, item = pair
        yield Hit(
            f"{item.path} is a duplicate of {first.path}: {item.name} is called twice with the same arguments.",
            tuple(in_answer(subject.call, one.path, one.call_id) for one in pair),
            cause=item.name or "",
        )


@ANSWER_RULES.rule("warning", "server", fix="Make call ids unique across the conversation.")
def tool_call_id_reused(subject: Subject) -> Iterator[Hit]:
    """A tool call has the same id as one of the turn before.

    Some servers count from `call_0` in every answer. Results are then joined to the wrong call, and other providers
    refuse the history.
    """
    parent = subject.parent
    if parent and subject.response.finish == parent.response.finish == "tool_calls":
        earlier = {item.call_id: item for item in parent.output if item.kind == "tool_call" and item.call_id}
        if item := next((item for item in _function_calls(subject) if item.call_id in earlier), None):
            yield Hit(
                f"The call to {item.name} has a duplicate {response_adapter(subject.call).paths.call_id}, "
                f"which call #{parent.call.number} already used.",
                (
                    in_answer(parent.final, earlier[item.call_id or ""].path, item.call_id),
                    in_answer(subject.call, item.path, item.call_id),
                ),
            )


@ANSWER_RULES.rule(
    "error",
    "model",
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
        declared = listed(tool.label for tool in tools) or "none"
        # Markup in a name is the parser's doing, and a call where none was offered is how gateways get JSON.
        mangled = not tools or not re.fullmatch(r"[\w.-]+", item.name)
        yield Hit(
            f"The model calls {item.name[:80]}, which is not among the request's tools ({declared}).",
            (
                in_request(subject.request_call, "tools", declared, public=True),
                in_answer(subject.call, item.path_of("name"), item.name),
            ),
            cause=item.name,
            party="server" if mangled else None,
        )


@ANSWER_RULES.rule(
    "error",
    "server",
    fix="Give a call back in the form in which its tool was declared. A gateway that turns tools into plain functions "
    "must undo that in the answer.",
    protocols=OPENAI_PROTOCOLS,
    explains=("tool-arguments-not-json",),
)
def tool_call_in_wrong_form(subject: Subject) -> Iterator[Hit]:
    """A `custom` tool is called as a function, a tool in a `namespace` without it, or one in `tools` in the old way.

    Apps look for the call in the form that they declared, and find none. A lost namespace is a warning, as the name
    alone may be enough.
    """
    tools, calls = subject.request.tools, _function_calls(subject)
    legacy_only = all(map(_is_legacy, calls))
    for item in calls:
        candidates = [tool for tool in tools if item.name and tool.name == item.name]
        if candidates and all(tool.kind == "custom" for tool in candidates):
            nested = response_adapter(subject.call).has(Feature.NESTED_VARIANTS)
            wanted = f"{'custom call' if nested else 'custom_tool_call'} with input"
            yield Hit(
                f"{item.name} is a custom tool, but its call is a {item.wire_type} with arguments, not a {wanted}.",
                (in_answer(subject.call, f"{item.path}.type", item.wire_type),),
                cause="custom",
            )
        elif candidates and all(tool.namespace for tool in candidates) and not item.namespace:
            yield Hit(
                f"{item.name} is declared in the namespace {candidates[0].namespace}, but its call has no namespace.",
                (in_answer(subject.call, f"{item.path}.namespace"),),
                cause="namespace",
                severity="warning",
            )
        elif candidates and legacy_only and candidates[0].path.startswith("tools"):
            message = f"{item.name} is declared in tools, but its call comes in function_call, not in tool_calls."
            yield Hit(message, (in_answer(subject.call, item.path, item.name),), cause="legacy")


def _loads_tools(items: Iterable[Item]) -> bool:
    return any(item.loads_tools for item in items)


@ANSWER_RULES.rule(
    "error",
    "model",
    fix="Have the app answer bad arguments with an error. If they are doubled or empty, look at the server's tool "
    "parser.",
    fixes=dict.fromkeys(
        OPENAI_PROTOCOLS,
        "Set strict to true on the tool, and have the app answer bad arguments with an error. If they are doubled or "
        "empty, look at the server's tool parser.",
    ),
)
def tool_arguments_not_json(subject: Subject) -> Iterator[Hit]:
    """A function call's `arguments` are not one JSON object.

    The app's parser raises. Empty arguments for a tool that needs none are a warning. Arguments that the token limit
    cut off are reported as that.
    """
    for item in _function_calls(subject) if subject.response.finish != "length" else ():
        text = item.arguments or ""
        value = wire.parse(text)
        if type(value) is dict:
            continue
        tool = _declared(subject.request.tools, item.name)
        needs_none = text in ("", "null") and not (
            tool and wire.mapping(wire.parse(tool.parameters or "")).get("required")
        )
        several = value is wire.NOT_JSON and re.search(r"}\s*{\s*[\"}]", text)
        if not text.strip():
            fault = "are empty, which is not valid JSON"
        elif value is wire.NOT_JSON:
            fault = "are not valid JSON" + (": they are several objects in a row" if several else "")
        else:
            fault = "are JSON, but no object" + (": they are encoded twice" if type(value) is str else "")
        yield Hit(
            f"The arguments of the call to {item.name} {fault}.",
            (in_answer(subject.call, item.path_of("arguments"), quoted(text)),),
            cause=item.name or "",
            severity="warning" if needs_none else None,
            party="server" if several or not text or type(value) is str else None,
        )


@ANSWER_RULES.rule(
    "error", "server", fix="Validate arguments in the app. If the tool is strict, this server does not enforce it."
)
def tool_arguments_break_schema(subject: Subject) -> Iterator[Hit]:
    """A function call's arguments do not fit the tool's `parameters`.

    With `strict`, the server promises that they do, and it is an error. Without, it is a warning.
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
            yield Hit(
                f"The arguments for {item.name} break its {'strict ' if tool.strict else ''}schema: {fault}.",
                (in_answer(subject.call, item.path_of("arguments"), quoted(item.arguments)),),
                cause=item.name or "",
                severity=None if tool.strict else "warning",
                party=None if tool.strict else "model",
            )


@ANSWER_RULES.rule(
    "error",
    "server",
    fix="Use a server that enforces this setting, or check the answer in the app.",
    explains=("answer-changed-kind", "tool-calls-changed"),
)
def tool_choice_ignored(subject: Subject) -> Iterator[Hit]:
    """The answer does not obey `tool_choice` or `parallel_tool_calls: false`, or goes past `max_tool_calls`.

    Several servers accept these and enforce none. The first two are about the calls that the model leaves to the app,
    and not a tool search, a hosted shell or what a program calls. The last is about hosted tools, and is a warning.
    One call too many is a note, as OpenAI does that too.
    """
    answer, settings = subject.response, subject.settings
    if not subject.request.tools or answer.finish not in NORMAL_FINISHES:
        return
    calls = _calls_for_the_app(answer.items)
    called = listed(item.name or item.wire_type or "" for item in calls) or "no tool"
    if (choice := settings.get("tool_choice")) and (demand := _unmet_choice(choice.meaning, calls, answer.items)):
        yield Hit(
            f"{choice.path} {demand}, but the model called {called}.",
            (
                of_setting(subject.request_call, choice),
                in_answer(subject.call, _tool_calls_path(subject), called, public=True),
            ),
            cause="tool_choice",
        )
    if len(calls) > 1 and (parallel := settings.get("parallel_tool_calls")) and parallel.meaning is False:
        yield Hit(
            f"{parallel.path} is {parallel.json}, but the answer has {counted(len(calls), 'call')}: {called}.",
            (of_setting(subject.request_call, parallel), in_answer(subject.call, calls[1].path, called, public=True)),
            cause="parallel_tool_calls",
        )
    hosted = [item for item in answer.items if item.kind == "hosted" and item.wire_type != "mcp_list_tools"]
    ran = sum(item.status == "completed" for item in hosted)
    if ran > (most := wire.integer(subject.value("max_tool_calls")) or ran):
        yield Hit(
            f"max_tool_calls is {most}, but the server ran {counted(ran, 'call')} to hosted tools.",
            (
                of_setting(subject.request_call, settings["max_tool_calls"]),
                in_answer(subject.call, _tool_calls_path(subject), ran),
            ),
            cause="max_tool_calls",
            severity="warning" if ran > most + 1 else "note",
        )


def _calls_for_the_app(items: tuple[Item, ...]) -> list[Item]:
    answered = {item.call_id for item in items if item.kind == "tool_result" and item.call_id}
    return [
        item
        for item in items
        if item.kind == "tool_call"
        and not item.choice
        and item.call_id not in answered
        and item.wire_type not in ("tool_search_call", "program", "mcp_approval_request")
        and not item.caller_id
    ]


def _tool_calls_path(subject: Subject) -> str:
    return response_adapter(subject.call).paths.tool_calls


def _unmet_choice(choice: object, calls: list[Item], items: tuple[Item, ...]) -> str | None:
    """Return what `tool_choice` demands, as the end of a sentence, if the answer does not do it."""
    if any(part.kind == "refusal" for item in items for part in item.parts):
        return None
    match choice:
        case "none" if calls:
            return "is none"
        case "required" | {"type": "allowed_tools", "mode": "required"} if not calls:
            return (
                None if any(item.kind in ("hosted", "tool_call") for item in items) else "says that a call is required"
            )
        case {"type": "function" | "custom", "name": str(name)} if {item.name for item in calls} != {name}:
            return f"names {name}"
        case {"type": str(kind)} if kind.startswith(_HOSTED) and all(item.kind != "hosted" for item in items):
            return f"names {kind[:40]}"
        case {"type": "allowed_tools", "tools": list(allowed)}:
            permitted = [wire.mapping(tool).get("name") for tool in allowed]
            return "allows other tools" if any(item.name and item.name not in permitted for item in calls) else None
    return None


@ANSWER_RULES.rule(
    "error",
    "server",
    fix="Start the server with the tool parser and chat template for this model.",
    root_cause=True,
    explains=("tool-choice-ignored", "control-tokens-in-text", "finish-reason-wrong"),
)
def tool_call_left_in_text(subject: Subject) -> Iterator[Hit]:
    """The model wrote a call to a declared tool, and the server passed it on as text.

    The tool is never run, and the user reads the markup. Where other text comes first, the model may only be showing
    an example, and it is a warning. So is markup beside a call that was parsed.
    """
    tools, answer = subject.request.tools, subject.response
    if not tools or "output_format" in subject.settings:
        return
    parsed = any(item.kind == "tool_call" for item in answer.items)
    text, place = answer.output_text.strip(), "text content"
    if not text and not parsed:
        text, place = "".join([item.text for item in answer.items if item.kind == "reasoning"]), "reasoning"
    found = _CALL_MARKUP.search(text)
    if found and (tool := next((t for t in tools if t.name and t.name in text[found.start() :][:_NAME_WITHIN]), None)):
        api = response_adapter(subject.call)
        markup = "JSON" if found[0].endswith('"') else "code" if found[0].endswith("(") else found[0].strip()
        yield Hit(
            f"A call to {tool.name} came back as {markup} in the {place}, "
            + (
                "as well as in its parsed form."
                if parsed
                else f"and not as a {api.terms.tool_call} in {api.paths.tool_calls}."
            ),
            (in_answer(subject.call, answer.items[-1].path, quoted(text[found.start() :])),),
            severity="warning" if found.start() or parsed else None,
        )


@ANSWER_RULES.rule(
    "error",
    "server",
    fix="Give a tool call as the reason why an answer ended when it has one, and only then.",
    fixes={"chat": "Send finish_reason tool_calls when there are tool calls, and only then."},
)
def finish_reason_wrong(subject: Subject) -> Iterator[Hit]:
    """`finish_reason` or `stop_reason` says that tools were called and there is no call, or the reverse.

    The first means that a call was lost. With the second, agents that go by that field stop without running the
    tool, which is a warning. On Chat, a forced `tool_choice` normally ends in `stop`.
    """
    answer, call = subject.response, subject.call
    api = response_adapter(call)
    if not api.has(Feature.TOOL_CALL_FINISH) or any(item.choice for item in answer.items):
        return
    ending = f"{api.paths.finish.rpartition('.')[2]} is {answer.wire_finish}"
    if answer.wire_finish == api.wire_finishes["tool_calls"] and answer.finish == "stop":
        if not any(item.kind == "hosted" for item in answer.items):
            evidence = (how_it_finished(call), in_answer(call, _tool_calls_path(subject), ABSENT))
            yield Hit(f"{ending}, but the message has no {api.terms.tool_call}.", evidence, cause="lost")
    elif answer.wire_finish == api.wire_finishes["stop"] and answer.finish == "tool_calls" and call.request:
        choice = subject.settings.get("tool_choice")
        if choice is None or choice.meaning == "auto":
            message = f"The message has a {api.terms.tool_call} in {api.paths.tool_calls}, but {ending}."
            yield Hit(message, (how_it_finished(call),), severity="warning")
