"""The text of a finding, kept apart from the captured values in it, so that a shared report can leave those out."""

from collections.abc import Mapping
from typing import Any, LiteralString, Self


class Name(str):
    """An identifier that a finding is useless without: a tool, a model, an id, an event type or an API's keyword.

    A shared report shows it only if it has an identifier's shape, which leaves no room for a sentence.
    """

    __slots__ = ()


class WirePath(Name):
    """A JSON path in a request or response. A shared report cuts it where its keys stop being the API's own."""

    __slots__ = ()


class Message(str):
    """A template of tapdiff's own words, filled in as by `str.format`.

    A shared report shows the template, numbers, `Name`s and other `Message`s. It leaves out every other value, so
    pass a number that may be content, such as one in a model's answer, as a `str`.
    Joining or formatting a message as a string gives a plain `str`, which a shared report leaves out whole.
    A test over the source checks that every template is made of literals.
    """

    template: LiteralString
    values: tuple[object, ...]
    named: Mapping[str, object]

    def __new__(cls, template: LiteralString = "", /, *values: object, **named: object) -> Self:
        message = super().__new__(cls, template.format(*values, **named))
        message.template, message.values, message.named = template, values, named
        return message

    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], Mapping[str, object]]:
        return (self.template, *self.values), self.named


type Shareable = Message | Name  # a text of which a shared report can show a part

NOTHING = Message()


def as_path(path: str) -> Shareable:
    """Return a path for a message. A location outside the body, such as a header, has a `Message` for its path."""
    return path if isinstance(path, Message | Name) else WirePath(path)


def declared(text: str) -> Message:
    """Return a text that the source declares at import, such as a rule's fix. Its braces stay as they are."""
    return text if isinstance(text, Message) else Message(text.replace("{", "{{").replace("}", "}}"))
