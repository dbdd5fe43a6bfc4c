"""Edits tapdiff-accepted.toml as text, so that comments and layout stay as the team wrote them."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path

from tapdiff.analysis.findings.options import AcceptedEntry
from tapdiff.analysis.report.escaping import printable_json
from tapdiff.config import accepted_entries, read_text
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.store.folder import replacing

_HEADING = """\
# Differences that are meant. `tapdiff compare` passes exactly these, and no others.
# `tapdiff accept` adds entries and keeps your comments. To take one back, delete it.
"""


def add_entries(path: Path, entries: Sequence[AcceptedEntry]) -> None:
    text = read_text(path) if path.exists() else _HEADING
    added = "".join(f"\n{entry_text(entry)}" for entry in entries)
    _save(path, text.removesuffix("\n") + "\n" + added, [*accepted_entries(text, path), *entries])


def remove_entries(path: Path, entries: Collection[AcceptedEntry]) -> None:
    """Remove each entry's own lines. The comments above and below it stay."""
    text, unwanted = read_text(path), _as_written(entries)
    lines, present = text.split("\n"), accepted_entries(text, path)
    ends = [*(entry.line - 1 for entry in present[1:]), len(lines)]
    for entry, end in reversed(list(zip(present, ends, strict=False))):
        if entry.as_written in unwanted and entry.line:
            start = entry.line - 1
            last = max(number for number in range(start, end) if lines[number].strip()[:1] not in ("", "#"))
            follows_blank_line = start > 0 and not lines[start - 1].strip()
            del lines[start - follows_blank_line : last + 1]
    _save(path, "\n".join(lines), [entry for entry in present if entry.as_written not in unwanted])


def entry_text(entry: AcceptedEntry) -> str:
    values = {
        "rule": entry.rule,
        "field": entry.field,
        "question": entry.question,
        "follows": entry.follows or "",
        "diff": entry.diff,
        "reason": entry.reason,
    }
    return "[[accepted]]\n" + "".join(f"{key} = {_toml(value)}\n" for key, value in values.items() if value != "")


def _toml(value: str | tuple[str, ...]) -> str:
    if isinstance(value, tuple):
        return "[\n" + "".join(f"  {_toml(line)},\n" for line in value) + "]"
    if '"' in value and "'" not in value and value.isprintable():
        return f"'{value}'"  # JSON is easier to review without backslashes
    return printable_json(json.dumps(value, ensure_ascii=False))  # TOML has all the escapes that this writes


def _as_written(entries: Collection[AcceptedEntry]) -> set[AcceptedEntry]:
    return {entry.as_written for entry in entries}


def _save(path: Path, text: str, expected: Collection[AcceptedEntry]) -> None:
    """Replace the file in one step, if the new text has exactly the entries that it should have."""
    try:
        is_right = _as_written(accepted_entries(text, path)) == _as_written(expected)
    except TapdiffError:
        is_right = False
    if not is_right:
        raise TapdiffError(f"{path} was not changed: to let tapdiff edit it, begin each entry with a line [[accepted]]")
    target = path.resolve()
    if target.exists() and b"\r\n" in target.read_bytes():
        text = text.replace("\n", "\r\n")
    with replacing(target, private=False) as file:
        file.write(text.encode())
