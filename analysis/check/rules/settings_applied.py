"""Whether the server did what the request's settings ask."""

from collections.abc import Iterator

from tapdiff.analysis.check.rules.registry import ANSWER_RULES
from tapdiff.analysis.check.schema_validation import NOT_JSON, violation
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.findings.evidence import in_answer, in_request, of_setting, of_usage
from tapdiff.analysis.findings.finding import Hit, Stage
from tapdiff.analysis.findings.formatting import counted, names, quoted, setting_value, short_name
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.analysis.findings.terms import count_field, text_field
from tapdiff.analysis.metrics.token_estimates import LIMIT_SLACK
from tapdiff.tap.model import NORMAL_FINISHES, Item, Response
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import Feature
from tapdiff.tap.protocols.registry import adapters, request_adapter, response_adapter
from tapdiff.tap.protocols.responses.fields import LOGPROBS_INCLUDE
from tapdiff.tap.protocols.thinking import thinking_of

_HOSTED = ("web_search", "file_search", "code_interpreter", "image_generation")
_INCLUDE_PATH = f"include[{LOGPROBS_INCLUDE}]"


@ANSWER_RULES.rule(
    "error",
    "server",
    title="The server ignored the output limit",
    fix="Find which field this server or gateway reads the limit from, and cap the answer in the app until it does.",
    explains=("setting-not-applied:output_limit",),
)
def output_limit_ignored(subject: Subject) -> Iterator[Hit]:
    """The answer has more tokens than the request allows.

    Some providers do not count reasoning towards the limit. So if the answer exceeds it only through its reasoning,
    that is a warning on Responses, and is not reported on Chat. The tokens of hosted tools and of a rejected
    `prediction` do not count either.
    """
    setting, answer = subject.settings.get("output_limit"), subject.response
    limit, usage = setting and wire.integer(setting.value), answer.usage
    if not (setting and limit and limit > 0 and usage and usage.output):
        return
    allowed = (limit + LIMIT_SLACK) * max(wire.integer(subject.value("n")) or 1, 1)
    if usage.output <= allowed or "prediction" in subject.settings or any(map(_is_server_work, answer.items)):
        return
    reasoning = usage.reasoning or (usage.output if answer.items_of("reasoning") else 0)
    only_reasoning = usage.output - reasoning <= allowed
    if not only_reasoning or response_adapter(subject.call).has(Feature.REASONING_ITEMS):
        name = count_field(usage, "output")
        yield Hit(
            Message(
                "{} is {:,}, but the server ignored it: {} is {:,}.", WirePath(setting.path), limit, name, usage.output
            ),
            (of_setting(subject.request_call, setting), of_usage(subject.call, "output")),
            severity="warning" if only_reasoning or usage.output <= _largest_minimum_limit() else None,
        )


def _largest_minimum_limit() -> int:
    """Return the limit to which a gateway may have to raise a smaller one, for the sake of its upstream."""
    return max(api.fields["output_limit"].minimum or 0 for api in adapters() if "output_limit" in api.fields)


def _is_server_work(item: Item) -> bool:
    return item.kind in ("hosted", "tool_result", "other")


@ANSWER_RULES.rule(
    "error",
    "server",
    title="The answer is not in the requested format",
    fix="Use a server and route that enforce the format, or validate the answer in the app and ask again.",
    symptom_of=(Stage.CONTENT,),
    explains=("setting-not-applied:output_format",),
)
def output_format_ignored(subject: Subject) -> Iterator[Hit]:
    """The request asks for JSON, and the answer is not JSON or does not fit the schema.

    A schema that is not `strict` is only a hint, so JSON that breaks one is a warning. It is also a warning if the last
    message fits but the model wrote others before it, as it may between hosted tools. Refusals, tool calls and answers
    that are marked as cut off are not checked.
    """
    setting, answer = subject.settings.get("output_format"), subject.response
    if not setting or answer.finish != "stop":
        return
    wanted, texts = wire.mapping(setting.meaning), _final_texts(answer)
    kind, text = wanted.get("type"), "".join(texts)
    if kind not in ("json_schema", "json_object") or not text.strip():
        return
    if fault := _format_violation(wanted, text):
        has_type = "type" in wire.mapping(setting.value)
        strict, last_fits = wanted.get("strict") is True, not _format_violation(wanted, texts[-1])
        asks_for = "a strict {kind}" if strict else "{kind}"
        problem = Message("is not JSON" if fault == NOT_JSON else "does not fit the schema: {}", fault)
        message = Message(
            "{} asks for " + asks_for + ", but the answer's text {}.", WirePath(setting.path), problem, kind=Name(kind)
        )
        if last_fits:
            message = Message(
                "{} {} joins {} messages, and the last one alone would fit.",
                message,
                text_field(subject.call),
                len(texts),
            )
        yield Hit(
            message,
            (
                in_request(subject.request_call, f"{setting.path}.type" if has_type else setting.path, Name(kind)),
                in_answer(subject.call, answer.items[-1].path, quoted(text)),
            ),
            severity=None if (strict or fault == NOT_JSON) and not last_fits else "warning",
        )


