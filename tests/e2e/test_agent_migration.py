"""A real Agents SDK app, through the real recorder. Only the model is scripted."""

import os
import sys
from pathlib import Path

import pytest

from examples.scripted_server import ScriptedServer
from tests.support.cli import reported, tapdiff

APP = Path(__file__).with_name("agent_app.py")


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agent")
    environment = {name: value for name, value in os.environ.items() if not name.upper().endswith("_PROXY")}
    environment |= {"OPENAI_API_KEY": "no-key-needed", "OPENAI_AGENTS_DISABLE_TRACING": "1"}

    def recorded(variant):
        if not (folder / variant).exists():
            command = ("--upstream", server.base_url, "--", sys.executable, APP, variant)
            done = tapdiff("record", folder / variant, *command, env=environment)
            assert done.returncode == 0, done.stderr
        return folder / variant

    with ScriptedServer() as server:
        yield recorded


def test_each_migration_gets_its_own_finding_and_a_faithful_one_none(record):
    expected = {
        "replayed": {},
        "chained": {},
        "no-instructions": {"system-prompt-lost": "error"},
        "no-history": {"history-lost": "error"},
        "doubled": {"history-added": "error"},
        "no-tool": {"tool-lost": "error"},
        "no-limit": {"parameter-lost": "error"},
    }
    reports = {variant: reported("compare", record("chat"), record(variant)) for variant in expected}
    found = {
        variant: {
            f["rule"]: f["severity"] for f in report["findings"] if f["severity"] != "note" and f["status"] == "new"
        }
        for variant, report in reports.items()
    }
    assert found == expected
    assert [len(reports[variant]["pairs"]) for variant in ("replayed", "chained")] == [7, 7]
