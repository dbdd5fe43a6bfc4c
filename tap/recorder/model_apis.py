"""Which hosts and requests belong to a model API. A forward proxy reads those, and leaves all else alone."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.protocols.registry import adapter
from tapdiff.tap.protocols.routes import address, belongs_to_another_api, route
from tapdiff.tap.recorder.listener import is_loopback, no_proxy_covers

# These hosts, and those below them, serve nothing but a model API.
_PROVIDER_DOMAINS = (
    "api.openai.com",
    "openai.azure.com",
    "services.ai.azure.com",
    "api.anthropic.com",
    "generativelanguage.googleapis.com",
    "ai-gateway.vercel.sh",
    "api.cerebras.ai",
    "api.cohere.com",
    "api.deepinfra.com",
    "api.deepseek.com",
    "api.fireworks.ai",
    "api.githubcopilot.com",
    "api.groq.com",
    "api.mistral.ai",
    "api.perplexity.ai",
    "api.together.xyz",
    "api.x.ai",
    "gateway.ai.cloudflare.com",
    "integrate.api.nvidia.com",
    "models.github.ai",
    "openrouter.ai",
    "router.huggingface.co",
)
# Words that mark a variable or a host as a model API's.
_VENDORS = (
    "openai|anthropic|claude|gemini|codex|chatgpt|gpt|llm|litellm|vllm|ollama|openrouter|portkey|helicone|bedrock"
    "|groq|mistral|deepseek|xai|togetherai|fireworks|cerebras|cohere|perplexity|dashscope"
)
_HOST_WORDS = f"{_VENDORS}|ai|genai|aiplatform|cognitiveservices|inference|models?"
_MODEL_HOST = re.compile(rf"(?:^|[.-])(?:{_HOST_WORDS})\d*(?:[.-]|$)")
_URL_VARIABLE = re.compile(
    rf"(?:.*_)?(?:{_VENDORS})_(?:(?:API|BASE|API_BASE|GATEWAY|PROXY)_URL|API_BASE|ENDPOINT|URL|HOST)|AZURE_API_BASE",
    re.IGNORECASE,
)
_KEY_VARIABLE = re.compile(
    rf"(?:.*_)?(?:{_VENDORS}|together)_(?:.*_)?(?:KEY|TOKEN|API_KEY_(?!FILE|PATH|HEADER).*)"
    "|(?:AZURE|GOOGLE|GOOGLE_GENERATIVE_AI|AI_GATEWAY)_API_KEY|AWS_BEARER_TOKEN_BEDROCK",
    re.IGNORECASE,
)
# With `belongs_to_another_api`, the endpoints that run a model and that no adapter reads.
_OTHER_ENDPOINT = re.compile(r"/(?:completions|audio/\w+|images/(?:generations|edits|variations))/?$")
_MODEL_IN_PATH = re.compile(r"/(?:deployments|models|tunedModels|endpoints)/[^/]+.*")  # and all after it
_DEFAULT_PORTS = {"http": 80, "https": 443}
_MOST_BASE_URLS = 100  # each request is compared with all of them


class Host(NamedTuple):
    """A host as `--host` takes it: `NAME`, `NAME:PORT` or `*.DOMAIN`."""

    name: str
    port: int | None = None
    is_wildcard: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(r"(?:https?://)?(\*\.)?(?:\[([\da-fA-F:]+)\]|([\w.-]+))(?::(\d+))?(?:/.*)?", text)
        if not found:
            raise TapdiffError("a host is a name such as api.openai.com, *.openai.azure.com or localhost:4000")
        return cls((found[2] or found[3]).lower(), int(found[4]) if found[4] else None, bool(found[1]))

    def matches(self, name: str, port: int) -> bool:
        same_name = name.lower().endswith(f".{self.name}") if self.is_wildcard else name.lower() == self.name
        return same_name and self.port in (None, port)


class _Location(NamedTuple):
    host: Host
    path: str


class ModelApis:
    """What is known of where the app's models are. It learns a base URL from each model call."""

    def __init__(self, only_hosts: Sequence[str] = (), environment: Mapping[str, str] | None = None) -> None:
        self.only_hosts = [Host.parse(host) for host in only_hosts]
        urls = (value for name, value in (environment or {}).items() if _URL_VARIABLE.fullmatch(name))
        self._base_urls = set(filter(None, map(_location, urls)))
        self._named = {base.host for base in self._base_urls}
        self.environment_names_one = bool(self._named)
        self._is_playback = False

    def add_recorded(self, urls: Iterable[str]) -> None:
        """Take the URLs of an earlier recording's model calls. From then on, no host may go around the proxy."""
        self._is_playback = True
        for url in set(urls):
            if location := _location(url):
                self._named.add(location.host)
                self._learn(url)

    def may_read(self, host: str, port: int) -> bool:
        return not self.only_hosts or any(one.matches(host, port) for one in self.only_hosts)

    def is_named(self, host: str, port: int) -> bool:
        """Return whether the environment or an earlier recording has a model API at this host."""
        return Host(host.lower(), port) in self._named

    def is_below_base_url(self, url: str) -> bool:
        if not (location := _location(url)):
            return False
        return is_provider(location.host.name) or any(
            base.host == location.host and f"{location.path}/".startswith(f"{base.path}/") for base in self._base_urls
        )

    def owns(self, method: str, url: str, body: bytes | None) -> bool:
        """Return whether a request goes to a model API. It parses nothing. `body` is None if it is compressed."""
        if self.is_below_base_url(url):
            return True
        names_model = body is None or b'"model"' in body  # also a form's name="model"
        routed = route(method, url)
        if not (routed.protocol and routed.operation == "create"):
            return names_model and is_other_endpoint(method, url)
        # Other APIs have such paths too, as /v1/messages.
        names_model = names_model or bool(_MODEL_IN_PATH.search(address(url).path))
        if names_model and (body is None or f'"{adapter(routed.protocol).paths.history}"'.encode() in body):
            self._learn(url)
        return names_model

    def hidden_by(self, no_proxy_entry: str) -> bool:
        """Return whether an entry of NO_PROXY would take model calls around the proxy."""
        name = no_proxy_entry.strip().lstrip("*.").lower()
        if self._is_playback:
            return True
        if self.only_hosts:
            hosts = self.only_hosts
        elif is_loopback(re.sub(r"^([^:]*):\d+$", r"\1", name).strip("[]")) or suggests_model(name):
            return True
        else:
            hosts = [*self._named, *map(Host, ("127.0.0.1", "0.0.0.0", *_PROVIDER_DOMAINS))]
        return any(
            no_proxy_covers(no_proxy_entry, host.name, host.port or 443) or f".{name}".endswith(f".{host.name}")
            for host in hosts
        )

    def _learn(self, url: str) -> None:
        location, protocol = _location(url), route("POST", url).protocol
        if not (location and protocol) or len(self._base_urls) >= _MOST_BASE_URLS:
            return
        # With no path left, the server may as well be the app's own, with other routes beside this one.
        if path := _MODEL_IN_PATH.sub("", location.path.removesuffix(adapter(protocol).endpoint)):
            self._base_urls.add(_Location(location.host, path))


def is_provider(host: str) -> bool:
    return any(f".{host.lower()}".endswith(f".{domain}") for domain in _PROVIDER_DOMAINS)


def suggests_model(host: str) -> bool:
    return is_provider(host) or bool(_MODEL_HOST.search(host.lower()))


def is_other_endpoint(method: str, url: str) -> bool:
    """Return whether the path is that of embeddings, speech or another use of a model that no adapter reads."""
    return method == "POST" and (belongs_to_another_api(url) or bool(_OTHER_ENDPOINT.search(address(url).path)))


def key_variables(environment: Mapping[str, str]) -> list[str]:
    """Return the names of the variables that hold a model API's key. A number is a limit, such as LLM_MAX_TOKEN."""
    return [name for name, value in environment.items() if _KEY_VARIABLE.fullmatch(name) and value.strip("0123456789")]


def _location(url: str) -> _Location | None:
    try:
        parts = urlsplit(url.strip())
        port = parts.port or _DEFAULT_PORTS.get(parts.scheme)
    except ValueError:
        return None
    return _Location(Host(parts.hostname, port), parts.path.rstrip("/")) if parts.hostname and port else None