def _format_violation(wanted: wire.Object, text: str) -> str | None:
    return NOT_JSON if wire.parse(text) is wire.NOT_JSON else violation(wire.to_json(wanted.get("schema")), text)


def _final_texts(answer: Response) -> list[str]:
    messages = (item for item in answer.items if item.kind == "message" and not item.choice)
    return [item.text for item in messages if item.text and item.phase != "commentary"]


@ANSWER_RULES.rule(
    "error",
    "server",
    title="The server ignored n or stop",
    fix="Use a server that supports this setting, or apply it in the app.",
    protocols=("chat",),
)
def chat_setting_ignored(subject: Subject) -> Iterator[Hit]:
    """A Chat answer has more or fewer choices than `n`, or runs on past a `stop` sequence.

    OpenAI leaves the stop sequence out of the text. If the text only ends with the sequence, it is a warning.
    """
    answer, call = subject.response, subject.call
    got, wanted = len({item.choice for item in answer.items}), wire.integer(subject.value("n")) or 1
    if call.request and got and (got > wanted or (got < wanted and answer.finish != "length")):
        loss = " An app that reads choices[0] loses the text or tool_calls in the others." if got > wanted else ""
        n = subject.settings.get("n")
        yield Hit(
            Message("n is {}, but choices has {}." + loss, wanted, counted(got, "answer")),
            (of_setting(call, n) if n else in_request(call, "n"), in_answer(call, "choices", got)),
            cause="n",
        )
    yield from _past_stop_sequence(subject)


@ANSWER_RULES.rule(
    "error",
    "server",
    title="The server ignored a stop sequence",
    fix="Use a server that applies stop sequences, or cut the text in the app.",
    protocols=("anthropic", "gemini"),
)
def stop_sequence_ignored(subject: Subject) -> Iterator[Hit]:
    """A Messages or Gemini answer runs on past a stop sequence.

    The providers leave the stop sequence out of the text. If the text only ends with the sequence, it is a warning.
    """
    return _past_stop_sequence(subject)


def _past_stop_sequence(subject: Subject) -> Iterator[Hit]:
    if (setting := subject.settings.get("stop")) is None:
        return
    call, text = subject.call, subject.response.output_text
    if stop := next((one for one in wire.sequence(setting.meaning) if wire.text(one) and one in text), None):
        after = text.partition(stop)[2]
        if (stop + after).strip():
            shown = in_answer(call, response_adapter(call).paths.text, quoted(stop + after))
            yield Hit(
                Message("The text " + ("runs on past" if after.strip() else "includes") + " a stop sequence."),
                (of_setting(call, setting), shown),
                cause="stop",
                severity=None if after.strip() else "warning",
            )


@ANSWER_RULES.rule(
    "warning",
    "server",
    title="The model reasoned although reasoning is off",
    fix="Find which field turns reasoning off on this server, and send it or have the gateway map to it.",
)
def reasoning_not_turned_off(subject: Subject) -> Iterator[Hit]:
    """The request turns reasoning off, and the model reasons all the same.

    This covers every vendor's way to turn it off: an effort of `none`, `thinking`, a budget of 0 or `enable_thinking`.
    The app waits and pays for the reasoning, and it counts towards the output limit.
    """
    call, usage = subject.call, subject.response.usage
    reasoning = next((item for item in subject.response.items if item.kind == "reasoning" and item.text.strip()), None)
    if not (reasoning or (usage and usage.reasoning)) or (wanted := thinking_of(subject.request)).enabled is not False:
        return
    sign = Message("the answer holds reasoning")
    if usage and usage.reasoning:
        sign = Message("{} is {:,}", count_field(usage, "reasoning"), usage.reasoning)
    shown = in_answer(call, reasoning.path, Name("reasoning")) if reasoning else of_usage(call, "reasoning")
    path, _, value = wanted.switch.partition(": ")
    message = Message("{}: {} turns reasoning off, but was ignored: {}.", WirePath(path), Name(value), sign)
    yield Hit(message, (*(of_setting(subject.request_call, setting) for setting in wanted.settings), shown))


