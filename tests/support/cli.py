"""Runs the installed command, as a user does."""

import json
import subprocess
import sys
from pathlib import Path

TAPDIFF = Path(sys.executable).with_name("tapdiff")


def tapdiff(*arguments, **options):
    command = [TAPDIFF, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=300, **options)


def reported(*arguments, **options):
    """The JSON report of `check`, `compare`, `gateway` or `probe`."""
    done = tapdiff(*arguments, "--json", "-", **options)
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)
