"""The commands of docs/ci.md and of its example's workflow and compose file work. The model is scripted."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from examples.scripted_server import ScriptedServer
from tests.support.cli import TAPDIFF
from tests.support.recording import environment

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/helpdesk"
PAGE = (ROOT / "docs/ci.md").read_text(encoding="utf-8")
WORKFLOW = EXAMPLE / ".github/workflows/tapdiff.yml"


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(EXAMPLE, tmp_path / "helpdesk", ignore=shutil.ignore_patterns(".tapdiff", "__pycache__"))


def shell(command, folder, **variables):
    path = f"{TAPDIFF.parent}{os.pathsep}{os.environ['PATH']}"
    variables = environment(PATH=path, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1, **variables)
    done = subprocess.run(["bash", "-ec", command], cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == int(command.endswith("# status 1")), f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def test_every_command_of_the_guide(project):
    finding_id, printed = "", ""
    with ScriptedServer() as model:
        for line in "".join(re.findall(r"^```sh\n(.*?)^```", PAGE, re.S | re.M)).splitlines():
            printed += shell(line.replace("FINDING_ID", finding_id), project, OPENAI_BASE_URL=model.base_url)
            finding_id = "".join(re.findall(r"tapdiff accept \S+ \S+ (\w+)", printed)[:1])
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
