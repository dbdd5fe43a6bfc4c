"""Installs the clients into build/clients, each set of Python packages in an environment of its own."""

import json
import subprocess
import sys
from pathlib import Path

INSTALLS = Path(__file__).parents[2] / "build" / "clients"
NODE_PACKAGES = ["openai", "@openai/codex", "ai", "@ai-sdk/openai", "zod"]
# The Vercel AI SDK, pydantic-ai and LlamaIndex send none unless the app sets it up.
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}


def python_with(name, packages):
    """Return the Python of an environment that has these packages, and not tapdiff."""
    uv, python = [sys.executable, "-m", "uv", "--quiet"], INSTALLS / name / "bin" / "python"
    if not python.exists():
        subprocess.run([*uv, "venv", "--python", sys.executable, INSTALLS / name], check=True)
    subprocess.run([*uv, "pip", "install", "--python", python, *packages], check=True)
    return python


def install_node_packages():
    if not all((INSTALLS / "node_modules" / package).exists() for package in NODE_PACKAGES):
        subprocess.run(["npm", "install", "--no-audit", "--no-fund", "--prefix", INSTALLS, *NODE_PACKAGES], check=True)


def python_version(python, package):
    code = f"import importlib.metadata as m; print(m.version('{package}'))"
    return subprocess.check_output([python, "-c", code], text=True).strip()


def node_version(package):
    return json.loads((INSTALLS / "node_modules" / package / "package.json").read_bytes())["version"]
