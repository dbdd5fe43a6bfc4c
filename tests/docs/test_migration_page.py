"""Runs docs/migration.md from top to bottom. Only the model is scripted."""

import re
import shutil

from examples.scripted_server import ScriptedServer
from tests.support.guides import ROOT, follow, rules_in

PAGE = (ROOT / "docs" / "migration.md").read_text(encoding="utf-8")


def test_every_command_ends_as_the_page_says(tmp_path):
    shutil.copytree(ROOT / "examples" / "order_assistant", tmp_path, dirs_exist_ok=True)
    with ScriptedServer() as server:
        printed = follow(PAGE, tmp_path, OPENAI_BASE_URL=server.base_url)

    hasty, raised, canary = (text for line, text in printed if line.endswith("# status 1"))
    assert rules_in(hasty) == sorted(re.findall(r"^\|[^|]+\| `([a-z-]+)` \|", PAGE, re.MULTILINE))
    assert "Called from: on_responses_hasty.py" in hasty
    assert rules_in(raised) == ["parameter-changed"]
    assert "too-few-calls" in canary
    assert all((tmp_path / name).stat().st_size for name in ("report.html", "tapdiff.xml", "comment.md"))
