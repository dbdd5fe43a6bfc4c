"""What a request asks of the model's reasoning, whichever vendor's switch it uses."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tapdiff.tap.model import Request, Setting
from tapdiff.tap.protocols import wire

# The fields that vendors add to Chat and Responses. They may lie in one of the objects below.
_SWITCHES = ("enable_thinking", "thinking", "think", "reasoning.enabled")
_BUDGETS = ("thinking_budget", "thinking_token_budget", "reasoning.max_tokens")
_EFFORTS = ("reasoning_effort", "reasoning.effort", "thinking_level")
_HOLDERS = ("chat_template_kwargs", "extra_body", "google", "thinking_config")
_EFFORTS_OFF = ("none", "disable")  # the second is LiteLLM's


class Thinking(NamedTuple):
    """None means that the request leaves it to the model."""

    enabled: bool | None = None  # True allows reasoning; a model may still find that a question needs none
    effort: str | None = None  # such as "low", in lower case
    budget: int | None = None  # the most tokens to spend
    settings: tuple[Setting, ...] = ()  # that say so


def thinking_of(request: Request | None) -> Thinking:
    """Return what the request asks for. A switch that turns reasoning off overrules an effort or a budget."""
    found = [(one, meaning) for one in (request.settings if request else ()) for meaning in _read(one)]
    switches = [meaning.enabled for _, meaning in found if meaning.enabled is not None]
    return Thinking(
        all(switches) if switches else None,
        next((meaning.effort for _, meaning in found if meaning.effort), None),
        next((meaning.budget for _, meaning in found if meaning.budget), None),
        tuple(dict.fromkeys(setting for setting, _ in found)),
    )


def _read(setting: Setting) -> Iterator[Thinking]:
    key = setting.name or setting.path
    if setting.path == "output_config.effort":  # on Messages it also applies with thinking off, so it is no switch
        yield Thinking(effort=wire.text(setting.meaning))
    elif key in (*_SWITCHES, *_BUDGETS, *_EFFORTS, *_HOLDERS):
        yield from _read_value(key, setting.meaning)


def _read_value(key: str, value: Any) -> Iterator[Thinking]:
    match value:
        case dict() if key in _HOLDERS:
            for inner, member in value.items():
                yield from _read_value(inner, member)
        case bool() if key in _SWITCHES:
            yield Thinking(value)
        case {"type": str(kind)} if key in _SWITCHES:
            yield Thinking(kind != "disabled", budget=wire.integer(value.get("budget_tokens")))
        case int() if key in _BUDGETS:
            yield Thinking(value != 0, budget=value if value > 0 else None)  # -1 lets the model decide
        case str() if key in (*_EFFORTS, "think"):
            is_off = value.lower() in _EFFORTS_OFF
            yield Thinking(not is_off, None if is_off else value.lower())
