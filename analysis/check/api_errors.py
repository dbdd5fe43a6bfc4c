"""Reading a failed call's error: what it means, what it names, and how a finding reports it."""

import re
from dataclasses import replace

from tapdiff.analysis.check.error_signatures import (
    BAD_REQUEST_STATUSES,
    NO_ROUTE_STATUSES,
    SIGNATURES,
    ErrorKind,
    Signature,
)
from tapdiff.analysis.findings.evidence import at_url, in_header, in_response, of_failure
from tapdiff.analysis.findings.finding import Evidence, Hit
from tapdiff.analysis.findings.formatting import sentences
from tapdiff.analysis.findings.message import Message, Name
from tapdiff.analysis.findings.outcomes import describe, request_line
from tapdiff.tap.exchange import header
from tapdiff.tap.model import ApiError, Call
from tapdiff.tap.outcome import identifier

_NO_ERROR = ApiError("")
_READ_LENGTH = 2000  # an error gives its reason first, and may go on to quote the whole request
_GENERIC_CODES = (None, "invalid_request_error", "invalid_request")
# Some servers give these a plain 400 too.
_UNRELATED_TO_FIELDS = (ErrorKind.KEY_REFUSED, ErrorKind.QUOTA_USED_UP, ErrorKind.CONTEXT_TOO_LONG)
_PROXY_NAMES = r"nginx|openresty|cloudflare|cloudfront|apache|envoy|caddy|haproxy|traefik|varnish"


def has_error(call: Call) -> bool:
    """Return whether there is an error to read: an error status, or an error under a success status."""
    return (call.status or 0) >= 400 or call.response.error is not None


def error_of(call: Call) -> ApiError:
    return call.response.error or _NO_ERROR


def error_code(call: Call) -> str | None:
    error = error_of(call)
    return identifier(error.code) or identifier(error.type)


def error_text(call: Call) -> str:
    """Return the error's code, type, param and message, one to a line."""
    error = error_of(call)
    message = error.message[:_READ_LENGTH] or call.response.excerpt
    return "\n".join([error.code or "", error.type or "", error.param or "", message])


def error_is(call: Call, *kinds: ErrorKind) -> bool:
    """Return whether the call's error matches a signature of one of these kinds."""
    return has_error(call) and any(matches(call, signature) for kind in kinds for signature in SIGNATURES[kind])


def matches(call: Call, signature: Signature) -> bool:
    if signature.statuses and call.status not in signature.statuses:
        return False
    if signature.code and error_code(call) != signature.code:
        return False
    flags = re.IGNORECASE | re.MULTILINE | re.DOTALL
    return not signature.pattern or re.search(signature.pattern, error_text(call), flags) is not None


def error_names(call: Call, *words: str | None) -> bool:
    """Return whether the error holds one of these fields or ids as a whole word."""
    text = error_text(call) if has_error(call) else ""
    return any(word in text and re.search(rf"(?<![\w\\-]){re.escape(word)}(?![\w-])", text) for word in words if word)


def refused_over(call: Call, *words: str | None) -> bool:
    """Return whether a fault in these fields is why the request failed: the error names one, or names nothing else."""
    if error_names(call, *words):
        return True
    error = error_of(call)
    is_generic = not error.param and identifier(error.code) in _GENERIC_CODES
    return call.status in BAD_REQUEST_STATUSES and is_generic and not error_is(call, *_UNRELATED_TO_FIELDS)


def describe_error(call: Call) -> Message:
    """Return such as "HTTP 429 (rate_limit_exceeded), request id req_1"."""
    return Message("{}{}", describe(call), _request_id(call))


def describe_exchange(call: Call) -> Message:
    """Return such as "POST /v1/responses got HTTP 404 with an HTML page from nginx"."""
    request = request_line(call) if call.url else Message("The call")
    status = Message("HTTP {}", call.status) if call.status and not has_error(call) else describe(call)
    page = Message(" with an HTML page{}", _page_author(call)) if call.response.shape == "html" else ""
    return Message("{} got {}{}{}", request, status, page, _request_id(call))


def _request_id(call: Call) -> str:
    return Message(", request id {}", Name(call.request_id)) if call.request_id else ""


def _page_author(call: Call) -> str:
    server = header(call.response_headers, "server") or ""
    proxy = re.search(_PROXY_NAMES, f"{call.response.excerpt} {server}", re.IGNORECASE)
    return Message(" from {}", Name(proxy[0]) if proxy else server[:40]) if proxy or server else ""


def error_evidence(call: Call) -> tuple[Evidence, ...]:
    """Return the URL and status, the error or the start of the body, and the request id."""
    evidence = [at_url(call)]
    if call.response.error:
        evidence.append(of_failure(call))
    elif call.response.excerpt:
        evidence.append(in_response(call, "", call.response.excerpt))
    if call.request_id:
        evidence.append(in_header(call, Message("request id"), call.request_id))
    return tuple(evidence)


def with_refusal(hit: Hit, call: Call, refused: bool, otherwise: str = "") -> Hit:
    """Return a hit on a request, completed with what the server did about the fault.

    If the server `refused` the request over it, the hit is an error and the root cause of the failure. If not, it
    keeps its severity, its message ends with `otherwise`, and any failure of the call is reported beside it.
    """
    if not refused:
        return replace(hit, message=sentences(hit.message, otherwise), root_cause=False)
    return replace(
        hit,
        message=Message("{} The server refused the request with {}.", hit.message, describe_error(call)),
        evidence=(*hit.evidence, *error_evidence(call)),
        severity="error",
    )


def has_no_route(call: Call) -> bool:
    """Return whether the server says that it lacks the route. An error in a stream that began is about more."""
    began_stream = call.stream is not None and call.status not in NO_ROUTE_STATUSES
    return error_is(call, ErrorKind.NO_ROUTE) and not (began_stream or error_is(call, ErrorKind.NO_PROVIDER))


def missed_the_api(call: Call) -> bool:
    """Return whether the path is at fault, and not something that the request names."""
    return has_no_route(call) or (call.response.shape == "html" and (call.status or 0) < 300)
