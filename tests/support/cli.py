"""Runs the installed command, as a user does."""

import json
import sys
from pathlib import Path

from tests.support.processes import TAPDIFF, run

# The registry searches the package's path, so this is the same as copying the folder there.
_ADD_TOY_PROTOCOL = f"""
from tapdiff.tap import protocols
protocols.__path__.append({str(Path(__file__).with_name("protocols"))!r})
"""


def tapdiff(*arguments, **options):
    return run([TAPDIFF, *arguments], **options)


def with_toy_protocol(*arguments, **options):
    code = f"{_ADD_TOY_PROTOCOL}from tapdiff.cli import main; main()"
    return run([sys.executable, "-c", code, *arguments], before_imports=_ADD_TOY_PROTOCOL, **options)


def reported(*arguments, **options):
    """The JSON report of `check`, `compare`, `gateway` or `probe`."""
    done = tapdiff(*arguments, "--json", "-", **options)
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)
