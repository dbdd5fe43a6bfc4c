"""Which API call a method and URL name."""

import re
from functools import lru_cache
from typing import NamedTuple

from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import Route as Route
from tapdiff.tap.protocols.registry import adapter, adapters


class Address(NamedTuple):
    origin: str
    path: str
    query: str


_ASSISTANTS = re.compile(r"/(?:v1|openai)/(?:assistants|threads)(?:/.*)?$")
_DEPLOYMENT = re.compile(r"/deployments/([^/]+)/")
# RFC 3986, appendix B. Unlike urlsplit, it accepts any text.
_URL = re.compile(r"((?:[^:/?#]+:)?(?://[^/?#]*)?)([^?#]*)(?:\?([^#]*))?")

# Other APIs whose requests also hold `model` with `input` or `messages`.
_LOOKALIKES = re.compile(
    r"/(?:embeddings?|embed|moderations|speech|count_tokens|tokenize|rerank|classify|api/chat|v\d/chat"
    r"|cachedContents|interactions|generation)/?$"
)


@lru_cache(maxsize=4096)
def address(url: str) -> Address:
    found = _URL.match(url)
    assert found, "every part of the pattern is optional"
    return Address(found[1].lower(), found[2], found[3] or "")


@lru_cache(maxsize=4096)
def route(method: str, url: str) -> Route:
    method, path = method.upper(), address(url).path
    for candidate in adapters():
        if found := candidate.route(method, path):
            return found
    return Route(None, "assistants" if method in ("GET", "POST", "DELETE") and _ASSISTANTS.search(path) else "other")


def deployment(url: str) -> str | None:
    """Return the Azure deployment that a URL names. It chooses the model, whatever the body says."""
    found = _DEPLOYMENT.search(address(url).path)
    return found[1] if found else None


def with_body(routed: Route, body: wire.Object | None) -> Route:
    """Return the route once the body is known. A request to a model may only warm a cache, or compact a history."""
    if not (routed.protocol and routed.operation == "create" and body):
        return routed
    return routed._replace(operation=adapter(routed.protocol).operation_of(body))


def belongs_to_another_api(url: str) -> bool:
    """Return whether the path is that of an API with no adapter, whose requests resemble model calls."""
    return bool(_LOOKALIKES.search(address(url).path)) and route("POST", url).protocol is None
