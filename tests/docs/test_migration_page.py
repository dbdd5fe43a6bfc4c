"""Runs docs/migration.md from top to bottom. Only the model is scripted."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from examples.scripted_server import ScriptedServer
from tests.support.cli import TAPDIFF
from tests.support.recording import environment

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "migration.md").read_text(encoding="utf-8")


def test_every_command_ends_as_the_page_says(tmp_path):
    shutil.copytree(ROOT / "examples" / "order_assistant", tmp_path, dirs_exist_ok=True)
    printed = {}
    with ScriptedServer() as server:
        variables = environment(
            OPENAI_BASE_URL=server.base_url, PATH=f"{TAPDIFF.parent}{os.pathsep}{os.environ['PATH']}"
        )
        for language, block in re.findall(r"^```(sh|toml)\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE):
            if language == "toml":
                (tmp_path / "tapdiff.toml").write_text(block)
                continue
            for line in block.splitlines():
                done = subprocess.run(
                    line, shell=True, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=300
                )
                assert done.returncode == line.endswith("# status 1"), f"{line}\n{done.stdout}{done.stderr}"
                printed[line] = done.stdout

    hasty, canary = (text for line, text in printed.items() if line.endswith("# status 1"))
    promised = re.findall(r"^\|[^|]+\| `([a-z-]+)` \|", PAGE, re.MULTILINE)
    assert sorted(re.findall(r"^  (\S+) · id ", hasty, re.MULTILINE)) == sorted(promised)
    assert "too-few-calls" in canary
    assert all((tmp_path / name).stat().st_size for name in ("report.html", "tapdiff.xml", "comment.md"))
