"""Evidence, by where on the wire it stands."""

from tapdiff.analysis.findings.finding import ABSENT, Evidence
from tapdiff.tap.model import Call, Setting, Step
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


def in_answer(call: Call, path: str, value: object = ABSENT, *, public: bool = True) -> Evidence:
    """A place in the answer. In a stream, that is the event which ended it."""
    if call.stream is None:
        return Evidence(call, "response", path, str(value), public=public)
    endings = ("usage",) if path.startswith("usage") and call.response.shape == "chat" else ("finish_reason", *TERMINAL)
    end = next((step for step in call.stream.steps if step.type in endings), None)
    if end and end.type in TERMINAL:
        path = f"response.{path}"
    return Evidence(call, "event", path, str(value), end.position if end else call.stream.events, public)


def in_event(call: Call, step: Step, path: str = "type", value: object = None) -> Evidence:
    return Evidence(call, "event", path, str(step.type if value is None else value), step.position, public=True)


def missing_event(call: Call, position: int, name: str) -> Evidence:
    """`position` is where it should have been."""
    return Evidence(call, "event", name, ABSENT, position)


def in_header(call: Call, name: str, value: str | None) -> Evidence:
    return Evidence(call, "header", name, value or ABSENT, public=True)


def how_it_finished(call: Call) -> Evidence:
    path = "choices[0].finish_reason" if call.response.shape == "chat" else "status"
    return in_answer(call, path, call.response.wire_finish or ABSENT)
