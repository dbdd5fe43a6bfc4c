"""Writes the columns at the end of docs/tables.md from tap/store/schema.py."""

from pathlib import Path

from tapdiff.tap.store.schema import TABLES

PAGE = Path(__file__).parent.parent / "docs" / "tables.md"
MARK = "<!-- The rest is generated from tap/store/schema.py by scripts/write_table_docs.py. -->\n"


def page() -> str:
    lines = [PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK]
    for name, table in TABLES.items():
        lines += [f"### {name}", "", f"One row for each {table.row}.", ""]
        lines += ["| Column | Type | Meaning |", "| --- | --- | --- |"]
        lines += [*(f"| `{column.name}` | {column.type} | {column.meaning} |" for column in table.columns), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
