"""The commands of docs/ci.md and of its example's workflow and compose file work. The model is scripted."""

import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
import yaml

from examples.scripted_server import ScriptedServer
from tests.support.guides import ROOT, follow, shell

EXAMPLE = ROOT / "examples/helpdesk"
PAGE = (ROOT / "docs/ci.md").read_text(encoding="utf-8")
WORKFLOW = EXAMPLE / ".github/workflows/tapdiff.yml"


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(EXAMPLE, tmp_path / "helpdesk", ignore=shutil.ignore_patterns(".tapdiff", "__pycache__"))


def test_every_command_of_the_guide(project):
    with ScriptedServer() as model:
        printed = "".join(text for _, text in follow(PAGE, project, OPENAI_BASE_URL=model.base_url))
    assert re.search(r"Called from: .*", PAGE)[0] in printed
    assert "Snapshot snapshots: 1 file added." in printed
    assert "PASS  1 accepted. Compared 7 pairs" in printed


def test_the_workflow_passes_on_the_committed_snapshot(project):
    """Its steps that install need the network, and scripts/prove-install.sh covers that."""
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["gate"]["steps"]
    gate, summary = (step["run"] for step in steps if "run" in step and step["name"] != "Install")
    assert gate in PAGE
    for command in (gate, summary):
        shell(command, project, GITHUB_ACTIONS="true", GITHUB_STEP_SUMMARY=project / "summary.md")
    assert "The shop is in Leeds" in (project / "summary.md").read_text()
    names = [case.get("name") for case in ElementTree.parse(project / "report.xml").iter("testcase")]
    assert sum("test_" in name for name in names) == 3


def test_the_compose_files_command_passes(project):
    command = yaml.safe_load((project / "compose.yaml").read_text())["services"]["gate"]["command"]
    assert "PASS  1 accepted" in shell(command, project)


@pytest.mark.parametrize(
    "command", [("actionlint", WORKFLOW), ("docker-compose", "-f", EXAMPLE / "compose.yaml", "config", "--quiet")]
)
def test_the_files_are_valid(command):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    subprocess.run(command, check=True)
