"""The examples in docs/python-api.md and docs/configuration.md work."""

import re
import shutil
from pathlib import Path

from tapdiff.config import load_options

ROOT = Path(__file__).parents[2]


def example(page, language):
    return re.search(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.S | re.M)[1]


def test_the_python_example_runs_on_the_sample_captures(tmp_path, monkeypatch):
    for name in ("sample-before", "sample-after"):
        shutil.copytree(ROOT / "captures" / name, tmp_path / "captures" / name)
    monkeypatch.chdir(tmp_path)
    exec(example("python-api.md", "python"), names := {})
    errors = {finding.rule for finding in names["report"].findings if finding.severity == "error"}
    assert errors == {"system-prompt-lost", "parameter-lost"}
    assert names["extra_tokens"].sum() > 0
    assert "system-prompt-lost" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_configuration_example_loads(tmp_path):
    (tmp_path / "tapdiff.toml").write_text(example("configuration.md", "toml"))
    options = load_options(tmp_path / "tapdiff.toml")
    assert (options.thresholds.min_paired, options.prices["in-house-*"].cached) == (0.9, 0.1)
