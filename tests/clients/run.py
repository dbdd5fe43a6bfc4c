"""Runs real clients through `tapdiff record -- COMMAND`, in both modes, against a scripted server. No model runs.
Then it tries real frameworks, and the tests of labels with every supported HTTP client.

    python -m tests.clients.run [--only WORD] [--node PATH]...

The clients are installed into build/clients on the first run, with uv and npm. They cannot leave this machine: the
environment names a proxy that refuses everything, and a client that tries it fails the run.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from string import Template

from tapdiff.tap.protocols.read import read_call
from tests.clients import run_frameworks
from tests.clients.installs import (
    INSTALLS,
    NO_TELEMETRY,
    install_node_packages,
    node_version,
    python_version,
    python_with,
)
from tests.support import traffic
from tests.support.cli import tapdiff
from tests.support.origin import Authority, Origin, unused_port
from tests.support.recording import environment, stored

HERE = Path(__file__).parent
SDK_PACKAGES = ["openai", "openai-agents", "langchain-openai", "websockets"]
# What the tests of labels need, with the HTTP clients that tapdiff's own environment lacks.
LABEL_PACKAGES = ["pytest", "pytest-xdist", "requests", "h2", "httpx", "aiohttp", "uvloop"]
ANSWER = "Hello from the script."
FIRST_NODE_WITH_PROXIES = 24


@dataclass
class Client:
    name: str
    command: list
    protocols: set[str]
    websocket: bool = False
    ignores_proxies: bool = False
    is_codex: bool = False


def clients(sdk_python, nodes):
    def python(title, package, client, protocols, **traits):
        command = [sdk_python, HERE / "python_app.py", client]
        return Client(title.format(python_version(sdk_python, package)), command, protocols, **traits)

    shutil.copy(HERE / "node_app.mjs", INSTALLS)  # Node looks for packages beside the script
    both, responses = {"chat", "responses"}, {"responses"}
    yield python("Python SDK {}", "openai", "sdk", both)
    yield python("Python SDK {}, WebSocket", "openai", "sdk_websocket", responses, websocket=True)
    yield python("Agents SDK {}", "openai-agents", "agents", responses)
    yield python("LangChain OpenAI {}", "langchain-openai", "langchain", both)
    for node in nodes:
        major = int(subprocess.check_output([node, "--version"], text=True).lstrip("v").split(".")[0])
        name, command = f"Node SDK {node_version('openai')}, Node {major}", [node, INSTALLS / "node_app.mjs"]
        yield Client(name, command, both, ignores_proxies=major < FIRST_NODE_WITH_PROXIES)
    codex = [INSTALLS / "node_modules/.bin/codex", "exec", "--skip-git-repo-check", "--ephemeral", "Say hello."]
    name = f"Codex CLI {node_version('@openai/codex')}"
    yield Client(name, codex, responses, is_codex=True)
    yield Client(f"{name}, WebSocket", codex, responses, websocket=True, is_codex=True)


def answer(peer):
    if "upgrade" in peer.headers:
        for message in peer.messages():
            output = [] if message.get("generate") is False else [ANSWER]
            for event in traffic.response_events(traffic.response(*output)):
                peer.say(event)
    elif peer.command == "POST":
        on_chat = peer.path.endswith("/chat/completions")
        chat, responses = traffic.completion(ANSWER), traffic.response(ANSWER)
        peer.begin()
        peer.chunks(*map(traffic.frame, traffic.chat_chunks(chat) if on_chat else traffic.response_events(responses)))
        peer.chunks(b"")
    else:
        peer.reply(404, traffic.api_error("The script has no such route."))


def record(client, forward, folder):
    """What `record` printed and returned, and the hosts elsewhere that the client asked for."""
    authority = Authority(folder)
    with unused_port() as free:
        port = free.getsockname()[1]
    with Origin(answer, authority.server()) as origin, Origin(lambda peer: peer.reply(403, {})) as fence:
        env = environment(HOME=folder, HTTPS_PROXY=fence.url, HTTP_PROXY=fence.url, **NO_TELEMETRY)
        # The app is set up as if the scripted server were its provider. It is `record` that must divert it.
        env |= dict.fromkeys(["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"], str(authority.pem))
        env |= {"OPENAI_BASE_URL": origin.base_url, "CODEX_HOME": str(folder)}
        options = [] if forward else ["--upstream", origin.base_url, "--port", port]
        if client.is_codex:
            base_url = origin.base_url if forward else f"http://127.0.0.1:{port}/v1"
            settings = {"base_url": base_url, "websockets": json.dumps(client.websocket)}
            (folder / "config.toml").write_text(Template((HERE / "codex.toml").read_text()).substitute(settings))
        done = tapdiff("record", "c", *options, "--", *client.command, env=env, cwd=folder, stdin=subprocess.DEVNULL)
    return done, [line for line, _ in fence.requests]


def outcome(client, forward):
    with tempfile.TemporaryDirectory() as name:
        done, elsewhere = record(client, forward, Path(name))
        capture = Path(name) / "c"  # `record` removes it if it stayed empty
        exchanges = stored(capture) if capture.exists() else []
        calls = [call for call in map(read_call, exchanges) if call.response.output_text == ANSWER]
    assert not elsewhere, f"{client.name} tried to reach {elsewhere}"
    assert ANSWER in done.stdout, done.stderr
    if forward and client.ignores_proxies:
        assert (done.returncode, "ignores proxy variables" in done.stderr) == (2, True), done.stderr
        return "passes the proxy by, and record says so"
    assert done.returncode == 0, done.stderr
    assert {(call.protocol, bool(call.socket)) for call in calls} == {(p, client.websocket) for p in client.protocols}
    assert "  error  " not in done.stderr, done.stderr
    return "recorded"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", metavar="WORD", help="the clients whose name holds this")
    parser.add_argument("--node", action="append", metavar="PATH", help="default: node, from PATH")
    options = parser.parse_args()
    sdk_python = python_with("venv", SDK_PACKAGES + LABEL_PACKAGES)
    install_node_packages()
    print("| Client | With `--upstream` | As a forward proxy |\n| --- | --- | --- |")
    for client in clients(sdk_python, options.node or ["node"]):
        if options.only.lower() in client.name.lower():
            print(f"| {client.name} | {outcome(client, forward=False)} | {outcome(client, forward=True)} |", flush=True)
    print("\n| Framework | Unchanged | Moved to Responses | With a lost prompt |\n| --- | --- | --- | --- |")
    for framework in run_frameworks.FRAMEWORKS:
        if options.only.lower() in framework.name.lower():
            print(run_frameworks.row(framework), flush=True)
    if options.only.lower() in "labels":
        labels = [sys.executable, "-m", "pytest", "-q", HERE.parent / "e2e" / "test_record_labels.py"]
        subprocess.run(labels, env=environment(LABELLED_PYTHON=sdk_python), check=True)


if __name__ == "__main__":
    main()
