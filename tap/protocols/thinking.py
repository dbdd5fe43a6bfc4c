"""What a request asks of the model's reasoning, whichever vendor's switch it uses."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tapdiff.tap.model import Request, Setting
from tapdiff.tap.protocols import wire

# Neutral names, and the fields that vendors add to Chat and Responses. These may lie in one of the holders.
_SWITCHES = ("enable_thinking", "thinking", "think", "reasoning.enabled")
_BUDGETS = ("thinking", "thinking_budget", "thinking_token_budget", "reasoning.max_tokens")
_EFFORTS = ("reasoning_effort", "reasoning.effort", "thinking_level", "think")
_HOLDERS = ("chat_template_kwargs", "extra_body", "google", "thinking_config")
_KEYS = frozenset([*_SWITCHES, *_BUDGETS, *_EFFORTS, *_HOLDERS])
_EFFORTS_OFF = ("none", "disable")  # the second is LiteLLM's


class Thinking(NamedTuple):
    """None means that the request leaves it to the model."""

    enabled: bool | None = None  # True allows reasoning; a model may still find that a question needs none
    effort: str | None = None  # such as "low", in lower case
    budget: int | None = None  # the most tokens to spend
    settings: tuple[Setting, ...] = ()  # that say so
    switch: str = ""  # what decides `enabled`, such as "chat_template_kwargs.enable_thinking: false"


def thinking_of(request: Request | None) -> Thinking:
    """Return what the request asks for. A switch that turns reasoning off overrules an effort or a budget."""
    found = [(one, meaning) for one in (request.settings if request else ()) for meaning in _read(one)]
    meanings = [meaning for _, meaning in found]
    switches = [meaning for meaning in meanings if meaning.enabled is not None]
    deciding = min(switches, key=lambda meaning: bool(meaning.enabled), default=Thinking())
    return deciding._replace(
        effort=next((meaning.effort for meaning in meanings if meaning.effort), None),
        budget=next((meaning.budget for meaning in meanings if meaning.budget), None),
        settings=tuple(dict.fromkeys(setting for setting, _ in found)),
    )


def _read(setting: Setting) -> Iterator[Thinking]:
    key = setting.name or setting.path
    if setting.path == "output_config.effort":  # on Messages it also applies with thinking off, so it is no switch
        yield Thinking(effort=wire.text(setting.meaning))
    elif key in _KEYS:
        yield from _read_field(key, setting.path, setting.value)


def _read_field(key: str, path: str, value: Any) -> Iterator[Thinking]:
    match value:
        case dict() if key in _HOLDERS:
            for inner, member in value.items():
                yield from _read_field(inner, f"{path}.{inner}", member)
        case bool() if key in _SWITCHES:
            yield Thinking(value, switch=f"{path}: {str(value).lower()}")
        case {"type": str(kind)} if key in _SWITCHES:
            is_on, budget = kind != "disabled", wire.integer(value.get("budget_tokens"))
            yield Thinking(is_on, budget=budget, switch=path if is_on else f"{path}.type: disabled")
        case int() if key in _BUDGETS:  # -1 lets the model decide
            yield Thinking(value != 0, budget=value if value > 0 else None, switch=f"{path}: {value}")
        case str() if key in _EFFORTS and value.lower() in _EFFORTS_OFF:
            yield Thinking(enabled=False, switch=f"{path}: {value}")
        case str() if key in _EFFORTS:
            yield Thinking(enabled=True, effort=value.lower(), switch=path)
