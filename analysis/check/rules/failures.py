"""Calls that reached the API and failed."""

import re
from collections.abc import Iterator

from tapdiff.analysis.check.api_errors import (
    REJECTION,
    code_of,
    error_of,
    error_text,
    failed,
    identifier,
    names,
    outcome,
    refusal_evidence,
    says,
)
from tapdiff.analysis.check.rules.registry import FAILURE_RULES
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.findings.evidence import at_url, how_it_finished, in_header, in_request, of_setting
from tapdiff.analysis.findings.finding import Evidence, Hit
from tapdiff.tap.exchange import header
from tapdiff.tap.model import Call, Setting

_TIMEOUTS = (408, 504, 522, 524)
_PATIENCE_MS = 5000
_LOCATION = re.compile(r"""["']loc["']: ?[\[(]((?:"[^"]*"|'[^']*'|[\d, ])+)""")
_EVERYDAY_WORDS = ("message", "function", "user", "assistant", "system", "tool")


def _refused(call: Call) -> bool:
    return (call.status or 0) >= 400


def _transport_evidence(call: Call) -> tuple[Evidence, ...]:
    return (at_url(call), *([Evidence(call, "response", value=call.failure)] if call.failure else []))


@FAILURE_RULES.rule(
    "error",
    "app",
    fix="Check the key, the header that this host expects it in, and its permission for this route and model.",
    explains=("request-rejected", "failure-inside-200"),
)
def authentication_failed(subject: Subject) -> Iterator[Hit]:
    """The server does not accept the key, or the key may not make this call.

    A restricted key that works on Chat needs its own permission for Responses.
    """
    call = subject.call
    if call.status in (401, 403, 407) or (
        call.status in (400, None) and says(call, "(incorrect|invalid).api.key|key not valid")
    ):
        what = "The key lacks permission" if call.status == 403 else "Authentication failed"
        fix = None
        if says(call, "unsupported.(country|region)|(country|region|location).{0,30}not supported"):
            what, fix = "The caller's region is not served", "Call from a region that this provider serves."
        yield Hit(f"{what}: the server answered {outcome(call)}.", refusal_evidence(call), cause=what, fix=fix)


@FAILURE_RULES.rule(
    "error",
    "server",
    fix="Have the app handle this refusal, and review the prompt and the filter's settings. Retrying does not help.",
    explains=("request-rejected", "authentication-failed"),
)
def prompt_blocked(subject: Subject) -> Iterator[Hit]:
    """A content filter, moderation or a guardrail refused the request.

    The key and the request's form are sound, although some gateways answer 403.
    """
    call = subject.call
    blocked = (
        r"content.(filter|policy)|flagged|data_inspection_failed|violated guardrail|guardrail.{0,20}(block|interven)"
    )
    if call.status in (400, 403, 451) and says(call, blocked) and not says(call, "(unknown|unsupported).parameter"):
        yield Hit(f"A content filter blocked the prompt: the server answered {outcome(call)}.", refusal_evidence(call))


@FAILURE_RULES.rule(
    "error",
    "app",
    fix="Add credit, or raise the budget of the key or project. Retrying does not help.",
    explains=(*REJECTION, "rate-limited", "authentication-failed"),
)
def quota_exhausted(subject: Subject) -> Iterator[Hit]:
    """The account or key is out of credit or over its budget.

    OpenAI gives this the same 429 as a rate limit, so the SDKs retry it in vain.
    """
    call = subject.call
    spent = r"insufficient.(user.)?(quota|balance|credit)|budget.{0,20}exceeded|billing_|current quota|credit balance"
    if call.status == 402 or (_refused(call) and says(call, spent)):
        yield Hit(f"The quota or budget is used up: the server answered {outcome(call)}.", refusal_evidence(call))


@FAILURE_RULES.rule(
    "error",
    "server",
    fix="Wait as retry-after says and try again, send fewer requests or tokens a minute, or have the limit raised.",
    explains=("request-rejected", "server-error"),
)
def rate_limited(subject: Subject) -> Iterator[Hit]:
    """The call was refused with 429, or a gateway passed an upstream's rate limit on as a 5xx.

    Like every failure, it is a warning where a retry succeeded.
    """
    call = subject.call
    disguised = (call.status or 0) >= 500 and says(call, "rate.?limit|too many requests")
    if call.status == 429 or disguised:
        wait = header(call.response_headers, "retry-after")
        evidence = (*refusal_evidence(call), *([in_header(call, "retry-after", wait)] if wait else []))
        yield Hit(f"The call hit a rate limit: the server answered {outcome(call)}{', not 429' * disguised}.", evidence)


