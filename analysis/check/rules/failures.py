"""Calls that reached the API and failed."""

from collections.abc import Iterator
from dataclasses import replace

from tapdiff.analysis.check.api_errors import (
    describe_error,
    error_code,
    error_evidence,
    error_is,
    error_names,
    error_of,
    has_error,
)
from tapdiff.analysis.check.coverage import SHORTEST_TIMEOUT_MS
from tapdiff.analysis.check.error_signatures import ErrorKind
from tapdiff.analysis.check.named_values import named_value, path_in_error
from tapdiff.analysis.check.rules.registry import FAILURE_RULES, OPENAI_PROTOCOLS
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.findings.evidence import at_url, how_it_finished, in_header, in_request, in_response, of_setting
from tapdiff.analysis.findings.finding import Evidence, Hit, Stage
from tapdiff.analysis.findings.formatting import joined, sentences
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.analysis.findings.outcomes import after_waiting
from tapdiff.tap.exchange import NO_RECORDED_ANSWER, header
from tapdiff.tap.model import Call
from tapdiff.tap.outcome import Outcome, outcome
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.registry import adapters, request_adapter
from tapdiff.tap.retries import RETRY_HEADERS, TIMEOUT_STATUSES

# A rule that only reports the status gives way to any rule that has found the reason for it.
_ANY_REFUSAL = (Stage.TRANSPORT, Stage.ROUTE, Stage.REQUEST)
_OVERLOADED = 529  # Anthropic's
_TIMEOUT_SHARE = 0.9  # the app's clock starts before the recorder's, so its timeout looks a little shorter
_FAILURE_EVENTS = ("error", "response.error", "response.failed")


def _reported(call: Call, problem: Message) -> Hit:
    return Hit(Message("{}: the server answered {}.", problem, describe_error(call)), error_evidence(call))


def _transport_evidence(call: Call) -> tuple[Evidence, ...]:
    return (at_url(call), *([in_response(call, "", call.failure)] if call.failure else []))


@FAILURE_RULES.rule(
    "error",
    "app",
    title="The server refused the API key",
    fix="Check that the key is right, is sent in the header that this host expects, and has permission for this "
    "route and model.",
    stage=Stage.TRANSPORT,
    root_cause=True,
    symptom_of=(Stage.TRANSPORT,),
)
def authentication_failed(subject: Subject) -> Iterator[Hit]:
    """The server does not accept the key, or the key may not make this call.

    A restricted key that works on Chat needs its own permission for Responses.
    """
    call = subject.call
    if not error_is(call, ErrorKind.KEY_REFUSED):
        return
    problem = Message("The key lacks permission" if call.status == 403 else "Authentication failed")
    fix = None
    if error_is(call, ErrorKind.REGION_NOT_SERVED):
        problem = Message("The caller's region is not served")
        fix = Message("Call from a region that this provider serves.")
    yield replace(_reported(call, problem), cause=problem, fix=fix)


@FAILURE_RULES.rule(
    "error",
    "server",
    title="A content filter blocked the prompt",
    fix="Have the app handle this refusal, and review the prompt and the filter's settings. Retrying does not help.",
    root_cause=True,
    explains=("authentication-failed",),
)
def prompt_blocked(subject: Subject) -> Iterator[Hit]:
    """A content filter, moderation or a guardrail refused the request.

    Nothing is wrong with the key or with the form of the request, although some gateways answer 403.
    """
    call = subject.call
    if error_is(call, ErrorKind.PROMPT_BLOCKED) and not error_is(call, ErrorKind.UNKNOWN_PARAMETER):
        yield _reported(call, Message("A content filter blocked the prompt"))


@FAILURE_RULES.rule(
    "error",
    "app",
    title="The quota or budget is used up",
    fix="Add credit, or raise the budget of the key or project. Retrying does not help.",
    root_cause=True,
    explains=("rate-limited", "authentication-failed"),
)
def quota_exhausted(subject: Subject) -> Iterator[Hit]:
    """The account or key is out of credit or over its budget.

    OpenAI gives this the same 429 as a rate limit, so the SDKs retry it in vain.
    """
    call = subject.call
    if error_is(call, ErrorKind.QUOTA_USED_UP) and not _is_short_quota(call):
        yield _reported(call, Message("The quota or budget is used up"))


