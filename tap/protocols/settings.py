"""Request parameters, named through the field map."""

from collections.abc import Iterator
from typing import Any

from tapdiff.tap.model import Protocol, Setting
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.fieldmap import BY_PATH, GROUPS, STRUCTURE, neutral_value

# Open Responses echoes the penalties, which OpenAI's requests do not have.
_ECHOED = {*BY_PATH["responses"], *GROUPS, "frequency_penalty", "presence_penalty"} - {"model"}


def read_settings(body: wire.Object, protocol: Protocol) -> tuple[Setting, ...]:
    """Every field that is no item or tool. A null is the same as an omitted field."""
    fields = BY_PATH[protocol]
    return tuple(
        [
            _read_setting(fields[path].name if path in fields else None, path, value)
            for path, value in _leaves(body)
            if value is not None and path not in STRUCTURE[protocol]
        ]
    )


def _read_setting(name: str | None, path: str, value: Any) -> Setting:
    neutral = neutral_value(name, value)
    return Setting(name, path, wire.to_json(value), None if neutral == value else wire.to_json(neutral))


def read_echo(response: wire.Object) -> tuple[Setting, ...]:
    return read_settings({key: value for key, value in response.items() if key in _ECHOED}, "responses")


def _leaves(body: wire.Object) -> Iterator[tuple[str, Any]]:
    for key, value in body.items():
        if key in GROUPS and type(value) is dict:
            yield from ((f"{key}.{inner}", leaf) for inner, leaf in value.items())
        elif key == "include" and type(value) is list:
            yield from ((f"include[{entry}]", True) for entry in value)
        else:
            yield key, value
