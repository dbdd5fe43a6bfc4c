"""The environment variables that send an app's calls to a listener."""

import os
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from tapdiff.tap.protocols.registry import adapters
from tapdiff.tap.recorder.listener import Listener
from tapdiff.tap.recorder.model_apis import ModelApis
from tapdiff.tap.recorder.trust import OWN_ROOTS


def base_url_settings(listener: Listener) -> dict[str, str]:
    """Return the settings for a listener that stands in front of one API."""
    assert listener.upstream
    # LangChain and LiteLLM prefer the older name, and LlamaIndex reads no other.
    settings = dict.fromkeys(["OPENAI_BASE_URL", "OPENAI_API_BASE"], listener.url)
    # Other clients are moved only if they go to the upstream already, so that no key reaches another host.
    origin = listener.upstream.origin
    defaults = {"AZURE_OPENAI_ENDPOINT": ""} | {api.sdk.url_variable: api.sdk.origin for api in adapters() if api.sdk}
    for variable, default in defaults.items():
        url = os.environ.get(variable) or default
        if f"{url.lower()}/".startswith(f"{origin}/"):
            settings[variable] = listener.url.removesuffix(listener.upstream.path) + url[len(origin) :]
    proxies = urllib.request.getproxies_environment()
    if proxies.keys() & {"http", "all"} and proxies.get("no") != "*":
        exempt = ",".join(filter(None, [proxies.get("no"), urlsplit(listener.url).hostname]))
        settings |= _in_both_cases({"NO_PROXY": exempt})
    return settings


def proxy_settings(
    listener: Listener, apis: ModelApis, ca_variables: Mapping[str, str], *, direct: Listener | None = None
) -> dict[str, str]:
    """Return the settings for a forward proxy. `direct` is a listener that the app may reach without it."""
    exempt = [*kept_no_proxy(apis), *([f"{direct.host}:{direct.port}"] if direct else [])]
    proxies = {"HTTPS_PROXY": listener.url, "HTTP_PROXY": listener.url, "NO_PROXY": ",".join(exempt)}
    return _in_both_cases(proxies) | {"NODE_USE_ENV_PROXY": "1", **ca_variables}


def kept_no_proxy(apis: ModelApis) -> list[str]:
    """Return the entries of NO_PROXY that hide no model API. The recorder honours the others itself."""
    entries = urllib.request.getproxies_environment().get("no", "").split(",")
    return [entry.strip() for entry in entries if entry.strip() and not apis.hidden_by(entry)]


def python_settings(settings: Mapping[str, str]) -> dict[str, str]:
    """Return what a command needs beside `settings` if it is, or starts, Python. The modules in startup/ read these."""
    folders = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
    listeners = [urlsplit(settings[name]) for name in ("OPENAI_BASE_URL", "HTTP_PROXY") if name in settings]
    variables = {
        "PYTHONPATH": os.pathsep.join(filter(None, folders)),
        "TAPDIFF_LISTENERS": " ".join(f"{url.hostname}:{url.port}" for url in listeners),
        "TAPDIFF_WORKING_FOLDER": str(Path.cwd()),
    }
    if "SSL_CERT_FILE" in settings:
        variables["TAPDIFF_OWN_ROOTS"] = str(Path(settings["SSL_CERT_FILE"]).with_name(OWN_ROOTS))
    if "REQUESTS_CA_BUNDLE" in settings and not any(map(os.environ.get, ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"))):
        variables["TAPDIFF_ADDED_CA_BUNDLE"] = "1"
    return variables


def _in_both_cases(variables: dict[str, str]) -> dict[str, str]:
    return variables | {name.lower(): value for name, value in variables.items()}
