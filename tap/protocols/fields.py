"""Request fields by their neutral names, and which of their values a shared report may show."""

import re
from functools import cache
from typing import Any

from tapdiff.tap.model import Setting
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import OPENAI, Field, WireField
from tapdiff.tap.protocols.registry import adapters

INCLUDE_USAGE = "stream_options.include_usage"

# The fields that protocols have in common. An adapter defines a `Field` itself for what only it has.
_COMMON = {
    field.name: field
    for field in (
        Field("model", "behaviour"),
        Field("output_limit", "behaviour"),
        Field("output_format", "contract"),
        Field("reasoning_effort", "behaviour"),
        Field("thinking", "behaviour"),  # whether and how long to reason; its meaning has Messages' form
        Field("verbosity", "behaviour"),
        Field("logprobs", "behaviour"),
        Field("top_logprobs", "behaviour"),
        Field("tool_choice", "contract"),
        Field("parallel_tool_calls", "behaviour"),
        Field("temperature", "behaviour"),
        Field("top_p", "behaviour"),
        Field("top_k", "behaviour"),
        Field("n", "behaviour"),
        Field("stop", "behaviour", sensitive=True),
        Field("seed", "behaviour"),
        Field("frequency_penalty", "behaviour"),
        Field("presence_penalty", "behaviour"),
        Field("modalities", "contract"),
        Field("moderation", "behaviour", sensitive=True),
        Field("store", "bookkeeping"),
        Field("metadata", "bookkeeping", sensitive=True),
        Field("user", "bookkeeping", sensitive=True),
        Field("safety_identifier", "bookkeeping", sensitive=True),
        Field("service_tier", "bookkeeping"),
        Field("prompt_cache_key", "bookkeeping", sensitive=True),
        Field("prompt_cache_retention", "bookkeeping"),
        Field("prompt_cache_options", "bookkeeping"),
        Field("stream", "transport"),
        Field("stream_options.include_obfuscation", "transport"),
    )
}

# A model, a tool, an id or one of the API's own words. The length allows for a Bedrock ARN. No URL matches, and no
# e-mail address.
_IDENTIFIER = re.compile(r"(?!.*(?:://|\w@[\w-]+\.[A-Za-z]))[\w.:/@+-]{0,128}", re.ASCII)
# The keys with which the APIs spell a choice, as in {"type": "function", "name": "find"}. A schema has others.
_CHOICE_KEYS = frozenset(
    [
        "type",
        "name",
        "function",
        "custom",
        "mode",
        "tools",
        "allowed_tools",
        "id",
        "format",
        "budget_tokens",
        "display",
        "disable_parallel_tool_use",
    ]
)
_DEEPEST_CHOICE = 5  # allowed_tools.tools[0].function.name


def common(name: str, *paths: str, default: Any = None, minimum: int | None = None) -> WireField:
    """Return an adapter's entry for a common field. With no path given, its path is its name."""
    return WireField(_COMMON[name], paths or (name,), default, minimum)


def own(field: Field, default: Any = None) -> WireField:
    """Return an adapter's entry for a field that only it has. Its path is its name."""
    return WireField(field, (field.name,), default)


def setting_of(name: str | None, path: str, value: Any, meaning: Any) -> Setting:
    return Setting(name, path, wire.to_json(value), None if meaning == value else wire.to_json(meaning))


@cache
def _by_name() -> dict[str | None, Field]:
    return {name: wire_field.field for adapter in adapters() for name, wire_field in adapter.fields.items()}


def field_named(name: str | None) -> Field | None:
    """Return the field with a neutral name, such as a `Setting.name`."""
    return _by_name().get(name)


@cache
def _by_path() -> dict[str, Field]:
    standard = {name for adapter in adapters() if adapter.vendor == OPENAI for name in adapter.fields}
    paths = [(path, field) for adapter in reversed(adapters()) for path, field in adapter.fields_by_path.items()]
    return {path: field for path, field in paths if field.name in standard}


def field_at(path: str) -> Field | None:
    """Return the field that any protocol has at a wire path.

    Fields that OpenAI lacks, such as `top_k`, do not count: many Chat servers take them as their own extensions.
    """
    return _by_path().get(path)


def field_of(setting: Setting) -> Field | None:
    """Return a setting's field, even where it was sent under another protocol's path."""
    return field_named(setting.name) or field_at(setting.path)


def field_holding(name: str) -> Field | None:
    """Return the field with a neutral name. For an unknown path such as metadata.team, the sensitive one around it."""
    outer = field_at(name.partition(".")[0])
    return field_named(name) or (outer if outer and outer.sensitive else None)


def is_identifier(text: str) -> bool:
    """Return whether a text has the shape of a name or an id, which leaves no room for a sentence."""
    return bool(_IDENTIFIER.fullmatch(text))


def is_sensitive(setting: Setting) -> bool:
    """Return whether a setting's value must stay out of a report that may be posted in public."""
    return is_sensitive_value(field_of(setting) or field_holding(setting.path), setting.value)


def is_sensitive_value(field: Field | None, value: Any) -> bool:
    """Return `is_sensitive` for a value or a part of one. Pass no field for a part of a schema.

    Numbers and switches may be shown, and so may identifiers in a known field. Nothing of a sensitive field may.
    """
    if value is None or isinstance(value, bool):
        return False
    if field is None:
        return not isinstance(value, int | float)
    return field.sensitive or not _is_choice(value, _DEEPEST_CHOICE)


def _is_choice(value: Any, depth: int) -> bool:
    if isinstance(value, str):
        return is_identifier(value)
    if isinstance(value, dict):
        return _CHOICE_KEYS.issuperset(value) and _is_choice(list(value.values()), depth)
    if isinstance(value, list):
        return depth > 0 and all(_is_choice(member, depth - 1) for member in value)
    return True
