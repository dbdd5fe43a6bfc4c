"""Credentials that a body carries in fields of its own: MCP tools, gateway settings and OAuth."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, pairwise

import msgspec

from tapdiff.tap.redact.echoes import Secrets
from tapdiff.tap.redact.headers import redact_credential, redact_url, redact_urls
from tapdiff.tap.redact.marks import digest_mark
from tapdiff.tap.redact.resent import Body
from tapdiff.tap.redact.spans import Span
from tapdiff.tap.redact.strings import STRING_CONTENT, Found, compile_hint
from tapdiff.tap.redact.values import MARK, NameKind, looks_random, name_kind

# The closing quote of a name that may matter, by its last letters. Most bodies hold none, and are never parsed.
_NAME_END = re.compile(
    rb'"(?<=[yntdsgleYNTDSGLE]")(?<=(?i:key|eys|ken|ret|ets|ord|ion|ers|als|ing|url|ase)")'
    rb'(?<!description")(?<!function")\s*:'  # which are too common to look at one by one
)
# Streams are long and many, and hold credentials only where they echo the request.
_STREAM_HINT = compile_hint(b'"(?:server_label|api_key|domain_secrets)"')

_URL_FIELDS = frozenset({"server_url", "api_base", "base_url"})
_SERVER_LIST = "mcp_servers"
_ATTACHMENT_URLS = frozenset({"image_url", "file_url", "video_url", "audio_url"})
_SCHEMAS = frozenset({"schema", "json_schema", "input_schema", "output_schema", "properties"})
_USER_DATA = frozenset(
    {"metadata", "variables", "messages", "input", "output", "choices", "content", "contents", "candidates", "item"}
)
_CREDENTIAL_FIELDS = frozenset({"secret", "credentials", "connection_string", "connectionString"})
_HEADER_MAPS = frozenset({"headers", "extra_headers", "default_headers"})
_KEY_MAPS = frozenset({"api_keys", "apiKeys", "credentials", "secrets"})
_PLAIN_HEADERS = frozenset({"accept", "content-type", "user-agent", "mcp-protocol-version"})
_WRAPPED = {"authentication": "key", "client_secret": "value", "domain_secrets": "value"}

_MEMBER = re.compile(rb'"(' + STRING_CONTENT + rb')"(?:\s*:\s*"(' + STRING_CONTENT + rb"))?\"?")
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*[{\[]")

type _Replacements = dict[tuple[str, str], str]  # a member's name and value, and the value to store


def field_spans(message: Body, content_type: str | None, secrets: Secrets) -> list[Span]:
    body = message.data
    if _JSON_START.match(body):
        return _document_spans(body, 0, len(body), secrets) if message.find(_hints) else []
    if content_type and "x-www-form-urlencoded" in content_type.lower():
        clean = redact_urls(body.decode("latin-1"), secrets).encode("latin-1")
        return [Span(0, len(body), clean)] if clean != body else []
    return [span for start, end in _hinted_events(body) for span in _document_spans(body, start, end, secrets)]


def message_field_spans(messages: bytes, sizes: list[int], secrets: Secrets) -> list[Span]:
    """Return the spans in a WebSocket's messages, which lie end to end."""
    if not _is_hinted(messages):
        return []
    edges = pairwise([0, *accumulate(sizes)])
    hinted = [(start, end) for start, end in edges if _is_hinted(messages[start:end])]
    return [span for start, end in hinted for span in _document_spans(messages, start, end, secrets)]


def _is_hinted(document: bytes) -> bool:
    return any(_hints(document))


def _hints(document: bytes) -> Iterator[Found]:
    """Yield the names of the members that may hold a credential."""
    for closing_quote in _NAME_END.finditer(document):
        end = closing_quote.start()
        start = document.rfind(b'"', 0, end) + 1
        if _may_hold_credential(document[start:end][-100:]):
            yield Found(start, end)


@lru_cache(maxsize=1024)
def _may_hold_credential(raw_name: bytes) -> bool:
    name = raw_name.decode(errors="replace")
    containers = (_URL_FIELDS, _ATTACHMENT_URLS, _HEADER_MAPS, _KEY_MAPS, _WRAPPED, (_SERVER_LIST,))
    is_container = any(name in names for names in containers)
    return is_container or _is_credential_field(name) or _is_credential_header(name)


