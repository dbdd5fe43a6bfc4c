"""The constructors of `Evidence`, by where on the wire the value is.

A shared report treats a value like one in a `Message`: it shows a number, a `Name` or a `Message`, and leaves out a
plain `str`. A path is taken as a `WirePath`, unless it is a `Name` or a `Message`.
"""

from dataclasses import replace

from tapdiff.analysis.diff import Change
from tapdiff.analysis.findings.finding import ABSENT, Evidence, Place
from tapdiff.analysis.findings.formatting import choice_json, joined, quoted, setting_value
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.analysis.findings.outcomes import request_line
from tapdiff.tap.model import Call, Setting, Step
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import Adapter, Feature
from tapdiff.tap.protocols.registry import adapter, response_adapter


def _evidence(call: Call, place: Place, path: str, value: object, event: int | None = None) -> Evidence:
    text = value if isinstance(value, str) else Message("{}", value)
    return Evidence(call, place, path, text, event)


def name_or_absent(identifier: str | None) -> str:
    return Name(identifier) if identifier else ABSENT


def changed_value(change: Change, value: object) -> str:
    """Return one side of a change as JSON, which a shared report shows unless it may be content."""
    is_shared = change.is_public and change.keys[-1:] != ("required",)  # which lists a schema's own keys
    return choice_json(value) if is_shared else wire.to_json(value)


def at_url(call: Call) -> Evidence:
    request = request_line(call) if call.url else Message("(not recorded)")
    status = call.status or Message("no answer" if call.response.shape == "empty" else "unknown status")
    return Evidence(call, "url", value=Message("{} → {}", request, status))


def in_request(call: Call, path: str, value: object = ABSENT) -> Evidence:
    """Return a path in the request. A system message that is absent has no position: another message is there."""
    paths = adapter(call.protocol).paths if call.protocol and value == ABSENT else None
    if paths and path == paths.system == f"{paths.history}[0]":
        return _evidence(call, "request", paths.history, Message("(no system message)"))
    return _evidence(call, "request", path, value)


def of_setting(call: Call, setting: Setting) -> Evidence:
    return in_request(call, setting.path, setting_value(setting))


def model_path(call: Call) -> str:
    """Return where a request names its model, which for some protocols is in the URL."""
    setting = call.request and call.request.setting("model")
    return setting.path if setting else "model"


def of_model(call: Call, model: str) -> Evidence:
    return in_request(call, model_path(call), Name(model))


def in_response(call: Call, path: str, value: object = ABSENT) -> Evidence:
    """Return a path in the response as a whole, whether or not it was streamed."""
    return _evidence(call, "response", path, value)


def in_answer(call: Call, path: str, value: object = ABSENT) -> Evidence:
    """Return a path in the response. In a stream, that is a path in the event that ended it."""
    if call.stream is None:
        return in_response(call, path, value)
    if call.response.protocol is not None:
        api = response_adapter(call)
        if step := _step_with(path, call.stream.steps, api):
            return at_event(call, step.position, api.paths.terminal_prefix + path, value)
    if value != ABSENT:  # an earlier event gave it
        return in_response(call, path, value)
    return at_event(call, call.stream.events, path, value)


def _step_with(path: str, steps: tuple[Step, ...], api: Adapter) -> Step | None:
    """Return the event that gives a field of the answer. The usage and the finish reason may precede the last."""
    is_usage = path.startswith(api.paths.usage)
    kind = "usage" if is_usage and api.has(Feature.USAGE_ON_REQUEST) else "end"
    step = next((step for step in steps if step.kind == kind), None)
    if kind == "end" and (is_usage or path == api.paths.finish) and not (step and step.status):
        return next((earlier for earlier in reversed(steps) if earlier.kind == "usage" and earlier.status), step)
    return step


def in_event(call: Call, step: Step, path: str = "type", value: object = None) -> Evidence:
    return at_event(call, step.position, path, Name(step.type) if value is None else value)


def at_event(call: Call, position: int | None, path: str, value: object = ABSENT) -> Evidence:
    """Return a path in the event at `position`, or in the stream as a whole for None."""
    return _evidence(call, "event", path, value, position)


def missing_event(call: Call, position: int, name: str) -> Evidence:
    """Return an event that is absent. `position` is where it should have been."""
    return Evidence(call, "event", Name(name), ABSENT, position, is_event=True)


def in_header(call: Call, name: str, value: str | None) -> Evidence:
    """Return a header whose value is an identifier, such as a content type, or is given as a `Message`."""
    return Evidence(call, "header", _as_name(name), header_value(value) if value else ABSENT)


def header_value(value: str) -> str:
    media_type, has_charset, charset = value.partition("; charset=")
    return Message("{}; charset={}", Name(media_type), Name(charset)) if has_charset else _as_name(value)


def _as_name(text: str) -> str:
    return text if isinstance(text, Message) else Name(text)


def how_it_finished(call: Call) -> Evidence:
    path = call.response.finish_path or response_adapter(call).paths.finish
    return in_answer(call, path, name_or_absent(call.response.wire_finish))


def of_usage(call: Call, count: str) -> Evidence:
    """Return one token count, by its name in `Usage`, such as "input"."""
    usage = call.response.usage
    if usage is None:
        return in_answer(call, response_adapter(call).paths.usage)
    names, value = adapter(usage.names), getattr(usage, count)
    evidence = in_answer(call, names.usage_path(count), ABSENT if value is None else value)
    added = names.added_counts(usage, count)
    return replace(evidence, path=joined(" + ", map(WirePath, [evidence.path, *added]))) if added else evidence


def of_failure(call: Call) -> Evidence:
    """Return what shows how a call failed: its error, how its answer finished, its body or the network's error."""
    if error := call.response.error:
        if call.stream is None and error.position is None:
            return in_response(call, error.path, error.message)
        last = call.stream.events - 1 if call.stream else None
        position = last if error.position is None else error.position
        return at_event(call, position, error.path, error.message)
    if call.answered:
        return how_it_finished(call)
    return in_response(call, "", call.response.excerpt or call.failure or ABSENT)


def of_answer_text(call: Call) -> Evidence:
    """Return the answer's text, or what came in place of an answer."""
    if call.response.error or not call.answered:
        return of_failure(call)
    part = next((part for item in call.response.items if item.kind == "message" for part in item.parts), None)
    if part is None:
        return in_response(call, "")
    return in_response(call, part.path, quoted(call.response.output_text))
