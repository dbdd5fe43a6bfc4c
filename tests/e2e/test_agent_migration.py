"""A real Agents SDK app, through the real recorder. Only the model is scripted."""

import asyncio

import pytest

from examples.scripted_server import ScriptedServer
from tests.support.cli import reported
from tests.support.recording import recording


@pytest.fixture
def record(tmp_path):
    from tests.e2e.agent_app import converse  # slow to import, and only one worker needs it

    def recorded(variant):
        if not (tmp_path / variant).exists():
            with recording(tmp_path / variant, "--upstream", server.base_url, "--quiet") as run:
                asyncio.run(converse(variant, run.settings["OPENAI_BASE_URL"]))
            assert run.process.returncode == 0, run.output
        return tmp_path / variant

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
