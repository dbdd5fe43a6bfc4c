"""Where requests go, and which credentials may go with them."""

import base64
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from urllib.parse import quote

from httpx2 import URL, InvalidURL

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import header
from tapdiff.tap.protocols.registry import adapter
from tapdiff.tap.protocols.routes import route
from tapdiff.tap.redact import shown_url

OPENAI_KEY = "OPENAI_API_KEY"

type Origin = tuple[str, str, int | None]

_OPENAI: Origin = ("https", "api.openai.com", None)
_AZURE_HOST = re.compile(r"\.(?:(?:openai|cognitiveservices|services\.ai)\.azure\.(?:com|us|cn)|azure-api\.net)$")
_AZURE_PATH = re.compile(r"(?P<root>.*/openai)(?P<deployment>/deployments/[^/]+)?")
_ENTRA_TOKEN = re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]+")
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+):[ \t]*([\t -~]*)", re.ASCII)
_KEY_HEADERS = ("authorization", "api-key")
_FRAMING_HEADERS = ("content-length", "transfer-encoding")


@dataclass(frozen=True)
class Target:
    base: URL = field(repr=False)  # its query may hold a key
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # the key among them
    key_env: str | None = None  # the variable that the key came from

    def __str__(self) -> str:
        """Return the base URL, safe to print."""
        return shown_url(str(self.base))

    @property
    def path(self) -> str:
        return self.base.raw_path.decode().partition("?")[0].rstrip("/")

    @property
    def is_azure(self) -> bool:
        dated = "api-version" in self.base.params
        return dated or bool(_AZURE_HOST.search(self.base.host)) or "/openai/deployments/" in self.path

    @property
    def key_source(self) -> str:
        return f"the key in {self.key_env}" if self.key_env else "no key from the environment"

    def access_error(self, status: int | None, failure: str | None) -> str | None:
        """Return the message for a call that got no response or whose key was refused, and None for any other."""
        if status is None:
            advice = ". If it has a private CA, name that with --ca" if "certificate" in (failure or "").lower() else ""
            return f"cannot reach {self}: {failure or 'no answer'}{advice}"
        if status == 401:
            advice = f"check {self.key_source}" if self.key_env else "name its key's variable with --key-env"
            return f"{self} answered 401{f' ({failure})' if failure else ''}: {advice}"
        return None

    def headers_for(self, url: URL) -> tuple[tuple[str, str], ...]:
        """Return the headers for a request. At Anthropic and Google, a key has a header of its own."""
        protocol = route("POST", url.path).protocol
        sdk = adapter(protocol).sdk if protocol else None
        if not (self.key_env and sdk and origin(url) == origin(URL(sdk.origin))):
            return self.headers
        *given, (_, authorization) = self.headers
        return (*given, (sdk.key_header, authorization.removeprefix("Bearer ")))

    def under(self, path: str) -> "Target":
        """Return another base URL on the same origin, which may therefore have the same key."""
        base = self.base.copy_with(path=path)
        if path.endswith("/openai/v1") and base.params.get("api-version", "")[:1].isdigit():
            base = base.copy_remove_param("api-version")  # Azure's v1 API takes no dated version
        return replace(self, base=base)

    def url(self, path: str, model: str | None = None) -> URL:
        """Return the URL of an endpoint, such as "/responses". Azure's dated API has only Chat under a deployment."""
        path, _, query = path.partition("?")
        root = self.path
        if self.is_azure and (azure := _AZURE_PATH.fullmatch(root)):
            root = azure["root"]
            if path.startswith("/chat/"):
                root += azure["deployment"] or (f"/deployments/{quote(model, safe='')}" if model else "")
        queries = b"&".join(filter(None, [self.base.query, query.encode()]))
        return self.base.copy_with(path=root + path, query=queries or None)


def target_for(
    base_url: str,
    *,
    key_env: str | None = None,
    headers: Sequence[str] = (),
    api_version: str | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Target:
    """Return the target for a command's options. No error quotes its input, which may be a secret.

    `headers` are lines such as "X-Team: search".
    """
    url = _parse(base_url)
    if url is None:
        raise TapdiffError("the base URL must be a whole http:// or https:// URL, such as https://api.openai.com/v1")
    given = [_parse_header(line, number) for number, line in enumerate(headers, 1)]
    if url.userinfo and header(given, "authorization") is None:
        given.append(("Authorization", "Basic " + base64.b64encode(f"{url.username}:{url.password}".encode()).decode()))
    url = url.copy_with(userinfo=b"", fragment=None)
    target = Target(url.copy_set_param("api-version", api_version) if api_version else url, tuple(given))

    if key_env is None:
        has_own_key = any(header(given, name) is not None for name in _KEY_HEADERS)
        if has_own_key or not environ.get(OPENAI_KEY, "").strip() or not _may_have_openai_key(url, environ):
            return target
        key_env = OPENAI_KEY
    key = _read_key(key_env, environ)
    in_api_key = target.is_azure and not _ENTRA_TOKEN.fullmatch(key)
    name, value = ("api-key", key) if in_api_key else ("Authorization", f"Bearer {key}")
    if header(given, name.lower()) is not None:
        raise TapdiffError(f"--key-env sets the {name} header, and so does --header or the URL: give only one")
    return replace(target, headers=(*given, (name, value)), key_env=key_env)


def origin(url: URL) -> Origin:
    """Return the scheme, the host and the port, which is None where it is the scheme's own."""
    return url.scheme, url.host, url.port


def _parse(text: str) -> URL | None:
    try:
        url = URL(text.strip())
        usable = url.scheme in ("http", "https") and url.host and "%" not in url.host and 0 <= (url.port or 0) < 1 << 16
    except (InvalidURL, UnicodeError):
        return None
    return url if usable else None


def _may_have_openai_key(url: URL, environ: Mapping[str, str]) -> bool:
    configured = _parse(environ.get("OPENAI_BASE_URL", ""))
    return origin(url) == _OPENAI or (configured is not None and origin(url) == origin(configured))


def _read_key(variable: str, environ: Mapping[str, str]) -> str:
    key = environ.get(variable, "").strip()
    if not key and not re.fullmatch(r"[A-Z]+(?:_[A-Z0-9]*)*", variable):
        raise TapdiffError("--key-env takes the name of a variable that is set, not the key itself")
    if not key:
        raise TapdiffError(f"--key-env names {variable}, which is not set or is empty")
    if not (key.isascii() and key.isprintable()):
        raise TapdiffError(f"{variable} holds a line break or another character that no key has")
    return key


def _parse_header(line: str, number: int) -> tuple[str, str]:
    found = _HEADER.fullmatch(line.strip())
    if not found:
        raise TapdiffError(f"--header {number} must look like 'Name: value', in ASCII and on one line")
    if found[1].lower() in _FRAMING_HEADERS:
        raise TapdiffError(f"--header cannot set {found[1]}, which depends on each request")
    return found[1], found[2]
