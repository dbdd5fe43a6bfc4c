"""Whether the server did what the request's settings ask."""

import math
import re
from collections.abc import Iterator
from typing import Any

from tapdiff.analysis.check.rules.registry import ANSWER_RULES
from tapdiff.analysis.check.schema_validation import NOT_JSON, violation
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.findings.evidence import in_answer, in_request, is_harmless, of_setting
from tapdiff.analysis.findings.finding import ABSENT, Hit
from tapdiff.analysis.findings.formatting import counted, listed, quoted
from tapdiff.tap.model import Item, Request, Response, Setting
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fieldmap import FIELDS, LOGPROBS_INCLUDE, USAGE_PATHS, meaning

# Fields that OpenAI echoes just as they were sent.
_ECHOED = frozenset(
    {
        *("output_limit", "temperature", "top_p", "store", "tool_choice", "previous_response_id", "reasoning_effort"),
        *(
            "output_format",
            "parallel_tool_calls",
            "verbosity",
            "truncation",
            "max_tool_calls",
            "metadata",
            "background",
            "prompt_cache_key",
            "service_tier",
        ),
    }
)
_LIMIT_SLACK = 2  # some servers count the tokens that end a message
_SMALLEST_LIMIT = 16  # on Responses; gateways raise a smaller one to it
_SNAPSHOT = re.compile(r"-(?:\d{4}-\d\d-\d\d|\d{4}|preview|latest|turbo)\b")
_OPENAI_MODEL = re.compile(r"(?:gpt-\d[\d.]*o?|o\d)(?:-(?:mini|nano|pro|codex))*")


@ANSWER_RULES.rule(
    "error",
    "server",
    fix="Find which field this server or gateway reads the limit from, and cap the answer in the app until it does.",
    explains=("setting-not-applied",),
)
def output_limit_ignored(subject: Subject) -> Iterator[Hit]:
    """The answer has more tokens than the request allows.

    Some providers leave reasoning out of the limit. Where only the reasoning passes it, that is a warning on
    Responses, and nothing on Chat. The tokens of hosted tools and of a rejected `prediction` do not count either.
    """
    setting, answer = subject.settings.get("output_limit"), subject.response
    limit, usage = setting and wire.integer(setting.value), answer.usage
    if not (setting and limit and limit > 0 and usage and usage.output):
        return
    allowed = (limit + _LIMIT_SLACK) * max(wire.integer(subject.value("n")) or 1, 1)
    if usage.output <= allowed or "prediction" in subject.settings or any(map(_is_server_work, answer.items)):
        return
    thought = usage.reasoning or (usage.output if any(item.kind == "reasoning" for item in answer.items) else 0)
    only_reasoning = usage.output - thought <= allowed
    if not (only_reasoning and answer.shape == "chat"):
        name = USAGE_PATHS[usage.names]["output"]
        yield Hit(
            f"{setting.path} is {limit:,}, but the server ignored it: {name} is {usage.output:,}.",
            (of_setting(subject.asker, setting), in_answer(subject.call, f"usage.{name}", usage.output)),
            severity="warning" if only_reasoning or usage.output <= _SMALLEST_LIMIT else None,
        )


def _is_server_work(item: Item) -> bool:
    return item.kind in ("hosted", "tool_result", "other")


@ANSWER_RULES.rule(
    "error",
    "server",
    fix="Use a server and route that enforce the format, or validate the answer in the app and ask again.",
    explains=("setting-not-applied",),
)
def output_format_ignored(subject: Subject) -> Iterator[Hit]:
    """The request asks for JSON, and the answer is not JSON or does not fit the schema.

    A schema that is not `strict` is only a hint, so JSON that breaks one is a warning. Refusals, tool calls and
    answers that say they were cut off are not held to the format. Where the model says more before a last message
    that fits, as it may between hosted tools, it is a warning.
    """
    setting, answer = subject.settings.get("output_format"), subject.response
    if not setting or answer.finish != "stop":
        return
    wanted, texts = wire.mapping(meaning(setting)), _final_texts(answer)
    kind, text = wanted.get("type"), "".join(texts)
    if kind not in ("json_schema", "json_object") or not text.strip():
        return
    if fault := _misfit(wanted, text):
        strict, last_fits = wanted.get("strict") is True, not _misfit(wanted, texts[-1])
        yield Hit(
            f"{setting.path} asks for {'a strict ' if strict else ''}{kind}, but the answer's text "
            + ("is not JSON." if fault == NOT_JSON else f"does not fit the schema: {fault}.")
            + (f" output_text joins {len(texts)} messages, of which the last alone would fit." if last_fits else ""),
            (
                in_request(subject.asker, f"{setting.path}.type", kind),
                in_answer(subject.call, answer.items[-1].path, quoted(text), public=False),
            ),
            severity=None if (strict or fault == NOT_JSON) and not last_fits else "warning",
        )


def _misfit(wanted: wire.Object, text: str) -> str | None:
    return NOT_JSON if wire.parse(text) is wire.NOT_JSON else violation(wire.to_json(wanted.get("schema")), text)