def _retry_delay(call: Call) -> str | None:
    """Return the wait that Google gives in an error's details, such as "48s"."""
    details = wire.sequence(wire.fields_of(error_of(call).extra).get("details"))
    return next(filter(None, (wire.text(wire.mapping(detail).get("retryDelay")) for detail in details)), None)


def _is_short_quota(call: Call) -> bool:
    """Return whether the quota is one of Google's for a minute, which it words like one that is used up for good."""
    details = error_of(call).extra or ""
    return "PerMinute" in details and "PerDay" not in details


@FAILURE_RULES.rule(
    "error",
    "server",
    title="The call hit a rate limit",
    fix="Wait as long as the response says and try again, send fewer requests or tokens a minute, or raise the limit.",
    fixes=dict.fromkeys(
        OPENAI_PROTOCOLS,
        "Wait as retry-after says and try again, send fewer requests or tokens a minute, or have the limit raised.",
    ),
    stage=Stage.TRANSPORT,
    root_cause=True,
    symptom_of=(Stage.TRANSPORT,),
)
def rate_limited(subject: Subject) -> Iterator[Hit]:
    """The call was refused with 429, or a gateway passed on its upstream's rate limit as a 5xx.

    Like every failure, it is only a warning if a retry succeeded.
    """
    call = subject.call
    if not error_is(call, ErrorKind.RATE_LIMIT):
        return
    waits = [in_header(call, name, wait) for name in RETRY_HEADERS if (wait := header(call.response_headers, name))]
    if delay := _retry_delay(call):
        waits.append(in_response(call, "error.details[].retryDelay", Name(delay)))
    wrong_status = "" if call.status == 429 else " The status for a rate limit should be 429."
    message = Message("The call hit a rate limit: the server answered {}." + wrong_status, describe_error(call))
    yield Hit(message, (*error_evidence(call), *waits))


@FAILURE_RULES.rule(
    "error",
    "server",
    title="The server failed with a 5xx status",
    fix="Retry, and give the request id to whoever runs the server.",
    symptom_of=_ANY_REFUSAL,
)
def server_error(subject: Subject) -> Iterator[Hit]:
    """The server failed with a 5xx status.

    Some servers and gateways also answer 500 to a request that they do not support, which the SDKs retry in vain. The
    finding then names the field that the error mentions.
    """
    call = subject.call
    if (call.status or 0) < 500:
        return
    message, evidence = Message("The server failed with {}.", describe_error(call)), error_evidence(call)
    if error_is(call, ErrorKind.BAD_REQUEST):
        named = named_value(call)
        setting = named.location.setting if named else None
        refused = WirePath(setting.path) if setting else Message("the request")
        message = Message("{} Its error is really a refusal of {}, so the status should be 400.", message, refused)
        if setting:
            evidence = (of_setting(call, setting), *evidence)
    fix = None
    if call.status == _OVERLOADED:
        message = Message("{} The server is overloaded, which is no fault of this request.", message)
        fix = Message("Retry with a growing delay, or fall back to another model or provider.")
    yield Hit(message, evidence, cause=str(call.status), fix=fix)


@FAILURE_RULES.rule(
    "error",
    "server",
    title="The call timed out",
    fix="Raise the timeout of the app and of each proxy, or ask for a stream.",
    fixes={
        "responses": "Raise the timeout of the app and of each proxy, or ask for a stream or a background response."
    },
    stage=Stage.TRANSPORT,
    root_cause=True,
    symptom_of=(Stage.TRANSPORT,),
)
def timed_out(subject: Subject) -> Iterator[Hit]:
    """The server, a proxy or the app gave up waiting for the response.

    If the app disconnects within five seconds, the call was more likely cancelled, and it is only a note.
    """
    call = subject.call
    waited = after_waiting(call)
    if call.status in TIMEOUT_STATUSES:
        yield Hit(
            Message("The call ended in a timeout{}, with {}.", waited, describe_error(call)), error_evidence(call)
        )
    elif outcome(call) is Outcome.NO_RESPONSE and call.ending == "timeout":
        yield Hit(Message("The call ended in a timeout{}, with no answer.", waited), _transport_evidence(call))
    elif outcome(call) is Outcome.STALLED and call.response.shape in ("empty", "text") and not call.gaps:
        hung_up = Message("The app disconnected{}, before the answer came", waited)
        if (call.total_ms or 0) >= _least_timeout_ms(call):
            yield Hit(Message("{}: its timeout ran out.", hung_up), (at_url(call),))
        else:
            yield Hit(Message("{}.", hung_up), (at_url(call),), severity="note", party="app")


