"""Credentials in headers and URLs."""

import base64
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from urllib.parse import unquote

from tapdiff.tap.exchange import Headers
from tapdiff.tap.redact.echoes import Secrets, looks_random
from tapdiff.tap.redact.spans import MARK

# Matched against a name's words, so "x-ratelimit-remaining-tokens" and "www-authenticate" are no match.
_CREDENTIAL = re.compile(
    r"(?:^|-)(?:authorization|authentication|auth|bearer|secret|password|passwd|jwt|assertion|apikey|"
    r"\w*(?:key|token|secret)|credentials?|signature|sig|vk|pat|session|access-key-id)(?:-\d+)?$"
)
_INNOCENT = re.compile(
    r"idempotency|rate-?limit|cache-key|routing-key|partition-key|surrogate-key|^sec-websocket-key|^access-control-"
    r"|(?:page|next|continuation|per|first)-?token"
)
_WORD_BREAK = re.compile(r"[_.]|(?<=[a-z])(?=[A-Z])")
_SCHEME = re.compile(r"\s*(?:(bearer|basic|digest|token|negotiate|ntlm|api-?key|key|aws4-hmac-sha256)(?:\s+|$))?", re.I)
_COOKIE = re.compile(r"((?<![^=;\s])[^=;\s]*=|^(?=[^=;]+(?:;|$)))([^;]*)")
_USER_INFO = re.compile(r"(?<=://)(?:([^/?#@:\s]*):)?([^/?#\s]*)(?=@)")
_PARAMETER = re.compile(r"(?<![^?&#;])([\w.%-]+)=([^&#\s\"']+)")
# Under any name: a bearer token, or a JSON Web Token as a load balancer adds one.
_TOKEN = re.compile(r"[Bb]earer [\w.~+/-]{8,}=*|eyJ[\w=-]+\.eyJ[\w=-]+\.[\w=-]+")
_WEBSOCKET_KEY = re.compile(r"(?<=api-key\.)[^,\s]+")
_JSON_MEMBER = re.compile(r'"([\w-]+)"\s*:\s*"((?:[^"\\]|\\.)+)"')


@lru_cache(maxsize=1024)
def names_credential(name: str) -> bool:
    """For the name of a header, a cookie or a query parameter."""
    words = as_words(name)
    return bool(_CREDENTIAL.search(words)) and not _INNOCENT.search(words)


def redact_headers(headers: Headers, secrets: Secrets) -> Headers:
    return [(name, _redact_value(name, value, secrets)) for name, value in headers]


def redact_credential(value: str, secrets: Secrets) -> str:
    """Keeps the scheme, and an empty value, since both help to explain a 401."""
    scheme = _SCHEME.match(value)
    assert scheme  # it matches the empty string
    credential = value[scheme.end() :].strip()
    if not credential:
        return value
    secrets.add(credential)
    if (scheme[1] or "").lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(credential, validate=True).decode().partition(":")
            secrets.add(password or user)
    return scheme[0] + MARK


def as_words(name: str) -> str:
    """secretAccessKey and secret_access_key both give secret-access-key."""
    return _WORD_BREAK.sub("-", name).lower()


def _names_credential_parameter(name: str) -> bool:
    return name == "code" or names_credential(name)


def redact_urls(text: str, secrets: Secrets, is_credential: Callable[[str], bool] = _names_credential_parameter) -> str:
    """The text without the passwords and query keys of the URLs in it. It may also be a bare query."""

    def hide(found: re.Match[str], is_secret: bool) -> str:
        if not is_secret:
            return found[0]
        secrets.add(found[2])
        secrets.add(unquote(found[2]))
        return found.string[found.start() : found.start(2)] + MARK

    if "@" in text:
        text = _USER_INFO.sub(lambda found: hide(found, True) if found[2] else _user_key(found, secrets), text)
    if "=" in text:
        text = _PARAMETER.sub(lambda found: hide(found, is_credential(found[1])), text)
    return text


def _user_key(found: re.Match[str], secrets: Secrets) -> str:
    """With an empty password, the user name is the key."""
    if not found[1]:
        return found[0]
    secrets.add(unquote(found[1]))
    return f"{MARK}:"


def _redact_value(name: str, value: str, secrets: Secrets) -> str:
    if names_credential(name) or _TOKEN.fullmatch(value):
        return redact_credential(value, secrets)
    name = name.lower().removesuffix("2")  # a gateway passes cookies on under a prefix, as in llm_provider-set-cookie
    if name.endswith("set-cookie"):  # some clients fold several into one line, so the attributes go too
        first = _COOKIE.search(value)
        return _redact_cookie(first, secrets) if first else value
    if name.endswith("cookie"):
        return _COOKIE.sub(lambda found: _redact_cookie(found, secrets), value)
    if name == "sec-websocket-protocol":
        return _WEBSOCKET_KEY.sub(lambda found: redact_credential(found[0], secrets), value)
    if value.startswith("{"):  # a gateway's configuration, such as x-portkey-config
        return _JSON_MEMBER.sub(lambda found: _redact_member(found, secrets), value)
    return redact_urls(value, secrets) if "?" in value or "://" in value else value


def _redact_cookie(found: re.Match[str], secrets: Secrets) -> str:
    name, value = found[1], found[2]
    # Other cookies hold settings, such as a model's name.
    if len(value) >= 32 or looks_random(value) or names_credential(name.rstrip("=")):
        secrets.add(value.strip('"'))
    return name + MARK if value else name


def _redact_member(found: re.Match[str], secrets: Secrets) -> str:
    if not names_credential(found[1]):
        return found[0]
    return f'{found.string[found.start() : found.start(2)]}{redact_credential(found[2], secrets)}"'
