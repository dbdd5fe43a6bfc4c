"""The worked example in docs/architecture.md works, and the files that the page names exist."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")


def test_the_example_rule_passes_its_example_test():
    rule, test = re.findall(r"^```python\n(.*?)^```", PAGE, re.S | re.M)
    # In a process of its own, since a declared rule stays registered.
    done = subprocess.run([sys.executable, "-c", rule + test], cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_every_path_on_the_page_exists():
    paths = re.findall(r"`((?:tap|analysis|tapdiff|templates|tests)/[\w/.]*)`", PAGE)
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []
