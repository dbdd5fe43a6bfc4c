"""Takes an app on each real framework through record, snapshot, serve, test and compare. The model is scripted.

Each app has two tests, and each test makes two calls: one that asks for a tool, and one with the tool's result.
"""

import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from examples.scripted_server import ScriptedServer
from tapdiff.tap.protocols.read import read_call
from tests.clients.installs import INSTALLS, NO_TELEMETRY, node_version, python_version, python_with
from tests.support.cli import reported, tapdiff
from tests.support.origin import Origin
from tests.support.recording import environment, stored

APPS = Path(__file__).with_name("frameworks")
TESTS = ("test_plain", "test_async")  # the second is the one that LOSE_PROMPT breaks
CALLS_IN_A_TEST = 2


@dataclass
class Framework:
    name: str
    app: str
    packages: list[str]  # the first gives the version
    # What `compare` finds in the move to Responses, where the framework really sends something else. None: no such API.
    migration_findings: set[str] | None

    @property
    def is_python(self):
        return self.app.endswith(".py")


FRAMEWORKS = [
    # Its tools lose `additionalProperties: false`.
    Framework("LlamaIndex", "llamaindex_app.py", ["llama-index-core", "llama-index-llms-openai"], {"tool-changed"}),
    # These three omit `store`, which on Responses means true.
    Framework("pydantic-ai", "pydantic_ai_app.py", ["pydantic-ai-slim[openai]"], {"storage-changed"}),
    Framework("LangGraph", "langgraph_app.py", ["langgraph", "langchain", "langchain-openai"], {"storage-changed"}),
    Framework("Vercel AI SDK", "vercel_app.mjs", ["ai"], {"storage-changed"}),
    Framework("aisuite", "aisuite_app.py", ["aisuite[openai]"], None),
]


class Trial:
    """One framework's app, set up in a folder."""

    def __init__(self, framework, folder, fence):
        self.framework, self.folder = framework, folder
        self.env = environment(HOME=folder, HTTPS_PROXY=fence.url, **NO_TELEMETRY)
        if framework.is_python:
            python = python_with(framework.name.lower(), ["pytest", *framework.packages])
            self.version = python_version(python, framework.packages[0].partition("[")[0])
            self.command = [python, "-m", "pytest", "-q", "suite.py"]
            shutil.copy(APPS / framework.app, folder / "app.py")
            for name in ("shop.py", "suite.py"):
                shutil.copy(APPS / name, folder)
            lines = enumerate((APPS / framework.app).read_text().splitlines(), 1)
            marked = {found[1]: number for number, line in lines if (found := re.search(r"call site of (\w+)", line))}
            self.labels = [(f"suite.py::{test}", f"app.py:{marked[test]}") for test in TESTS]
        else:
            self.version = node_version(framework.packages[0])
            self.command = ["node", shutil.copy(APPS / framework.app, INSTALLS)]
            self.labels = [(test, None) for test in TESTS]

    def run(self, capture, arguments, api="chat", status=0, **variables):
        """Run the app under a tapdiff command that writes `capture`, and check the calls in that."""
        env = self.env | {"API": api, **variables}
        done = tapdiff(*arguments, "--", *self.command, env=env, cwd=self.folder, stdin=subprocess.DEVNULL)
        assert done.returncode == status, done.stdout + done.stderr
        calls = [(call.test, call.call_site, call.protocol) for call in map(read_call, stored(self.folder / capture))]
        assert calls == [(*label, api) for label in self.labels for _ in range(CALLS_IN_A_TEST)], calls

    def snapshot(self, capture):
        """Write CAPTURE-snapshot, and return the text of its files."""
        tapdiff("snapshot", capture, "-o", f"{capture}-snapshot", cwd=self.folder).check_returncode()
        return {path.name: path.read_text() for path in (self.folder / f"{capture}-snapshot").iterdir()}

    def findings(self, before, after):
        """Return the errors and warnings of `compare`, by rule."""
        report = reported("compare", before, after, cwd=self.folder)
        assert len(report["pairs"]) == len(TESTS) * CALLS_IN_A_TEST and not report["unpaired"], report["pairs"]
        return {one["rule"]: one for one in report["findings"] if one["severity"] != "note"}

    def passes_when_unchanged(self, upstream):
        self.run("again", ["record", "again", "--upstream", upstream])
        assert self.snapshot("before") == self.snapshot("again")
        self.run("served", ["serve", "before", "-o", "served"])
        self.run("tested", ["test", "before-snapshot", "-o", "tested"])
        for before, after in (("before", "again"), ("before", "served"), ("before-snapshot", "tested")):
            assert not (found := self.findings(before, after)), found
        return "passes"

    def moves_to_responses(self):
        if (expected := self.framework.migration_findings) is None:
            return "has no Responses"
        self.run("moved", ["serve", "before-snapshot", "-o", "moved"], "responses")
        assert (found := self.findings("before", "moved")).keys() == expected, found
        return ", ".join(sorted(expected)) or "passes"

    def fails_with_a_lost_prompt(self, upstream):
        self.run("broken", ["record", "broken", "--upstream", upstream], LOSE_PROMPT="1")
        self.run("failed", ["test", "before-snapshot", "-o", "failed"], status=1, LOSE_PROMPT="1")
        test, site = self.labels[1]
        for before, after in (("before", "broken"), ("before-snapshot", "failed")):
            found = {rule: (one["tests"], one["call_sites"]) for rule, one in self.findings(before, after).items()}
            assert found == {"system-prompt-lost": ([test], [site] if site else [])}, found
        return ", ".join(filter(None, ["system-prompt-lost", test, site]))


def row(framework):
    """Return the framework's row of the table, having asserted all that it says."""
    with (
        tempfile.TemporaryDirectory() as folder,
        ScriptedServer() as model,
        Origin(lambda peer: peer.reply(403, {})) as fence,
    ):
        trial = Trial(framework, Path(folder), fence)
        trial.run("before", ["record", "before", "--upstream", model.base_url])
        cells = [
            f"{framework.name} {trial.version}",
            trial.passes_when_unchanged(model.base_url),
            trial.moves_to_responses(),
            trial.fails_with_a_lost_prompt(model.base_url),
        ]
    assert not fence.requests, f"{framework.name} tried to reach {[line for line, _ in fence.requests]}"
    return f"| {' | '.join(cells)} |"
