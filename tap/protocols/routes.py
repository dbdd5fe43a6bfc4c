"""Which API call a method and URL name. Only the path's end counts, as gateways put anything before it."""

import re
from functools import lru_cache
from typing import NamedTuple

from tapdiff.tap.model import Operation, Protocol


class Route(NamedTuple):
    protocol: Protocol | None
    operation: Operation
    resource_id: str | None = None


class Address(NamedTuple):
    origin: str
    path: str
    query: str


_ID = r"(?P<id>[^/]+)"
_ROUTES: list[tuple[str, str, Protocol | None, Operation]] = [
    ("POST", "/chat/completions", "chat", "create"),
    ("GET", f"/chat/completions(?:/{_ID}/messages)?", "chat", "list"),
    ("GET|POST", f"/chat/completions/{_ID}", "chat", "retrieve"),
    ("DELETE", f"/chat/completions/{_ID}", "chat", "delete"),
    ("POST", "/responses", "responses", "create"),
    ("POST", "/responses/compact", "responses", "compact"),
    ("POST", "/responses/input_tokens", "responses", "count"),
    ("POST", f"/responses/{_ID}/cancel", "responses", "cancel"),
    ("GET", f"/responses/{_ID}/input_items", "responses", "list"),
    ("GET", f"/responses/{_ID}", "responses", "retrieve"),
    ("DELETE", f"/responses/{_ID}", "responses", "delete"),
    ("GET|POST|DELETE", f"/v1/conversations(?:/{_ID}(?:/items(?:/[^/]+)?)?)?", "responses", "conversation"),
    ("GET|POST|DELETE", r"/(?:v1|openai)/(?:assistants|threads)(?:/.*)?", None, "assistants"),
]
_PATTERNS = [
    (methods.split("|"), re.compile(f"{suffix}/?$"), protocol, operation)
    for methods, suffix, protocol, operation in _ROUTES
]
# RFC 3986, appendix B. Unlike urlsplit, it accepts any text.
_URL = re.compile(r"((?:[^:/?#]+:)?(?://[^/?#]*)?)([^?#]*)(?:\?([^#]*))?")

# Other APIs whose requests also hold `model` with `input` or `messages`.
_LOOKALIKES = re.compile(
    r"/(?:embeddings?|embed|moderations|speech|messages|count_tokens|tokenize|rerank|classify|api/chat|v\d/chat"
    r"|interactions|generation)/?$"
)


@lru_cache(maxsize=4096)
def address(url: str) -> Address:
    found = _URL.match(url)
    assert found, "every part of the pattern is optional"
    return Address(found[1].lower(), found[2], found[3] or "")


@lru_cache(maxsize=4096)
def route(method: str, url: str) -> Route:
    path = address(url).path
    for methods, pattern, protocol, operation in _PATTERNS:
        if method.upper() in methods and (found := pattern.search(path)):
            return Route(protocol, operation, found.groupdict().get("id"))
    return Route(None, "other")


def belongs_to_another_api(url: str) -> bool:
    return bool(_LOOKALIKES.search(address(url).path))