@FAILURE_RULES.rule("error", "server", fix="Retry, and give the request id to whoever runs the server.")
def server_error(subject: Subject) -> Iterator[Hit]:
    """The server failed with a 5xx status.

    Some servers and gateways also answer 500 to a request that they do not support, which the SDKs retry in vain. The
    finding then names the field that the error mentions.
    """
    call = subject.call
    if (call.status or 0) >= 500:
        refusal = says(call, "bad.?request|unsupported|not supported|validation error")
        setting = _named_setting(subject, None) if refusal else None
        wrong = f" Its error is a refusal of {setting.path if setting else 'the request'}, for which 400 is the status."
        yield Hit(
            f"The server failed with {outcome(call)}.{wrong * refusal}",
            (*([of_setting(call, setting)] if setting else []), *refusal_evidence(call)),
            cause=str(call.status),
        )


@FAILURE_RULES.rule(
    "error",
    "server",
    fix="Raise the timeout of the app and of each proxy, or ask for a stream or a background response.",
    explains=("request-rejected", "server-error"),
)
def timed_out(subject: Subject) -> Iterator[Hit]:
    """No answer came in time, for the server, a proxy or the app.

    An app that hangs up within five seconds was more likely cancelled, which is a note.
    """
    call = subject.call
    waited = f" after {call.total_ms / 1000:.1f} s" if call.total_ms else ""
    if call.status in _TIMEOUTS:
        yield Hit(f"The call ended in a timeout{waited}, with {outcome(call)}.", refusal_evidence(call))
    elif call.answered or failed(call):
        return
    elif call.ending == "timeout":
        yield Hit(f"The call ended in a timeout{waited}, with no answer.", _transport_evidence(call))
    elif call.ending == "client-closed" and call.response.shape in ("empty", "text") and not call.gaps:
        limit = header(call.request_headers, "x-stainless-read-timeout") or ""
        patience = min(float(limit) * 900, _PATIENCE_MS) if limit.replace(".", "", 1).isdecimal() else _PATIENCE_MS
        gave_up = (call.total_ms or 0) >= patience
        yield Hit(
            f"The app hung up{waited}, before the answer came" + (": its timeout ran out." if gave_up else "."),
            (at_url(call),),
            severity=None if gave_up else "note",
            party=None if gave_up else "app",
        )


@FAILURE_RULES.rule(
    "error", "network", fix="Check the host and port, that the server is up, and that its certificate is trusted."
)
def connection_failed(subject: Subject) -> Iterator[Hit]:
    """The server could not be reached, or it closed the connection before its answer was whole.

    Where an imported file has no response for a call and does not say why, it is a warning.
    """
    call = subject.call
    if call.status is None and call.ending == "unknown" and call.response.shape == "empty" and not call.gaps:
        yield Hit("The call has no response, and the file does not say why.", _transport_evidence(call), "", "warning")
    if call.ending == "no-connection":
        yield Hit("No connection could be made to the server.", _transport_evidence(call), cause="connect")
    elif call.ending == "upstream-closed" and call.response.shape in ("empty", "text") and not failed(call):
        when = "in the middle of the body" if call.status else "without an answer"
        yield Hit(
            f"The server closed the connection {when}.", _transport_evidence(call), cause="closed", party="server"
        )


@FAILURE_RULES.rule(
    "error",
    "server",
    fix="Have the app check status and handle error and response.failed events. A gateway should pass on the "
    "upstream's HTTP status.",
    explains=("ending-contradicts-status", "stream-start-missing", "event-field-missing", "event-name-wrong"),
)
def failure_inside_200(subject: Subject) -> Iterator[Hit]:
    """The status is 200, but the body or an event says that the call failed.

    Nothing retries it, and an app that reads only the text sees an empty or half answer.
    """
    call = subject.call
    if _refused(call) or not (call.response.error or call.response.finish == "failed"):
        return
    events = [step.type for step in call.stream.steps if "error" in step.type or step.status] if call.stream else []
    told = [name for name in dict.fromkeys(events) if name in ("error", "response.error", "response.failed")]
    if told:
        where = f"the stream reports a failure with its {' and '.join(told)} event"
    else:
        where = "the response failed with an error" if call.answered else "the body is an error"
    code = code_of(call)
    lead = f"The HTTP status is {call.status}, but {where}" if call.status else where[0].upper() + where[1:]
    yield Hit(
        f"{lead}{f': {code}' if code else ''}." + (f" The request id is {call.request_id}." if call.request_id else ""),
        (*([how_it_finished(call)] if call.response.wire_finish else []), *refusal_evidence(call)),
        cause=code or "",
    )


