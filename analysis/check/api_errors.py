"""What a failed call's status and error say."""

import re

from tapdiff.analysis.findings.evidence import at_url, in_header
from tapdiff.analysis.findings.finding import Evidence, Severity
from tapdiff.tap.model import ApiError, Call

# What a rule that has found the reason for a refusal explains.
REJECTION = ("request-rejected", "server-error", "failure-inside-200", "route-missing")

_NO_ERROR = ApiError("")
_IDENTIFIER = re.compile(r"[A-Za-z_][\w.\[\]-]{0,79}")
_READ_LENGTH = 2000


def error_of(call: Call) -> ApiError:
    return call.response.error or _NO_ERROR


def failed(call: Call) -> bool:
    return (call.status or 0) >= 400 or call.response.error is not None


def identifier(text: str | None) -> str | None:
    """Some servers put a sentence, or the status again, where a code belongs."""
    return text if text and _IDENTIFIER.fullmatch(text) else None


def code_of(call: Call) -> str | None:
    error = error_of(call)
    return identifier(error.code) or identifier(error.type)


def error_text(call: Call) -> str:
    error = error_of(call)
    words = error.message[:_READ_LENGTH] or call.response.excerpt
    return f"{error.code or ''} {error.type or ''} {error.param or ''} {words}"


def says(call: Call, pattern: str) -> bool:
    """The last resort, where status and structure cannot tell."""
    return failed(call) and re.search(pattern, error_text(call), re.IGNORECASE) is not None


def names(call: Call, *words: str | None) -> bool:
    """Whether the error holds one of these fields or ids as a whole word."""
    text = error_text(call) if failed(call) else ""
    return any(word in text and re.search(rf"(?<![\w\\-]){re.escape(word)}(?![\w-])", text) for word in words if word)


def refused_over(call: Call, *words: str | None) -> bool:
    """Whether a fault in these fields is why the request failed: the error names one, or names nothing else."""
    if not failed(call):
        return False
    error = error_of(call)
    unspecific = not error.param and identifier(error.code) in (None, "invalid_request_error", "invalid_request")
    return names(call, *words) or (call.status in (400, 422) and unspecific)


def outcome(call: Call) -> str:
    """Such as "429 rate_limit_exceeded (request id req_1)"."""
    request_id = f"(request id {call.request_id})" if call.request_id else None
    return " ".join(
        str(part)
        for part in (call.status or ("an answer" if call.answered else "an error"), code_of(call), request_id)
        if part
    )


def refusal_evidence(call: Call) -> tuple[Evidence, ...]:
    answer, error = call.response, call.response.error
    found = [at_url(call)]
    if error and (call.stream or error.position is not None):
        last = call.stream.events - 1 if call.stream else None
        found.append(
            Evidence(call, "event", error.path, error.message, last if error.position is None else error.position)
        )
    elif error or answer.excerpt:
        found.append(
            Evidence(call, "response", error.path if error else "", error.message if error else answer.excerpt)
        )
    return (*found, in_header(call, "request id", call.request_id)) if call.request_id else tuple(found)


def consequence(call: Call, refused: bool, otherwise: str = "") -> str:
    """The sentence that ends a message about a request."""
    return f" The server refused it with {outcome(call)}." if refused else f" {otherwise}".rstrip()


def grave_if(refused: bool, otherwise: Severity = "warning") -> Severity:
    return "error" if refused else otherwise


def shown_if(call: Call, refused: bool) -> tuple[Evidence, ...]:
    return refusal_evidence(call) if refused else ()
