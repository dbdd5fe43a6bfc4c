"""The text of a finding, kept apart from the captured values in it, so that a shared report can leave those out."""

from collections.abc import Mapping
from typing import Any, LiteralString, Self


class Name(str):
    """A captured identifier that a finding is useless without: a wire path, a tool, a model, an id or an event type."""

    __slots__ = ()


class Message(str):
    """A template of tapdiff's own words, filled in as by `str.format`.

    A shared report shows the template, numbers, `Name`s and other `Message`s. It leaves out every other value.
    Joining or formatting a message as a string gives a plain `str`, which a shared report leaves out whole.
    """

    template: str
    values: tuple[object, ...]
    named: Mapping[str, object]

    def __new__(cls, template: LiteralString = "", /, *values: object, **named: object) -> Self:
        message = super().__new__(cls, template.format(*values, **named))
        message.template, message.values, message.named = template, values, named
        return message

    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], Mapping[str, object]]:
        return (self.template, *self.values), self.named