def _final_texts(answer: Response) -> list[str]:
    messages = (item for item in answer.items if item.kind == "message" and not item.choice)
    return [item.text for item in messages if item.text and '"phase":"commentary"' not in (item.extra or "")]


@ANSWER_RULES.rule("error", "server", fix="Use a server that has this setting, or do its work in the app.")
def chat_setting_ignored(subject: Subject) -> Iterator[Hit]:
    """A Chat answer has more or fewer choices than `n`, or runs on past a `stop` sequence.

    Text that only ends with the sequence, which OpenAI leaves out, is a warning.
    """
    answer, call, settings = subject.response, subject.call, subject.settings
    got, wanted = len({item.choice for item in answer.items}), wire.integer(subject.value("n")) or 1
    if call.request and got and (got > wanted or (got < wanted and answer.finish != "length")):
        yield Hit(
            f"n is {wanted}, but choices has {counted(got, 'answer')}."
            + (" An app that reads choices[0] loses the text or tool_calls in the others." if got > wanted else ""),
            (in_request(call, "n", subject.value("n") or ABSENT), in_answer(call, "choices", got)),
            cause="n",
        )
    if "stop" in settings:
        text = answer.output_text
        if stop := next((s for s in wire.sequence(meaning(settings["stop"])) if wire.text(s) and s in text), None):
            after = text.partition(stop)[2]
            if (stop + after).strip():
                shown = in_answer(call, "choices[0].message.content", quoted(stop + after), public=False)
                yield Hit(
                    f"The text {'runs on past' if after.strip() else 'includes'} a stop sequence.",
                    (of_setting(call, settings["stop"]), shown),
                    cause="stop",
                    severity=None if after.strip() else "warning",
                )


@ANSWER_RULES.rule("warning", "server", fix="Find how this server turns reasoning off, and have the gateway map to it.")
def reasoning_not_turned_off(subject: Subject) -> Iterator[Hit]:
    """The request sets the reasoning effort to `none`, and the model reasons all the same.

    The app waits and pays for it, and it counts towards the output limit.
    """
    if subject.value("reasoning_effort") == "none":
        answer, setting = subject.response, subject.settings["reasoning_effort"]
        tokens = answer.usage and answer.usage.reasoning
        thought = next((item for item in answer.items if item.kind == "reasoning" and item.text.strip()), None)
        if tokens or thought:
            sign = f"reasoning_tokens is {tokens:,}" if tokens else "the answer holds reasoning"
            place = (
                in_answer(subject.call, thought.path, "reasoning")
                if thought
                else in_answer(subject.call, "usage", tokens)
            )
            yield Hit(f"{setting.path} is none, but was ignored: {sign}.", (of_setting(subject.asker, setting), place))


@ANSWER_RULES.rule(
    "warning", "server", fix="Use a model and server that give logprobs, and have gateways pass them on."
)
def logprobs_missing(subject: Subject) -> Iterator[Hit]:
    """The request asks for log probabilities, and the answer's text comes without any.

    Chat asks with `logprobs: true`, and Responses with `include`. On Responses, `top_logprobs` alone does not ask.
    """
    answer, asker = subject.response, subject.asker
    asked = subject.settings.get("logprobs")
    if answer.has_logprobs or not answer.output_text:
        return
    place = "choices[0].logprobs" if answer.shape == "chat" else "output[].content[].logprobs"
    if asked and asked.value is True:
        message = f"The request has {asked.path}, but the answer's {place} is empty or missing."
        yield Hit(message, (of_setting(asker, asked), in_answer(subject.call, place)))
    elif asker.protocol == "responses" and subject.value("top_logprobs"):
        yield Hit(
            f"top_logprobs is set, but include does not list {LOGPROBS_INCLUDE}, and the answer has no logprobs.",
            (of_setting(asker, subject.settings["top_logprobs"]), in_answer(subject.call, place)),
            cause="include",
            party="app",
            fix=f'Add "{LOGPROBS_INCLUDE}" to include. It stands for Chat\'s logprobs: true.',
        )


@ANSWER_RULES.rule(
    "warning",
    "server",
    fix="Check whether this server or gateway supports the field, or overrides it by policy.",
    explains=("reasoning-not-turned-off",),
)
def setting_not_applied(subject: Subject) -> Iterator[Hit]:
    """The response echoes a setting, the instructions or the tools with another value than was sent.

    OpenAI echoes them as sent, so the server used something else, or reports it wrongly. Storing a response that was
    sent with `store: false` is an error. A field that the response does not have at all proves nothing.
    """
    echo, request = subject.response.echo, subject.request
    if echo is None or subject.asker.protocol != "responses":
        return
    present = subject.response.keys.split()
    echoed = {setting.name: setting for setting in echo.settings}
    for setting in request.settings:
        if setting.name in _ECHOED and setting.path.partition(".")[0] in present:
            back = echoed.get(setting.name)
            if not (back and back.json == setting.json) and not _agrees(setting, back):
                yield _changed(subject, setting, back)
    if request.items and "instructions" in present:
        yield from _instructions_changed(subject, echo)
    if request.tools and "tools" in present and request.tools != echo.tools:
        yield from _tools_dropped(subject, echo)


