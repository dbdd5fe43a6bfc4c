"""Record the order assistant's tests before and after a hasty migration, and compare. `make demo` runs this."""

import argparse
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from scripted_server import ScriptedServer

TESTS = Path(os.path.relpath(Path(__file__).parent / "order_assistant" / "test_orders.py"))
PACE_SECONDS = 0.01
FOUND_FAULTS = 1  # the exit status of `compare`


def environment() -> dict[str, str]:
    """The user's environment, less anything that holds their key or could send a call off this machine."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith("OPENAI_") and not name.upper().endswith("_PROXY")
    }
    return kept | {"OPENAI_API_KEY": "no-key-needed", "NO_PROXY": "127.0.0.1,localhost"}


def step(title: str, *command: str | Path) -> int:
    print(f"\n== {title}\n$ {shlex.join(map(str, command))}", flush=True)
    return subprocess.run(command, env=environment(), check=False).returncode


def demonstrate(tapdiff: str, folder: Path) -> None:
    before, after, report, result = (folder / name for name in ("before", "after", "report.html", "report.json"))
    python = os.path.relpath(sys.executable) if Path(sys.executable).is_relative_to(Path.cwd()) else sys.executable

    with ScriptedServer(pace=PACE_SECONDS) as server:
        print(f"The provider is a scripted server at {server.base_url}. No model runs, and no key is used.")
        for title, capture, app in [
            ("Before: the order assistant on Chat Completions", before, "on_chat"),
            ("After: the same assistant, hastily migrated to Responses", after, "on_responses_hasty"),
        ]:
            tests = (python, "-m", "pytest", "-q", TESTS, f"--assistant={app}")
            if status := step(title, tapdiff, "record", capture, "--upstream", server.base_url, "--", *tests):
                sys.exit(f"The demo failed: record exited with status {status}.")

    status = step("What changed?", tapdiff, "compare", before, after, "--html", report, "--json", result)
    if status != FOUND_FAULTS or not (report.is_file() and result.is_file()):
        sys.exit(f"The demo failed: compare should report the planted mistakes, but exited with status {status}.")

    findings = json.loads(result.read_bytes())["findings"]
    if not any(finding["tests"] and finding["call_sites"] for finding in findings):
        sys.exit("The demo failed: no finding names its test and its line.")

    severities = [finding["severity"] for finding in findings]
    counts = f"errors: {severities.count('error')}, warnings: {severities.count('warning')}"
    print(f"\nVerdict: the migration fails ({counts}), as it should, though its own tests pass.")
    print(f"Report:  {report.resolve()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder for the two captures and the report")
    parser.add_argument("--tapdiff", default="tapdiff", help="the command to run (default: tapdiff, from PATH)")
    options = parser.parse_args()
    demonstrate(options.tapdiff, options.folder)
