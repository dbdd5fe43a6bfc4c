"""Credentials in headers and URLs."""

import base64
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from urllib.parse import unquote

from tapdiff.tap.exchange import Headers
from tapdiff.tap.redact.echoes import Secrets
from tapdiff.tap.redact.marks import digest_mark
from tapdiff.tap.redact.values import KEY_LENGTH, MARK, NameKind, looks_like_key, looks_random, name_kind

_SCHEME = re.compile(r"\s*(?:(bearer|basic|digest|token|negotiate|ntlm|api-?key|key|aws4-hmac-sha256)(?:\s+|$))?", re.I)
_COOKIE = re.compile(r"((?<![^=;\s])[^=;\s]*=|^(?=[^=;]+(?:;|$)))([^;]*)")
_USER_INFO = re.compile(r"(?<=://)(?:([^/?#@:\s]*):)?([^/?#\s]*)(?=@)")
_PARAMETER = re.compile(r"(?<![^?&#;])([\w.%-]+)=([^&#\s\"']+)")
# Under any name: a bearer token, or a JSON Web Token as a load balancer adds one.
_TOKEN = re.compile(r"[Bb]earer [\w.~+/-]{8,}=*|eyJ[\w=-]+\.eyJ[\w=-]+\.[\w=-]+")
_SESSION_COOKIE = re.compile(r"(?i:sess(?:ion)?id|\bsid)=")
_COLLECTION = re.compile(r"[a-zA-Z_-]{3,}s")
_ID_PUNCTUATION = re.compile(r"[.:%]")
_WEBSOCKET_KEY = re.compile(r"(?<=api-key\.)[^,\s]+")
_JSON_MEMBER = re.compile(r'"([\w-]+)"\s*:\s*"((?:[^"\\]|\\.)+)"')


def redact_headers(headers: Headers, secrets: Secrets) -> Headers:
    return [(name, value if _is_plain(name, value) else _redact_value(name, value, secrets)) for name, value in headers]


@lru_cache(maxsize=1024)
def _is_plain(name: str, value: str) -> bool:
    """Most headers are the same in every call."""
    return _redact_value(name, value, Secrets()) == value


def redact_credential(value: str, secrets: Secrets, kind: NameKind = NameKind.CREDENTIAL) -> str:
    """Return the mark for a value. Its scheme stays, as does an empty value, since both help to explain a 401."""
    scheme = _SCHEME.match(value)
    assert scheme  # it matches the empty string
    credential = value[scheme.end() :].strip()
    if not credential:
        return value
    secrets.add(credential, NameKind.CREDENTIAL if scheme[1] else kind)
    if (scheme[1] or "").lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(credential, validate=True).decode().partition(":")
            secrets.add(password or user)
    return scheme[0] + MARK


def redact_url(url: str, secrets: Secrets, *, has_ids: bool = False) -> str:
    """Return a URL without its password, its query's keys and any random segment of its path.

    With `has_ids`, as in the URL of a call, a segment that reads as the id of an object stays.
    """
    parts = redact_urls(url, secrets).split("/")
    for index in range(3, len(parts)):  # after the scheme and the host
        segment, question_mark, _ = parts[index].partition("?")
        if len(segment) >= KEY_LENGTH and MARK not in segment:
            kind = name_kind(parts[index - 1].removesuffix("s"))
            is_id = has_ids and not kind and _is_id(segment, parts[index - 1])
            if not is_id and looks_random(segment):
                secrets.add(segment, kind)
                parts[index] = digest_mark(segment) + parts[index].removeprefix(segment)  # it may tell servers apart
        if question_mark:
            break
    return "/".join(parts)


def _is_id(segment: str, previous: str) -> bool:
    """An id follows the name of its collection, is a UUID, or has parts of its own, as in model:method."""
    return bool(_COLLECTION.fullmatch(previous) or _ID_PUNCTUATION.search(segment)) or not looks_like_key(segment)


def _parameter_kind(name: str) -> NameKind:
    return NameKind.AMBIGUOUS if name == "code" else name_kind(name)  # Azure Functions take their key so


def redact_urls(text: str, secrets: Secrets, kind_of: Callable[[str], NameKind] = _parameter_kind) -> str:
    """Return the text without the passwords and query keys of the URLs in it. It may also be a bare query."""

    def hide(found: re.Match[str], kind: NameKind) -> str:
        if not kind:
            return found[0]
        secrets.add(found[2], kind)
        secrets.add(unquote(found[2]), kind)
        return found.string[found.start() : found.start(2)] + MARK

    def hide_user(found: re.Match[str]) -> str:
        if not found[2]:
            return _user_key(found, secrets)
        return hide(found, NameKind.AMBIGUOUS if found[1] is None else NameKind.PASSWORD)

    if "@" in text:
        text = _USER_INFO.sub(hide_user, text)
    if "=" in text:
        text = _PARAMETER.sub(lambda found: hide(found, kind_of(found[1])), text)
    return text


def _user_key(found: re.Match[str], secrets: Secrets) -> str:
    """With an empty password, the user name is the key."""
    if not found[1]:
        return found[0]
    secrets.add(unquote(found[1]))
    return f"{MARK}:"


def _redact_value(name: str, value: str, secrets: Secrets) -> str:
    if _TOKEN.fullmatch(value):
        return redact_credential(value, secrets)
    if kind := name_kind(name):
        return redact_credential(value, secrets, kind)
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
    secrets.add(value.strip('"'), NameKind.TOKEN if _SESSION_COOKIE.search(name) else name_kind(name.rstrip("=")))
    return name + MARK if value else name


def _redact_member(found: re.Match[str], secrets: Secrets) -> str:
    if not (kind := name_kind(found[1])):
        return found[0]
    return f'{found.string[found.start() : found.start(2)]}{redact_credential(found[2], secrets, kind)}"'
