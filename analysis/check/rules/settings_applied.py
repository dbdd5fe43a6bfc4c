"""Whether the server did what the request's settings ask."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache

from tapdiff.analysis.check.rules.registry import ANSWER_RULES
from tapdiff.analysis.check.schema_validation import NOT_JSON, violation
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.findings.evidence import (
    in_answer,
    in_request,
    of_model,
    of_setting,
    of_usage,
)
from tapdiff.analysis.findings.finding import ABSENT, Hit, Severity, Stage
from tapdiff.analysis.findings.formatting import counted, names, quoted, setting_value, short_name
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.analysis.findings.terms import count_field, text_field
from tapdiff.analysis.metrics.token_estimates import LIMIT_SLACK
from tapdiff.tap.model import Item, Request, Response, Setting, Tool
from tapdiff.tap.model_names import base_model, same_model
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import Adapter, Feature
from tapdiff.tap.protocols.fields import is_sensitive
from tapdiff.tap.protocols.registry import adapters, request_adapter, response_adapter
from tapdiff.tap.protocols.responses.fields import LOGPROBS_INCLUDE
from tapdiff.tap.protocols.thinking import thinking_of

# Fields that OpenAI echoes just as they were sent.
_ECHOED = frozenset(
    [
        "background", "max_tool_calls", "metadata", "output_format", "output_limit", "parallel_tool_calls",
        "previous_response_id", "prompt_cache_key", "reasoning_effort", "service_tier", "store", "temperature",
        "tool_choice", "top_p", "truncation", "verbosity",
    ]
)  # fmt: skip
_INCLUDE_PATH = f"include[{LOGPROBS_INCLUDE}]"
_FLOAT32_TOLERANCE = 1e-5  # some servers keep a temperature in 32 bits
_LARGEST_FLOAT = 1e300  # a larger integer would overflow in a comparison with a float
_ALIAS_SUFFIX = re.compile(r"-(?:preview|turbo)\b", re.IGNORECASE)  # gpt-4-turbo-preview answers as gpt-4-0125-preview
_OPENAI_MODEL = re.compile(r"(?:gpt-\d[\d.]*o?|o\d)(?:-(?:mini|nano|pro|codex))*")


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
    "warning",
    "server",
    title="The response echoes a different setting",
    fix="Check whether this server or gateway supports the field, or overrides it by policy.",
    explains=("reasoning-not-turned-off",),
)
def setting_not_applied(subject: Subject) -> Iterator[Hit]:
    """The response echoes a setting, the instructions or the tools with a different value from the one that was sent.

    OpenAI echoes them as they were sent, so this server used something else, or reports it wrongly. It is an error if
    the server stored a response that was sent with `store: false`. A field that the response lacks altogether is not
    reported.
    """
    echo, request = subject.response.echo, subject.request
    if echo is None or subject.request_call.protocol != subject.response.protocol:
        return
    api, present = response_adapter(subject.call), subject.response.keys.split()
    echoed_settings = {setting.name: setting for setting in echo.settings}
    for setting in request.settings:
        if setting.name in _ECHOED and setting.path.partition(".")[0] in present:
            echoed = echoed_settings.get(setting.name)
            if not (echoed and echoed.json == setting.json) and not _agrees(setting, echoed, api):
                yield _changed(subject, setting, echoed)
    if request.items and api.paths.system in present:
        yield from _instructions_changed(subject, echo)
    if request.tools and api.paths.tools in present and request.tools != echo.tools:
        yield from _tools_dropped(subject, echo)


def _agrees(sent: Setting, echoed: Setting | None, api: Adapter) -> bool:
    wanted = sent.meaning
    if echoed is None:
        return wanted in (api.default_of(sent.name or ""), "none")
    if sent.name in ("previous_response_id", "prompt_cache_key"):
        return True  # gateways echo the upstream's own id
    if sent.name == "service_tier":  # the echo is the tier that served it, which has other names
        return wanted in ("auto", "default") or echoed.value != "default"
    got = echoed.meaning
    if type(wanted) in (int, float) and type(got) in (int, float):
        return max(abs(wanted), abs(got)) > _LARGEST_FLOAT or math.isclose(wanted, got, rel_tol=_FLOAT32_TOLERANCE)
    if type(wanted) is dict and type(got) is dict:
        return all(wanted.get(key) == got.get(key) for key in _echoed_keys(sent))
    return bool(wanted == got)


def _echoed_keys(setting: Setting) -> list[str]:
    """Return the keys of an object that must come echoed unchanged. Servers fill in and rewrite the others."""
    if setting.name == "metadata":
        return list(setting.meaning)
    if setting.meaning.get("type") == "function":
        return ["type", "name"]
    return ["type"] if setting.name == "output_format" else []


def _changed(subject: Subject, sent: Setting, echoed: Setting | None) -> Hit:
    echoed_json = setting_value(echoed) if echoed else Name("null")
    if any(is_sensitive(setting) or type(setting.value) is dict for setting in (sent, echoed) if setting):
        message = Message("{} was sent with one value, and the response echoes another.", WirePath(sent.path))
    else:
        message = Message(
            "{} was sent as {}, but the response echoes {}.", WirePath(sent.path), setting_value(sent), echoed_json
        )
    return Hit(
        message,
        (
            of_setting(subject.request_call, sent),
            in_answer(subject.call, sent.path, echoed_json),
        ),
        cause=sent.name or "",
        severity="error" if (sent.name, sent.json, echoed_json) == ("store", "false", "true") else None,
    )


def _instructions_changed(subject: Subject, echo: Request) -> Iterator[Hit]:
    first, echoed = subject.request.items[0], echo.items[0].text if echo.items else ""
    sent = first.text if first.outside_history else ""
    # A server may make them from system messages, from a saved prompt, or from an earlier turn's.
    derived = not sent and (any(item.is_instruction for item in subject.request.items) or subject.parent)
    if sent.strip() != echoed.strip() and "prompt" not in subject.settings and not derived:
        if sent:
            template = "The request has instructions, but the response echoes " + ("other ones." if echoed else "none.")
        else:
            template = (
                "The request has no instructions, but the response echoes some: the server added a system prompt."
            )
        yield Hit(
            Message(template),
            (
                in_request(subject.request_call, "instructions", quoted(sent) if sent else ABSENT),
                in_answer(subject.call, "instructions", quoted(echoed) if echoed else ABSENT),
            ),
            cause="instructions",
        )


def _unversioned(tool: Tool) -> str:
    """Return "web_search" for web_search_preview_2025_03_11, since a server may echo either."""
    return tool.label.partition("_20")[0].removesuffix("_preview")


def _tools_dropped(subject: Subject, echo: Request) -> Iterator[Hit]:
    kept = {_unversioned(tool) for tool in echo.tools}
    called = {item.name for item in subject.response.items}
    lost = [tool.label for tool in subject.request.tools if not tool.in_history and _unversioned(tool) not in kept]
    if lost and called.isdisjoint(lost):
        yield Hit(
            Message("The request's tools include {}, but the tools that the response echoes do not.", names(lost)),
            (in_answer(subject.call, "tools", names(tool.label for tool in echo.tools) or Message("[]")),),
            cause="tools",
        )
    strict = {tool.name for tool in subject.request.tools if tool.strict}
    if loose := [tool for tool in echo.tools if tool.strict is False and tool.name in strict]:
        yield Hit(
            Message(
                "{} was sent with strict true, but the response echoes false.", names(tool.label for tool in loose)
            ),
            (in_answer(subject.call, f"{loose[0].path}.strict", Name("false")),),
            cause="strict",
        )


@ANSWER_RULES.rule(
    "warning",
    "server",
    title="A different model answered",
    fix="Check the gateway's model aliases and fall-backs, or the deployment.",
)
def other_model_answered(subject: Subject) -> Iterator[Hit]:
    """The response names a different model from the one in the request.

    A dated snapshot, or the same name with a provider's prefix, counts as the same model. Aliases and Azure deployments
    can have any name, so it is a warning only if the request names one of OpenAI's models, and a note otherwise.
    """
    requested, answered = subject.value("model"), subject.response.model
    if not (isinstance(requested, str) and answered):
        return
    if severity := _model_mismatch(requested, answered, is_deployment="/deployments/" in subject.request_call.url):
        yield Hit(
            Message("The request asks for the model {}, but {} answered.", short_name(requested), short_name(answered)),
            (
                of_model(subject.request_call, requested),
                in_answer(subject.call, response_adapter(subject.call).paths.model, Name(answered)),
            ),
            cause=requested,
            severity=severity,
        )


@lru_cache
def _model_mismatch(requested: str, answered: str, *, is_deployment: bool) -> Severity | None:
    one, another = (base_model(_ALIAS_SUFFIX.sub("", name)) for name in (requested, answered))
    is_openai_model = _OPENAI_MODEL.fullmatch(one) and not is_deployment
    # llama3 may answer as llama3:8b, but gpt-5 is not gpt-5-mini.
    is_variant = (one in another or another in one) and not (is_openai_model and _OPENAI_MODEL.fullmatch(another))
    if is_variant or same_model(one, another):
        return None
    return "warning" if is_openai_model else "note"
