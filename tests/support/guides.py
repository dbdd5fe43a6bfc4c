"""Runs the commands of a page in docs/, as its reader would."""

import os
import re
from pathlib import Path

from tests.support.processes import TAPDIFF, run
from tests.support.recording import environment

ROOT = Path(__file__).parents[2]


def shell(command, folder, forked=False, **variables):
    """Return what a command prints. It must pass, unless it ends in `# status 1`."""
    path = f"{TAPDIFF.parent}{os.pathsep}{os.environ['PATH']}"
    variables = environment(PATH=path, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1, **variables)
    if forked:  # the shell only splits and expands the words
        words = run(["bash", "-ec", f"printf '%s\\n' {command}"], cwd=folder, env=variables).stdout.splitlines()
        done = run([TAPDIFF, *words[1:]], cwd=folder, env=variables)
    else:
        done = run(["bash", "-ec", command], cwd=folder, env=variables)
    assert done.returncode == int(command.endswith("# status 1")), f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def follow(page, folder, **variables):
    """Return each command of a page's `sh` blocks with what it printed. A `toml` block becomes tapdiff.toml."""
    printed, finding_id = [], ""
    for language, block in re.findall(r"^```(sh|toml)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        if language == "toml":
            (folder / "tapdiff.toml").write_text(block)
            continue
        for line in block.splitlines():
            # The first use of each of tapdiff's commands starts from nothing, which proves that its imports work.
            start = re.fullmatch(r"(tapdiff \w+ )[^|&;<>]*", line)
            forked = start and any(earlier.startswith(start[1]) for earlier, _ in printed)
            printed.append((line, text := shell(line.replace("FINDING_ID", finding_id), folder, forked, **variables)))
            if offered := re.search(r"tapdiff accept \S+ \S+ (\w+)", text):
                finding_id = offered[1]
    return printed


def rules_in(report):
    return sorted(re.findall(r"^  (\S+) · id ", report, re.MULTILINE))
