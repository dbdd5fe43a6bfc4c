"""The constructors of `Evidence`, by where on the wire the value is.

`public` says whether a shared report may show the value. Pass `public=False` for a prompt, an answer, or a sentence
that a server wrote.
"""

from tapdiff.analysis.findings.finding import ABSENT, Evidence
from tapdiff.analysis.findings.formatting import quoted
from tapdiff.tap.model import Call, Setting, Step
from tapdiff.tap.protocols.fieldmap import USAGE_PATHS
from tapdiff.tap.protocols.responses.events import TERMINAL
from tapdiff.tap.protocols.routes import address

# Settings that can hold a user's own words or identity.
_PRIVATE = ("metadata", "user", "safety_identifier", "prompt_cache_key", "prompt", "prediction", "stop")
_SHORT_VALUE = 80


def at_url(call: Call) -> Evidence:
    asked = f"{call.method} {address(call.url).path}" if call.url else "(not recorded)"
    outcome = call.status or ("no answer" if call.response.shape == "empty" else "unknown status")
    return Evidence(call, "url", value=f"{asked} → {outcome}", public=True)


def in_request(call: Call, path: str, value: object = ABSENT, *, public: bool = True) -> Evidence:
    return Evidence(call, "request", path, str(value), public=public)


def of_setting(call: Call, setting: Setting) -> Evidence:
    return in_request(call, setting.path, setting.json, public=is_harmless(setting))


def is_harmless(setting: Setting) -> bool:
    if setting.name is None:
        return setting.json[:1] not in '"[{'
    return setting.name not in _PRIVATE and len(setting.json) <= _SHORT_VALUE


def in_response(call: Call, path: str, value: object = ABSENT, *, public: bool = True) -> Evidence:
    """Return a path in the response as a whole, whether or not it was streamed."""
    return Evidence(call, "response", path, str(value), public=public)


def in_answer(call: Call, path: str, value: object = ABSENT, *, public: bool = True) -> Evidence:
    """Return a path in the response. In a stream, that is a path in the event that ended it."""
    if call.stream is None:
        return in_response(call, path, value, public=public)
    endings = ("usage",) if path.startswith("usage") and call.response.shape == "chat" else ("finish_reason", *TERMINAL)
    end = next((step for step in call.stream.steps if step.type in endings), None)
    if end and end.type in TERMINAL:
        path = f"response.{path}"
    return Evidence(call, "event", path, str(value), end.position if end else call.stream.events, public)


def in_event(call: Call, step: Step, path: str = "type", value: object = None) -> Evidence:
    return Evidence(call, "event", path, str(step.type if value is None else value), step.position, public=True)


def at_event(call: Call, position: int | None, path: str, value: object = ABSENT, *, public: bool = True) -> Evidence:
    """Return a path in the event at `position`, or in the stream as a whole for None."""
    return Evidence(call, "event", path, str(value), position, public)


def missing_event(call: Call, position: int, name: str) -> Evidence:
    """`position` is where it should have been."""
    return Evidence(call, "event", name, ABSENT, position)


def in_header(call: Call, name: str, value: str | None) -> Evidence:
    return Evidence(call, "header", name, value or ABSENT, public=True)


def how_it_finished(call: Call) -> Evidence:
    path = "choices[0].finish_reason" if call.response.shape == "chat" else "status"
    return in_answer(call, path, call.response.wire_finish or ABSENT)


def of_usage(call: Call, count: str) -> Evidence:
    """Return one token count, by its name in `Usage`, such as "input"."""
    usage = call.response.usage
    if usage is None:
        return in_answer(call, "usage")
    value = getattr(usage, count)
    return in_answer(call, f"usage.{USAGE_PATHS[usage.names][count]}", ABSENT if value is None else value)


def of_failure(call: Call) -> Evidence:
    """Return what shows how a call failed: its error, how its answer finished, its body or the network's error."""
    if error := call.response.error:
        if call.stream is None and error.position is None:
            return in_response(call, error.path, error.message, public=False)
        last = call.stream.events - 1 if call.stream else None
        position = last if error.position is None else error.position
        return at_event(call, position, error.path, error.message, public=False)
    if call.answered:
        return how_it_finished(call)
    return in_response(call, "", call.response.excerpt or call.failure or ABSENT, public=False)


def of_answer_text(call: Call) -> Evidence:
    """Return the answer's text, or what came in place of an answer."""
    if call.response.error or not call.answered:
        return of_failure(call)
    part = next((part for item in call.response.items if item.kind == "message" for part in item.parts), None)
    if part is None:
        return in_response(call, "")
    return in_response(call, part.path, quoted(call.response.output_text), public=False)
