"""The real LiteLLM, nginx and llama-server on 127.0.0.1. scripts/install-gateways.sh installs them."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import httpx2

INSTALLED = Path(__file__).parents[2] / "build" / "gateways"
STARTUP_SECONDS = 300
LITELLM_KEY = f"sk-{secrets.token_hex(32)}"  # what its clients must send; it does not start without one

# LiteLLM fetches each of these from the internet unless it is told to use its own copy.
_LITELLM_LOCAL = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
_NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server {{
        listen 127.0.0.1:{healthy};
        location /v1/ {{ proxy_pass {origin}; proxy_http_version 1.1; proxy_buffering off; }}
    }}
    server {{
        listen 127.0.0.1:{bare};
        location /v1/ {{ proxy_pass {origin}; }}
    }}
    server {{
        listen 127.0.0.1:{gzip};
        gzip on; gzip_types text/event-stream;
        location /v1/ {{ proxy_pass {origin}; proxy_http_version 1.1; }}
    }}
    server {{
        listen 127.0.0.1:{chat_only};
        location = /v1/chat/completions {{ proxy_pass {origin}; proxy_http_version 1.1; proxy_buffering off; }}
        location / {{ return 404; }}
    }}
}}
"""


class Nginx(NamedTuple):
    """The base URL of each configuration."""

    healthy: str
    bare: str  # `proxy_pass` and nothing else
    gzip: str
    chat_only: str  # no route for Responses


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [one.getsockname()[1] for one in sockets]
    for one in sockets:
        one.close()
    return ports


def base_url(port):
    return f"http://127.0.0.1:{port}/v1"


@contextmanager
def litellm(folder, upstream, model, logs=None):
    """Serves the upstream's `model` under several names, and gives its base URL.

    `passed` keeps the client's protocol, `to-chat` and `to-responses` translate, and `falls-back` asks for a model
    named `retired` and then goes on to `passed`. `claude` and `gemini` go upstream in those providers' own APIs.
    Given a folder for `logs`, it writes its two kinds of request log there: see litellm_logger.py.
    """
    routes = {
        "passed": {"model": f"openai/{model}"},
        "to-chat": {"model": f"openai/{model}", "use_chat_completions_api": True},
        "to-responses": {"model": f"openai/responses/{model}"},
        "falls-back": {"model": "openai/retired"},
        # LiteLLM goes by the name to decide what a model supports.
        "claude": {"model": "anthropic/claude-sonnet-4-5", "api_base": upstream.removesuffix("/v1")},
        "gemini": {"model": "gemini/gemini-3-pro-preview"},
        "vllm": {"model": f"hosted_vllm/{model}"},
    }
    access = {"api_base": upstream, "api_key": "no-key-needed"}
    config = {
        "model_list": [{"model_name": name, "litellm_params": access | route} for name, route in routes.items()],
        "litellm_settings": {"telemetry": False},
        "router_settings": {"num_retries": 0, "disable_cooldowns": True, "fallbacks": [{"falls-back": ["passed"]}]},
    }
    if logs:
        shutil.copy(Path(__file__).with_name("litellm_logger.py"), folder)
        config["litellm_settings"]["callbacks"] = ["litellm_logger.logger"]
        config["general_settings"] = {"store_prompts_in_spend_logs": True}
    (folder / "config.yaml").write_text(json.dumps(config))
    (port,) = free_ports(1)
    offline = {f"LITELLM_LOCAL_{name}": "True" for name in _LITELLM_LOCAL}
    variables = offline | {"LITELLM_MASTER_KEY": LITELLM_KEY, "LITELLM_MODE": "PRODUCTION"}  # which reads no .env
    variables["LOGS"] = str(logs)
    arguments = ["--config", "config.yaml", "--host", "127.0.0.1", "--port", port]
    with _running("litellm", arguments, folder, f"http://127.0.0.1:{port}/health/liveliness", variables):
        yield base_url(port)


@contextmanager
def nginx(folder, upstream):
    ports = dict(zip(Nginx._fields, free_ports(len(Nginx._fields)), strict=True))
    (folder / "nginx.conf").write_text(_NGINX.format(origin=f"http://{urlsplit(upstream).netloc}", **ports))
    arguments = ["-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    with _running("nginx", arguments, folder, f"http://127.0.0.1:{ports['chat_only']}/"):
        yield Nginx(*map(base_url, ports.values()))


@contextmanager
def llama_server(folder):
    """A real model, SmolLM2-135M-Instruct, under any name. It is too small to call tools."""
    (port,) = free_ports(1)
    arguments = ["--model", INSTALLED / "model.gguf", "--host", "127.0.0.1", "--port", port, "--offline", "--no-ui"]
    # Greedy, so that a test sees the same answer each time; on one thread, as several stall on a busy machine.
    arguments += ["--ctx-size", 8192, "--temp", 0, "--threads", 1]
    with _running("llama-server", arguments, folder, f"http://127.0.0.1:{port}/health"):
        yield base_url(port)


@contextmanager
def _running(name, arguments, folder, health_url, variables=None):
    program, log = INSTALLED / "bin" / name, folder / "log.txt"
    assert program.exists(), f"{name} is not installed: run `make test-gateways`"
    # None of the user's keys, proxies or gateway settings.
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "DO_NOT_TRACK": "1"} | (variables or {})
    with log.open("wb") as output:
        process = subprocess.Popen(
            [program, *map(str, arguments)],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + STARTUP_SECONDS
        while not _answers(health_url):
            assert process.poll() is None and time.monotonic() < deadline, f"{name} did not start:\n{log.read_text()}"
            time.sleep(0.1)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _answers(url):
    try:
        return httpx2.get(url, trust_env=False).status_code < 500
    except httpx2.TransportError:
        return False
