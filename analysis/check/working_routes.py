"""What worked in a capture, as evidence on what did not."""

import re
from dataclasses import dataclass, field

from tapdiff.analysis.check.api_errors import REJECTION, outcome
from tapdiff.analysis.check.subject import Subject
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.tap.exchange import header
from tapdiff.tap.model import Call, Protocol
from tapdiff.tap.protocols.routes import address

ENDPOINTS: dict[Protocol, str] = {"chat": "/chat/completions", "responses": "/responses"}

NO_ROUTE = (404, 405, 501)
# What a rule explains that has found more than the status says, and more than the path's prefix says.
BY_STATUS = (*REJECTION, "proxy-page", "not-an-answer")
BY_PATH = (*BY_STATUS, "base-path-wrong")

_ENDPOINT = re.compile(r"/(?:chat/completions|responses|conversations)(?:/.*)?$|/[^/]*$")
_PROXIES = re.compile(
    r"nginx|openresty|cloudflare|cloudfront|apache|envoy|caddy|haproxy|traefik|varnish", re.IGNORECASE
)


@dataclass
class WorkingRoutes:
    routes: dict[str, dict[tuple[str, str], Call]] = field(default_factory=dict)  # by origin, then base and protocol
    models: dict[str, set[str]] = field(default_factory=dict)  # by origin
    reports_cuts: set[tuple[str, str | None]] = field(default_factory=set)  # origins and protocols that have done so
    deleted: dict[str, Call] = field(default_factory=dict)  # by id


def reached(traffic: Traffic) -> WorkingRoutes:
    reach = WorkingRoutes()
    for call in traffic.calls:
        if call.generates and call.answered and call.protocol:
            origin = address(call.url).origin
            reach.routes.setdefault(origin, {}).setdefault((base_path(call), call.protocol), call)
            reach.models.setdefault(origin, set()).add(call.model or "")
            if call.response.finish == "length":
                reach.reports_cuts.add((origin, call.protocol))
        elif call.method == "DELETE" and call.resource_id and (call.status or 400) < 300:
            reach.deleted[call.resource_id] = call
    return reach


def base_path(call: Call) -> str:
    return _ENDPOINT.sub("", address(call.url).path, count=1)


def working_routes(subject: Subject) -> dict[tuple[str, str], Call]:
    return subject.traffic.derived(reached).routes.get(address(subject.call.url).origin, {})


def what_it_got(call: Call) -> str:
    page = f" with an HTML page{_page_author(call)}" if call.response.shape == "html" else ""
    return f"{f'{call.method} {address(call.url).path}' if call.url else 'The call'} got {outcome(call)}{page}"


def _page_author(call: Call) -> str:
    """Such as " from nginx", where the page or its headers say."""
    server = header(call.response_headers, "server") or ""
    found = _PROXIES.search(f"{call.response.excerpt} {server}")
    return f" from {found[0] if found else server[:40]}" if found or server else ""