def _least_timeout_ms(call: Call) -> float:
    """Return how long the app must have waited for a hang-up to be its timeout. The SDKs send theirs in a header."""
    seconds = header(call.request_headers, "x-stainless-read-timeout") or ""
    if not seconds.replace(".", "", 1).isdecimal():
        return SHORTEST_TIMEOUT_MS
    return min(float(seconds) * 1000 * _TIMEOUT_SHARE, SHORTEST_TIMEOUT_MS)


@FAILURE_RULES.rule(
    "error",
    "network",
    title="The connection failed",
    fix="Check the host and port, that the server is up, and that its certificate is trusted.",
    stage=Stage.TRANSPORT,
)
def connection_failed(subject: Subject) -> Iterator[Hit]:
    """The server could not be reached, or it closed the connection before its answer was whole.

    Where an imported file has no response for a call and does not say why, it is a warning.
    """
    call = subject.call
    if call.status is None and call.ending == "unknown" and call.response.shape == "empty" and not call.gaps:
        message = Message("The call has no response, and the imported file does not say why.")
        yield Hit(message, _transport_evidence(call), severity="warning")
    if call.ending == "no-connection":
        yield Hit(Message("No connection could be made to the server."), _transport_evidence(call), cause="connect")
    elif call.ending == "upstream-closed" and call.response.shape in ("empty", "text") and not has_error(call):
        when = "in the middle of the body" if call.status else "without an answer"
        message = Message("The server closed the connection " + when + ".")
        yield Hit(message, _transport_evidence(call), cause="closed", party="server")


@FAILURE_RULES.rule(
    "error",
    "server",
    title="The call failed although its status is 200",
    fix="Have the app handle an error in the body or the stream. A gateway should pass on the upstream's HTTP status.",
    fixes={
        "responses": "Have the app check status and handle error and response.failed events. A gateway should pass "
        "on the upstream's HTTP status."
    },
    symptom_of=_ANY_REFUSAL,
    explains=("ending-contradicts-status", "stream-start-missing", "event-field-missing", "event-name-wrong"),
)
def failure_inside_200(subject: Subject) -> Iterator[Hit]:
    """The HTTP status is 200, but the body or an event says that the call failed.

    Clients do not retry such a call, and an app that reads only the text sees an empty or partial answer.
    """
    call = subject.call
    if outcome(call) is not Outcome.API_ERROR:
        return
    types = dict.fromkeys(step.type for step in call.stream.steps) if call.stream else {}
    if events := [name for name in types if name in _FAILURE_EVENTS]:
        where = Message("stream reports a failure with its {} event", joined(" and ", map(Name, events)))
    else:
        where = Message("response failed with an error" if call.answered else "body is an error")
    code = error_code(call)
    lead = Message("The HTTP status is {}, but the" if call.status else "The", call.status)
    yield Hit(
        sentences(
            Message("{} {}: {}." if code else "{} {}.", lead, where, Name(code)),
            Message("The request id is {}.", Name(call.request_id)) if call.request_id else "",
        ),
        (*([how_it_finished(call)] if call.response.wire_finish else []), *error_evidence(call)),
        cause=code or "",
    )


