"""Whether a response names the settings and the model that the request asked for."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache

from tapdiff.analysis.check.rules.registry import ANSWER_RULES
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.findings.evidence import in_answer, in_request, of_model, of_setting
from tapdiff.analysis.findings.finding import ABSENT, Hit, Severity
from tapdiff.analysis.findings.formatting import names, quoted, setting_value, short_name
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.tap.exchange import SERVED_HEADER, header
from tapdiff.tap.model import Request, Setting, Tool
from tapdiff.tap.model_names import base_model, same_model
from tapdiff.tap.protocols.base import Adapter
from tapdiff.tap.protocols.fields import is_sensitive
from tapdiff.tap.protocols.registry import response_adapter

# Fields that OpenAI echoes just as they were sent.
_ECHOED = frozenset(
    [
        "background", "max_tool_calls", "metadata", "output_format", "output_limit", "parallel_tool_calls",
        "previous_response_id", "prompt_cache_key", "reasoning_effort", "service_tier", "store", "temperature",
        "tool_choice", "top_p", "truncation", "verbosity",
    ]
)  # fmt: skip
_FLOAT32_TOLERANCE = 1e-5  # some servers keep a temperature in 32 bits
_LARGEST_FLOAT = 1e300  # a larger integer would overflow in a comparison with a float
_ALIAS_SUFFIX = re.compile(r"-(?:preview|turbo)\b", re.IGNORECASE)  # gpt-4-turbo-preview answers as gpt-4-0125-preview
_OPENAI_MODEL = re.compile(r"(?:gpt-\d[\d.]*o?|o\d)(?:-(?:mini|nano|pro|codex))*")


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
        (of_setting(subject.request_call, sent), in_answer(subject.call, sent.path, echoed_json)),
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
    if header(subject.call.response_headers, SERVED_HEADER):
        return  # `serve` gives the recorded answer, whichever model is asked for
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