def _is_credential_field(name: str) -> bool:
    return name_kind(name) >= NameKind.CREDENTIAL or name in _CREDENTIAL_FIELDS


def _signature_kind(parameter: str) -> NameKind:
    """In a file's URL, `key` says which file it is."""
    return NameKind.ORDINARY if parameter.lower() == "key" else name_kind(parameter)


def _hinted_events(stream: bytes) -> list[tuple[int, int]]:
    lines, end = [], 0
    while hint := _STREAM_HINT.search(stream, end):
        start, end = stream.rfind(b"\n", 0, hint.start()) + 1, stream.find(b"\n", hint.start())
        end = len(stream) if end < 0 else end
        lines.append((start + len(b"data:") if stream.startswith(b"data:", start) else start, end))
    return lines


def _document_spans(body: bytes, start: int, end: int, secrets: Secrets) -> list[Span]:
    try:
        document = msgspec.json.decode(memoryview(body)[start:end])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        # Broken JSON has no structure to go by, so each member is judged by its name alone.
        document = [{name: value} for name, value, _ in _members(body, start, end)]
        document += [{"headers": member} for member in document if any(map(_is_credential_header, member))]
    replacements = _replacements(document, secrets)
    if not replacements:
        return []
    return [
        Span(*found_at, json.dumps(replacements[name, value])[1:-1].encode())
        for name, value, found_at in _members(body, start, end)
        if (name, value) in replacements
    ]


def _is_credential_header(name: str) -> bool:
    return "-" in name and bool(name_kind(name))


def _members(body: bytes, start: int, end: int) -> Iterator[tuple[str, str, tuple[int, int]]]:
    """Each member whose value is a string, and where that value lies."""
    for found in _MEMBER.finditer(body, start, end):
        if found[2]:
            yield _unescaped(found[1]), _unescaped(found[2]), found.span(2)


def _unescaped(content: bytes) -> str:
    text = content.decode(errors="replace")
    try:
        return str(json.loads(f'"{text}"')) if "\\" in text else text
    except ValueError:
        return text


def _replacements(document: object, secrets: Secrets) -> _Replacements:
    found: _Replacements = {}
    pending: list[tuple[str, object, bool]] = [("", document, False)]
    while pending:
        parent, node, in_user_data = pending.pop()
        if isinstance(node, list):
            pending += [(parent, child, in_user_data) for child in node if isinstance(child, dict | list)]
        elif isinstance(node, dict):
            in_user_data = in_user_data and node.get("type") != "mcp"  # tools can arrive inside `input`
            for name, value in node.items():
                if isinstance(value, str):
                    clean = _redact_member(parent, name, value, in_user_data, secrets)
                    if clean != value:
                        found[name, value] = clean
                elif name not in _SCHEMAS and not (name == "parameters" and "name" in node):
                    pending.append((name, value, in_user_data or name in _USER_DATA))
    return found


def _redact_member(parent: str, name: str, value: str, in_user_data: bool, secrets: Secrets) -> str:
    if name in _ATTACHMENT_URLS or parent in _ATTACHMENT_URLS:
        return redact_urls(value, secrets, _signature_kind) if value.startswith("http") else value
    if in_user_data:  # it is text, which one protocol sends as a string and another as an object
        return value
    if name in _URL_FIELDS or (parent, name) == (_SERVER_LIST, "url"):
        return redact_url(value, secrets)
    if parent in _HEADER_MAPS:
        return _redact_header(name, value, secrets)
    is_credential = _WRAPPED.get(parent) == name or _is_credential_field(name)
    is_token = (parent in _KEY_MAPS or name_kind(name) is NameKind.TOKEN) and looks_random(value)
    return redact_credential(value, secrets) if is_credential or is_token else value


def _redact_header(name: str, value: str, secrets: Secrets) -> str:
    """A server may take its key in a header of any name. The digest still shows a change of tenant or repository."""
    if kind := name_kind(name):
        return redact_credential(value, secrets, kind)
    if name.lower() in _PLAIN_HEADERS or not value or MARK in value:
        return value
    clean = redact_credential(value, secrets, kind)
    return digest_mark(value) if clean == MARK and not looks_random(value) else clean