@FAILURE_RULES.rule(
    "error",
    "app",
    title="The input exceeds the context window",
    fix="Shorten the history.",
    fixes={"responses": "Shorten the history, compact it or set truncation to auto."},
    root_cause=True,
)
def context_window_exceeded(subject: Subject) -> Iterator[Hit]:
    """The input is longer than the model's context window.

    A chain of `previous_response_id` keeps growing on the server, even though each request is small.
    """
    call = subject.call
    if call.status == 429 or not error_is(call, ErrorKind.CONTEXT_TOO_LONG):
        return
    hit = _reported(call, Message("The input does not fit the context window of {}", Name(call.model)))
    if subject.turn and subject.turn.chained:
        stored = Message("The history that the server has stored counts too, so the input is longer than the request.")
        hit = replace(hit, message=sentences(hit.message, stored))
    yield hit


@FAILURE_RULES.rule(
    "error",
    "app",
    title="Chat refused tools together with reasoning",
    fix="Move this call to /v1/responses, or set reasoning_effort to none.",
    protocols=("chat",),
    root_cause=True,
    explains=("model-not-found",),
)
def tools_with_reasoning_refused(subject: Subject) -> Iterator[Hit]:
    """Chat refuses function tools together with reasoning.

    From GPT-5.4 on, Chat takes tools only with `reasoning_effort: none`. Models that reason by default refuse them
    even when the request sets no effort.
    """
    call, effort = subject.call, subject.settings.get("reasoning_effort")
    if subject.request.tools and call.status == 400 and error_names(call, "reasoning_effort"):
        if error_is(call, ErrorKind.UNSUPPORTED_SETTING) and not error_is(call, ErrorKind.ABOUT_TOOLS):
            return
        yield Hit(
            Message(
                "On Chat, {} refuses tools unless reasoning_effort is none. The server answered {}.",
                Name(call.model),
                describe_error(call),
            ),
            (of_setting(call, effort) if effort else in_request(call, "reasoning_effort"), *error_evidence(call)),
        )


@FAILURE_RULES.rule(
    "error",
    "recording",
    title="No answer was recorded for this request",
    fix="If the request is meant, record it: `tapdiff test SNAPSHOT --update --upstream BASE_URL -- COMMAND`.",
    stage=Stage.TRANSPORT,
    root_cause=True,
)
def no_recorded_answer(subject: Subject) -> Iterator[Hit]:
    """`tapdiff serve` or `tapdiff test` refused a request, since no recorded answer fits it.

    The test is new, or the request changed too much. The evidence names the nearest recorded call.
    """
    if error_code(subject.call) == NO_RECORDED_ANSWER:
        yield Hit(Message("The request is new or has changed, so tapdiff refused it."), error_evidence(subject.call))


@FAILURE_RULES.rule(
    "error",
    "app",
    title="The server rejected the request",
    fix="Change or remove what the server refuses. If the request is valid, check whether a gateway changed it.",
    symptom_of=_ANY_REFUSAL,
)
def request_rejected(subject: Subject) -> Iterator[Hit]:
    """The server refused the request with a 4xx, for a reason that no other rule explains.

    The finding names the field, tool or item at fault if the error gives its path, or mentions one that the request
    has.
    """
    call = subject.call
    if not 400 <= (call.status or 0) < 500:
        return
    named, evidence = named_value(call), error_evidence(call)
    path = path_in_error(call) or (named and named.path) or _tools_path(subject)
    cause = _neutral_field(path)
    if named and (setting := named.location.setting):
        evidence, cause = (of_setting(call, setting), *evidence), setting.name or cause
    kind = named and named.kind
    what = Message("the request")
    if path:
        what = Message("{} ({}) in the request" if kind else "{} in the request", WirePath(path), Name(kind))
    message = Message("The server refused {} with {}.", what, describe_error(call))
    yield Hit(message, evidence, cause=cause or error_code(call) or str(call.status))


def _tools_path(subject: Subject) -> str | None:
    is_named = subject.request.tools and error_names(subject.call, "tool use", "tools", "tool calling")
    return request_adapter(subject.call).paths.tools if is_named else None


def _neutral_field(param: str | None) -> str:
    """Return the start of a path, with one name for every protocol's history, so that one fault is one finding."""
    field = (param or "").partition("[")[0]
    return "input" if any(field == one.paths.history for one in adapters()) else field