@ANSWER_RULES.rule(
    "warning",
    "server",
    title="The requested log probabilities are missing",
    fix="Use a model and server that give logprobs, and have gateways pass them on.",
)
def logprobs_missing(subject: Subject) -> Iterator[Hit]:
    """The request asks for log probabilities, and the answer's text comes without any.

    Chat asks with `logprobs: true`, and Responses with `include`. On Responses, `top_logprobs` alone does not ask.
    """
    call, answer, settings = subject.call, subject.response, subject.settings
    if answer.has_logprobs or settings.keys().isdisjoint(("logprobs", "top_logprobs")) or not answer.output_text:
        return
    path = response_adapter(call).paths.logprobs
    if subject.value("logprobs") is True:
        message = Message(
            "The request has {}, but the answer's {} is empty or missing.",
            WirePath(settings["logprobs"].path),
            WirePath(path),
        )
        yield Hit(message, (of_setting(subject.request_call, settings["logprobs"]), in_answer(call, path)))
    elif subject.value("top_logprobs") and request_adapter(subject.request_call).path_of("logprobs") == _INCLUDE_PATH:
        yield Hit(
            Message(
                "top_logprobs is set, but include does not list {}, and the answer has no logprobs.",
                WirePath(LOGPROBS_INCLUDE),
            ),
            (of_setting(subject.request_call, settings["top_logprobs"]), in_answer(call, path)),
            cause="include",
            party="app",
            fix=Message("Add {} to include. It replaces Chat's logprobs: true.", WirePath(LOGPROBS_INCLUDE)),
        )


@ANSWER_RULES.rule(
    "error",
    "server",
    title="A restriction on tool calls was ignored",
    fix="Use a server that enforces this setting, or check the answer in the app.",
    explains=("answer-changed-kind", "tool-calls-changed"),
)
def tool_choice_ignored(subject: Subject) -> Iterator[Hit]:
    """The answer does not obey `tool_choice` or `parallel_tool_calls: false`, or goes past `max_tool_calls`.

    Several servers accept these settings and enforce none of them. `tool_choice` and `parallel_tool_calls` apply to the
    calls that the app must run, so a tool search, a hosted shell and programmatic tool calls do not count.
    `max_tool_calls` applies to hosted tools, and exceeding it is a warning. Exceeding it by one call is only a note,
    because OpenAI does that too.
    """
    answer, settings = subject.response, subject.settings
    if not subject.request.tools or answer.finish not in NORMAL_FINISHES:
        return
    calls, path = _calls_for_the_app(answer.items), response_adapter(subject.call).paths.tool_calls
    called = names(item.name or item.wire_type for item in calls) or Message("no tool")
    if (choice := settings.get("tool_choice")) and (demand := _unmet_choice(choice.meaning, calls, answer.items)):
        yield Hit(
            Message("{} {}, but the model called {}.", WirePath(choice.path), demand, called),
            (of_setting(subject.request_call, choice), in_answer(subject.call, path, called)),
            cause="tool_choice",
        )
    if len(calls) > 1 and (parallel := settings.get("parallel_tool_calls")) and parallel.meaning is False:
        yield Hit(
            Message(
                "{} is {}, but the answer has {}: {}.",
                WirePath(parallel.path),
                setting_value(parallel),
                counted(len(calls), "call"),
                called,
            ),
            (of_setting(subject.request_call, parallel), in_answer(subject.call, calls[1].path, called)),
            cause="parallel_tool_calls",
        )
    hosted = [item for item in answer.items if item.kind == "hosted" and item.wire_type != "mcp_list_tools"]
    ran = sum(item.status == "completed" for item in hosted)
    if ran > (most := wire.integer(subject.value("max_tool_calls")) or ran):
        yield Hit(
            Message("max_tool_calls is {}, but the server ran {} to hosted tools.", most, counted(ran, "call")),
            (of_setting(subject.request_call, settings["max_tool_calls"]), in_answer(subject.call, path, ran)),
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


def _unmet_choice(choice: object, calls: list[Item], items: tuple[Item, ...]) -> str | None:
    """Return what `tool_choice` demands, as the end of a sentence, if the answer does not do it."""
    if any(part.kind == "refusal" for item in items for part in item.parts):
        return None
    match choice:
        case "none" if calls:
            return Message("is none")
        case "required" | {"type": "allowed_tools", "mode": "required"} if not calls:
            has_any_call = any(item.kind in ("hosted", "tool_call") for item in items)
            return None if has_any_call else Message("says that a call is required")
        case {"type": "function" | "custom", "name": str(name)} if {item.name for item in calls} != {name}:
            return Message("names {}", short_name(name))
        case {"type": str(kind)} if kind.startswith(_HOSTED) and all(item.kind != "hosted" for item in items):
            return Message("names {}", short_name(kind))
        case {"type": "allowed_tools", "tools": list(allowed)}:
            permitted = [wire.mapping(tool).get("name") for tool in allowed]
            if any(item.name and item.name not in permitted for item in calls):
                return Message("allows only other tools")
    return None