@FAILURE_RULES.rule(
    "error",
    "app",
    fix="Shorten the history, or on Responses compact it or set truncation to auto.",
    explains=("request-rejected", "server-error", "route-missing"),
)
def context_window_exceeded(subject: Subject) -> Iterator[Hit]:
    """The input is longer than the model's context window.

    A chain of `previous_response_id` keeps growing on the server, even though each request is small.
    """
    call = subject.call
    if _refused(call) and call.status != 429 and says(call, r"context.(length|window|size)|prompt (is )?too long"):
        chained = (
            " With the stored history, it is longer than the request shows."
            if subject.turn and subject.turn.chained
            else ""
        )
        message = f"The input does not fit the context window of {call.model}: the server answered {outcome(call)}."
        yield Hit(message + chained, refusal_evidence(call))


@FAILURE_RULES.rule(
    "error",
    "app",
    fix="Move this call to /v1/responses, or set reasoning_effort to none.",
    explains=(*REJECTION, "model-not-found"),
)
def tools_with_reasoning_refused(subject: Subject) -> Iterator[Hit]:
    """Chat refuses function tools together with reasoning.

    From GPT-5.4 on, Chat takes tools only with `reasoning_effort: none`. Models that reason by default refuse them
    even when the request sets no effort.
    """
    call, effort = subject.call, subject.settings.get("reasoning_effort")
    if call.protocol == "chat" and subject.request.tools and call.status == 400 and names(call, "reasoning_effort"):
        if code_of(call) in ("unsupported_value", "unsupported_parameter") and not says(call, "tool"):
            return
        yield Hit(
            f"On Chat, {call.model} refuses tools unless reasoning_effort is none: it answered {outcome(call)}.",
            (of_setting(call, effort) if effort else in_request(call, "reasoning_effort"), *refusal_evidence(call)),
        )


@FAILURE_RULES.rule("error", "app", fix="Change or remove what the server's error names.")
def request_rejected(subject: Subject) -> Iterator[Hit]:
    """The server refused the request with a 4xx, for a reason that no other rule explains.

    The finding names the field, tool or item at fault, where the error gives it or mentions one that the request has.
    """
    call = subject.call
    if not 400 <= (call.status or 0) < 500:
        return
    param = identifier(error_of(call).param) or _location(call)
    setting = _named_setting(subject, param)
    path, what = _named_member(subject, param) if not setting else ("", "")
    if not (setting or param or path) and subject.request.tools and names(call, "tool use", "tools", "tool calling"):
        path = "tools"
    field = (param or (setting.path if setting else path)) + (f" ({what})" if what else "")
    kind = (setting and setting.name) or (param or "").partition("[")[0].replace("messages", "input")
    yield Hit(
        f"The server refused {f'{field} in ' if field else ''}the request with {outcome(call)}.",
        (*([of_setting(call, setting)] if setting else []), *refusal_evidence(call)),
        cause=kind or code_of(call) or str(call.status),
    )


def _location(call: Call) -> str | None:
    """The path in the first `loc` of a Pydantic error, less the names of the types that it tried."""
    found = _LOCATION.search(error_text(call))
    steps = [step.strip(" \"'") for step in found[1].split(",")] if found else []
    path = "".join(
        [f"[{s}]" if s.isdecimal() else f".{s}" for s in steps if re.fullmatch(r"[a-z_\d]+", s) and s != "str"]
    )
    return identifier(path.removeprefix(".body").lstrip("."))


def _named_setting(subject: Subject, param: str | None) -> Setting | None:
    suspects = (setting for setting in subject.request.settings if setting.name not in ("model", "stream"))
    return next((s for s in suspects if (s.path == param if param else _is_mentioned(subject.call, s.path))), None)


def _named_member(subject: Subject, param: str | None) -> tuple[str, str]:
    """The path and kind of the tool or item that the error points into, or whose type, role or id it gives."""
    request = subject.request
    members = [(tool.path, tool.kind, [tool.name, tool.kind]) for tool in request.tools]
    members += [(i.path, i.wire_type or i.role or "", [i.id, i.wire_type, i.role]) for i in request.items]
    for path, kind, words in members:
        if param and path.endswith("]") and param.startswith(path):
            return path, identifier(kind) or ""
        if not param and names(subject.call, *(word for word in words if word not in _EVERYDAY_WORDS)):
            return path, identifier(kind) or ""
    newer = next((item for item in request.items if item.role == "developer"), None)
    return (newer.path, "role developer") if newer and not param and names(subject.call, "role") else ("", "")


def _is_mentioned(call: Call, path: str) -> bool:
    """A field whose name is a plain word counts only in quotes."""
    plain = path in ("n", "user", "stop", "store", "prompt", "image", "audio", "conversation")
    return names(call, *([f"{mark}{path}{mark}" for mark in "'\"`"] if plain else [path]))
