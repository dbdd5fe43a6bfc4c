"""Holds what the writers emit against the OpenAI SDK's own types."""

import collections.abc
import types
import typing
from functools import cache

import typing_extensions
from openai.types.chat import ChatCompletion, ChatCompletionChunk, completion_create_params
from openai.types.responses import Response, ResponseStreamEvent, response_create_params
from pydantic import TypeAdapter, ValidationError

_REQUESTS = {
    "chat": completion_create_params.CompletionCreateParams,
    "responses": response_create_params.ResponseCreateParams,
}
_ANSWERS = {"chat": ChatCompletion, "responses": Response}
_EVENTS = {"chat": ChatCompletionChunk, "responses": ResponseStreamEvent}
_WRAPPERS = (typing.Required, typing.NotRequired, typing.Annotated)
_adapter = cache(TypeAdapter)


def request_faults(body, protocol):
    return _faults(body, _REQUESTS[protocol], "body")


def answer_faults(body, protocol):
    return _model_faults(body, _ANSWERS[protocol])


def stream_faults(events, protocol):
    typed = [event for event in events if isinstance(event, dict) and event.keys() != {"error"}]
    return [fault for event in typed for fault in _model_faults(event, _EVENTS[protocol])]


def _model_faults(value, model):
    try:
        _adapter(model).validate_python(value)
    except ValidationError as error:
        return [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()]
    return []


@cache
def fields_of(typed_dict):
    return typing_extensions.get_type_hints(typed_dict, include_extras=True)


def _faults(value, hint, path):
    """Pydantic would check an `Iterable` lazily and ignore unknown keys, so requests are walked here."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in _WRAPPERS:
        return _faults(value, arguments[0], path)
    if origin in (typing.Union, types.UnionType):
        tries = [_faults(value, option, path) for option in arguments]
        return min(tries, key=lambda faults: (bool(faults), any(f.startswith(f"{path}:") for f in faults), len(faults)))
    if typing_extensions.is_typeddict(hint):
        return _object_faults(value, fields_of(hint), path) if isinstance(value, dict) else [f"{path}: no object"]
    if origin is typing.Literal:
        fits = value in arguments
    elif origin is dict:
        fits = isinstance(value, dict)
    elif origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        if isinstance(value, list):
            return [fault for n, one in enumerate(value) for fault in _faults(one, arguments[0], f"{path}[{n}]")]
        fits = False
    else:
        fits = isinstance(value, (int, float) if hint is float else hint)
    return [] if fits else [f"{path}: {value!r:.60} is no {hint!s:.80}"]


def _object_faults(value, hints, path):
    faults = [f"{path}.{key}: unknown" for key in value if key not in hints]
    for key, hint in hints.items():
        if key in value:
            faults += _faults(value[key], hint, f"{path}.{key}")
        elif typing.get_origin(hint) is typing.Required:
            faults.append(f"{path}.{key}: missing")
    return faults
