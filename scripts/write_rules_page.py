"""Writes docs/rules.md from the rules. A test fails when the page is stale."""

from pathlib import Path

from tapdiff.explain.rule_docs import markdown

if __name__ == "__main__":
    (Path(__file__).parent.parent / "docs" / "rules.md").write_text(markdown(), encoding="utf-8")
