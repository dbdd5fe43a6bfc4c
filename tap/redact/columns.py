"""Values in a table's column whose heading names a credential: CSV, Markdown, and what a database prints."""

import re
from collections.abc import Iterator

from tapdiff.tap.redact.strings import Found
from tapdiff.tap.redact.table import Pattern
from tapdiff.tap.redact.values import NameKind, is_cut_when_repeated, looks_like_key, name_kind

_LINES_BYTES = 600  # how far back the headings and the line above them are sought
_NAME = "(?i:password|secret|token|key)"
_HEADINGS = re.compile(rb"[\w \t.|-]*\|[\w \t.|-]*|[\w \t.-]+(?:,\w[\w .-]*)+")
_LINE = re.compile(rb"[^\r\n]+")


def _in_columns(match: re.Match[bytes]) -> Iterator[Found]:
    text = match.string
    *above, headings = re.split(rb'[\n"]', text[max(match.start() - _LINES_BYTES, 0) : match.start("rows")].rstrip())
    separator = b"|" if b"|" in headings else b","
    if not _HEADINGS.fullmatch(headings) or (above and separator in above[-1]):  # it is then one of the rows
        return
    kinds = [name_kind(heading.strip().decode()) for heading in headings.split(separator)]
    for row in _LINE.finditer(text, *match.span("rows")) if max(kinds) >= NameKind.TOKEN else ():
        cells, at = row[0].split(separator), row.start()
        for cell, kind in zip(cells, kinds, strict=True) if len(cells) == len(kinds) else ():
            if _is_secret(value := cell.strip(b" `"), kind):
                yield Found(start := at + cell.index(value), start + len(value), has_echoes=True)
            at += len(cell) + 1


def _is_secret(cell: bytes, kind: NameKind) -> bool:
    if kind < NameKind.TOKEN or b" " in cell:
        return False
    return (is_cut_when_repeated if kind is NameKind.PASSWORD else looks_like_key)(cell.decode(errors="replace"))


COLUMN = Pattern(
    "column",
    rf"{_NAME}(?:,\w| *\|)|[,|][\w ]{{0,24}}{_NAME} *(?:[\r\n]|\\+[rn])",
    r'[^\r\n"]{1,300}+\r?\n(?P<rows>(?:(?=[^\r\n"]*?[,|+])[^\r\n"]++(?:\r?\n)?)++)',
    _in_columns,
)
