"""`tapdiff snapshot`"""

from pathlib import Path
from typing import Annotated

import typer

Prune = Annotated[
    bool,
    typer.Option(
        "--prune", help="Delete the files of tests that made no call in this run. Use it only after running all tests."
    ),
]


def command(
    capture: Annotated[str, typer.Argument(help="A capture, or a file or folder that `import` reads.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="A new folder, or the snapshot to update.")
    ],
    prune: Prune = False,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Read `redact` and `pair-by` from this file instead of tapdiff.toml."),
    ] = None,
) -> None:
    """Write a capture as text for git, with a file for each test or conversation.

    Runs that differ only in ids, times and order give the same files. A snapshot works wherever a capture does.

    \b
    Examples:
      tapdiff snapshot captures/before -o snapshots
      tapdiff test snapshots -- pytest
    """
    from tapdiff.analysis.report.escaping import one_line
    from tapdiff.cli.output import read_source, remark
    from tapdiff.config import load_options
    from tapdiff.snapshot.folder import files_of, require_snapshot_folder, update_folder

    require_snapshot_folder(output)
    options = load_options(config)
    recorded = read_source(capture, options)
    files = files_of(recorded, options)
    for notice in recorded.notices:
        remark(f"left out: {notice.message}")
    for line in update_folder(output, files, prune=prune).lines():
        typer.echo(one_line(line))
