"""The environment variables that send an app's calls to a listener."""

import os
import urllib.request
from collections.abc import Mapping
from urllib.parse import urlsplit

from tapdiff.tap.recorder.listener import Listener


def settings_for(listener: Listener, ca_variables: Mapping[str, str]) -> dict[str, str]:
    if listener.upstream is None:
        # The recorder honours NO_PROXY itself, so that calls to those hosts are recorded too.
        proxies = {"HTTPS_PROXY": listener.url, "HTTP_PROXY": listener.url, "NO_PROXY": ""}
        return _in_both_cases(proxies) | {"NODE_USE_ENV_PROXY": "1", **ca_variables}

    settings = {"OPENAI_BASE_URL": listener.url}
    # LangChain and LiteLLM prefer the first of these, and the SDKs' Azure clients read the second.
    if "OPENAI_API_BASE" in os.environ:
        settings["OPENAI_API_BASE"] = listener.url
    azure, origin = os.environ.get("AZURE_OPENAI_ENDPOINT", ""), listener.upstream.origin
    if f"{azure.lower()}/".startswith(f"{origin}/"):
        settings["AZURE_OPENAI_ENDPOINT"] = listener.url.removesuffix(listener.upstream.path) + azure[len(origin) :]
    proxies = urllib.request.getproxies_environment()
    if proxies.keys() & {"http", "all"} and proxies.get("no") != "*":
        exempt = ",".join(filter(None, [proxies.get("no"), urlsplit(listener.url).hostname]))
        settings |= _in_both_cases({"NO_PROXY": exempt})
    return settings


def _in_both_cases(variables: dict[str, str]) -> dict[str, str]:
    return variables | {name.lower(): value for name, value in variables.items()}