def _agrees(sent: Setting, back: Setting | None) -> bool:
    asked: Any = meaning(sent)
    if back is None:
        return bool(asked == FIELDS[sent.name or ""].default_on("responses")) or asked == "none"
    if sent.name in ("previous_response_id", "prompt_cache_key"):
        return True  # gateways echo the upstream's own id
    if sent.name == "service_tier":  # the echo is the tier that served it, which has other names
        return asked in ("auto", "default") or back.value != "default"
    got: Any = meaning(back)
    if type(asked) in (int, float) and type(got) in (int, float):
        return abs(asked) > 1e300 or abs(got) > 1e300 or math.isclose(asked, got, rel_tol=1e-5)
    if type(asked) is dict and type(got) is dict:
        keys = asked if sent.name == "metadata" else ("type", "name") if asked.get("type") == "function" else ()
        same_kind = sent.name != "output_format" or asked.get("type") == got.get("type")
        return same_kind and all(asked.get(key) == got.get(key) for key in keys)
    return bool(asked == got)


def _changed(subject: Subject, sent: Setting, back: Setting | None) -> Hit:
    plain = all(is_harmless(setting) and setting.json[:1] != "{" for setting in (sent, back) if setting)
    values = f"as {sent.json}, but the response echoes {back.json if back else 'null'}"
    return Hit(
        f"{sent.path} was sent {values if plain else 'with one value, and the response echoes another'}.",
        (
            of_setting(subject.asker, sent),
            in_answer(subject.call, sent.path, back.json if back else "null", public=not back or is_harmless(back)),
        ),
        cause=sent.name or "",
        severity="error" if back and (sent.name, sent.json, back.json) == ("store", "false", "true") else None,
    )


def _instructions_changed(subject: Subject, echo: Request) -> Iterator[Hit]:
    first, back = subject.request.items[0], echo.items[0].text if echo.items else ""
    sent = first.text if first.path == "instructions" else ""
    # A server may make them from system messages, from a saved prompt, or from an earlier turn's.
    derived = not sent and (any(item.is_instruction for item in subject.request.items) or subject.parent)
    if sent.strip() != back.strip() and "prompt" not in subject.settings and not derived:
        yield Hit(
            f"The request has instructions, but the response echoes {'other ones' if back else 'none'}."
            if sent
            else "The request has no instructions, but the response echoes some: the server added a system prompt.",
            (
                in_request(subject.asker, "instructions", quoted(sent) if sent else ABSENT, public=False),
                in_answer(subject.call, "instructions", quoted(back) if back else ABSENT, public=False),
            ),
            cause="instructions",
        )


def _tools_dropped(subject: Subject, echo: Request) -> Iterator[Hit]:
    kept = {tool.label.partition("_20")[0].removesuffix("_preview") for tool in echo.tools}
    called = {item.name for item in subject.response.items}
    sent = [tool.label for tool in subject.request.tools if tool.path.startswith("tools")]
    lost = [label for label in sent if label.partition("_20")[0].removesuffix("_preview") not in kept]
    if lost and called.isdisjoint(lost):
        yield Hit(
            f"The request's tools include {listed(lost)}, but the tools that the response echoes do not.",
            (in_answer(subject.call, "tools", listed(tool.label for tool in echo.tools) or "[]"),),
            cause="tools",
        )
    strict = {tool.name for tool in subject.request.tools if tool.strict}
    if loose := [tool for tool in echo.tools if tool.strict is False and tool.name in strict]:
        yield Hit(
            f"{listed(tool.label for tool in loose)} was sent with strict true, but the response echoes false.",
            (in_answer(subject.call, f"{loose[0].path}.strict", "false"),),
            cause="strict",
        )


@ANSWER_RULES.rule("warning", "server", fix="Check the gateway's model aliases and fall-backs, or the deployment.")
def other_model_answered(subject: Subject) -> Iterator[Hit]:
    """The answer names another model than the request.

    A dated snapshot or a provider's prefix is the same model. Aliases and Azure deployments can have any name, so
    it is a warning only where the request names one of OpenAI's models, and a note otherwise.
    """
    asked, got = subject.value("model"), subject.response.model
    if not (isinstance(asked, str) and got) or asked == got:
        return
    one, another = (_SNAPSHOT.sub("", name.lower().rpartition("/")[2]) for name in (asked, got))
    certain = _OPENAI_MODEL.fullmatch(one) and "/deployments/" not in subject.asker.url
    akin = (one in another or another in one) and not (certain and _OPENAI_MODEL.fullmatch(another))
    if one.replace(".", "") != another.replace(".", "") and not akin:
        yield Hit(
            f"The request asks for the model {asked[:80]}, but {got[:80]} answered.",
            (in_request(subject.asker, "model", asked), in_answer(subject.call, "model", got)),
            cause=asked,
            severity=None if certain else "note",
        )
