"""Walks the installed SDK's request types: a change to any value is a finding, or an equivalence that is listed here.

A type that a later SDK adds is walked too, and so is one that no SDK has yet.
"""

import collections.abc
import re
import types
import typing

import pytest
import typing_extensions
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from openai.types.responses.response_create_params import ResponseCreateParamsBase

from tests.support import traffic as t
from tests.support.comparing import compared
from tests.support.sdk_types import fields_of

# Where a change may be silent, and why. docs/compare.md lists the same.
EQUIVALENT = {
    r"[._]id changed$|^\.conversation changed$": "a server or an upload makes up a new id in every run",
    r"\.(id|status) dropped$|_output>\.name dropped$": "an item is replayed without its bookkeeping",
    r"\.encrypted_content changed$": "it is encrypted anew in every run",
    r"<output_text>\.logprobs": "the model does not read them",
    r"<mcp>\.(authorization|headers) changed$": "a credential",
    r"^\.(response_format|text) dropped$|<custom>(\.custom)?\.format dropped$": "plain text is the default",
}
_ALWAYS = ("type", "content", "call_id")  # without them an item means nothing
_LISTS = (list, collections.abc.Iterable, collections.abc.Sequence)
_SCALARS = {str: ("alpha", "omega"), int: (17, 90), float: (0.25, 0.75), bool: (False, True)}


def _unwrapped(hint):
    while typing.get_origin(hint) in (typing.Required, typing.NotRequired, typing.Annotated):
        hint = typing.get_args(hint)[0]
    return hint


def _options(hint):
    hint = _unwrapped(hint)
    if typing.get_origin(hint) not in (typing.Union, types.UnionType):
        return [hint]
    return [option for one in typing.get_args(hint) if one is not type(None) for option in _options(one)]


def _values(hint, name=""):
    """Return one or two different values of a type, with few optional fields."""
    hint = _options(hint)[0]
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if typing_extensions.is_typeddict(hint):
        fields = fields_of(hint)
        needed = [key for key, one in fields.items() if key in _ALWAYS or typing.get_origin(one) is typing.Required]
        return [{key: _values(fields[key], key)[0] for key in needed or list(fields)[:1]}]
    if origin is typing.Literal:
        return [arguments[0], arguments[-1]][: len(arguments)]
    if origin in _LISTS:
        return [[value] for value in _values(arguments[0])]
    if name.endswith("parameters"):
        return [t.schema(argument) for argument in _SCALARS[str]]
    if origin is dict:
        return [{"key": value} for value in _values(arguments[1])]
    if hint is str and name.endswith("url"):
        return [f"https://files.example.test/{text}" for text in _SCALARS[str]]
    return _SCALARS.get(hint, _SCALARS[str])


def _changes(hint, path, seen):
    """Yield each change as a name and its examples, of which one may only restate a default."""
    for option in _options(hint):
        if typing_extensions.is_typeddict(option):
            yield from _changes_in_object(option, path, seen)
        elif typing.get_origin(option) in _LISTS:
            member = typing.get_args(option)[0]
            for kind in _options(member):
                value = _values(kind)[0]
                yield f"{path}[]{_tag(value)} dropped", [([value], [])]
            for name, examples in _changes(member, f"{path}[]", seen):
                yield name, [([one], [another]) for one, another in examples]
        elif len(values := _values(option, path)) > 1:
            yield f"{path} changed", [tuple(values)]


def _changes_in_object(typed_dict, path, seen):
    least = _values(typed_dict)[0]
    if typed_dict in seen:  # some types hold themselves, and tools turn up in many places
        return
    seen.add(typed_dict)
    for key, hint in fields_of(typed_dict).items():
        inner = f"{path}{_tag(least)}.{key}"
        if key not in least:
            yield f"{inner} dropped", [(least | {key: value}, least) for value in _values(hint, key)]
        for name, examples in _changes(hint, inner, seen):
            yield name, [(least | {key: one}, least | {key: another}) for one, another in examples]


def _tag(value):
    tag = isinstance(value, dict) and (value.get("role") or value.get("type"))
    return f"<{tag}>" if tag else ""


def _call(protocol, fields):
    """The answer echoes nothing, so that only the two requests can show a change."""
    history = "messages" if protocol == "chat" else "input"
    items = fields.get(history, [])
    body = {"model": t.MODEL, "store": False, "tools": [(t.chat_tool if protocol == "chat" else t.tool)("find")]}
    body |= fields | {history: [*items, t.user("Where is order 7?")] if isinstance(items, list) else items}
    answer = t.completion("A") if protocol == "chat" else t.response("A")
    answer = {key: value for key, value in answer.items() if key not in ("tools", "tool_choice", "parallel_tool_calls")}
    labels = [("x-tapdiff-pair", "one")]
    return t.exchange("/chat/completions" if protocol == "chat" else "/responses", body, answer, request_headers=labels)


def _is_reported(protocol, one, another):
    result = compared(_call(protocol, one), _call(protocol, another))
    return any(found.status == "new" and len(found.evidence) > 1 for found in result.findings) or not result.passed


def _silent(protocol, request_type):
    changes = list(_changes(request_type, "", set()))
    silent = [name for name, examples in changes if not any(_is_reported(protocol, *pair) for pair in examples)]
    return len(changes), silent


@pytest.mark.parametrize(
    ("protocol", "request_type", "at_least"),
    [("chat", CompletionCreateParamsBase, 150), ("responses", ResponseCreateParamsBase, 800)],
    ids=["chat", "responses"],
)
def test_every_change_to_a_type_of_the_sdk_is_a_finding_or_a_listed_equivalence(protocol, request_type, at_least):
    count, silent = _silent(protocol, request_type)
    assert count > at_least
    assert [name for name in silent if not any(re.search(pattern, name) for pattern in EQUIVALENT)] == []


class Options(typing.TypedDict, total=False):
    depth: int
    modes: list[str]


class NextYear(typing.TypedDict, total=False):
    type: typing.Required[typing.Literal["next_year"]]
    text: str
    name: str
    options: Options


class MessageOfNextYear(typing.TypedDict, total=False):
    role: typing.Required[typing.Literal["user"]]
    content: typing.Required[list[NextYear]]
    weight: float


@pytest.mark.parametrize("protocol", ["chat", "responses"])
@pytest.mark.parametrize("place", ["item", "part", "tool", "parameter"])
def test_every_change_to_a_type_that_does_not_exist_yet_is_a_finding(protocol, place):
    history = "messages" if protocol == "chat" else "input"
    field = {
        "item": {history: list[NextYear]},
        "part": {history: list[MessageOfNextYear]},
        "tool": {"tools": list[NextYear]},
        "parameter": {"next_year": NextYear},
    }[place]
    count, silent = _silent(protocol, typing.TypedDict("Request", field, total=False))
    assert count > 8
    assert silent == []
