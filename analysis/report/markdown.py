"""The result as a pull request comment."""

from collections.abc import Iterable, Sequence

from tapdiff.analysis.findings.finding import Finding
from tapdiff.analysis.findings.formatting import clipped, counted, listed
from tapdiff.analysis.findings.options import ACCEPTED_FILE
from tapdiff.analysis.findings.result import Result, Table
from tapdiff.analysis.report.brevity import shown_measures, shown_tables
from tapdiff.analysis.report.escaping import markdown_block, markdown_cell, markdown_code, markdown_prose
from tapdiff.analysis.report.messages import (
    accept_command,
    calls_label,
    evidence_lines,
    is_prominent,
    severity_label,
    tests_of,
    verdict,
)
from tapdiff.analysis.report.sharing import for_report

# GitHub refuses a comment of more than 65,536 characters. The rest is room for what a workflow adds.
MAX_BYTES = 60_000
_APPENDIX_BYTES = 20_000  # tables never crowd out findings, nor findings the totals
_FRAME_BYTES = 1_000  # folds, and the lines that say what was left out
_SENTENCE_LENGTH = 1_000
_CELL_LENGTH = 200
_MOST_ROWS = 60
_MOST_NAMED = 5  # tests or call sites of one finding
_MOST_IDS = 100  # in the command that accepts findings
_FAILS = "❌"
_MARKS = {"error": "⚠️", "warning": "⚠️", "note": "🔹", "already there": "▫️", "fixed": "✅"}


def render_markdown(result: Result, *, content: bool = False) -> str:
    result = for_report(result, content=content)
    mark = "✅" if result.passed else "❌"
    head = [
        f"## {mark} tapdiff {result.command}: {verdict(result)}",
        *_what_to_do(result, content),
        _prose(result.scope),
    ]
    sections = [*_accepted(result), *_measures(result), *_caveats(result), *map(_table, shown_tables(result))]
    appendix = _fitting(sections, _APPENDIX_BYTES)

    def prominent(finding: Finding) -> bool:
        return is_prominent(finding, result)

    findings = sorted(result.findings, key=lambda finding: not prominent(finding))
    room = MAX_BYTES - _FRAME_BYTES - sum(map(_size, head + appendix))
    blocks = _fitting((_finding(finding, result, content) for finding in findings), room)
    unfolded = sum(map(prominent, findings))
    body = blocks[:unfolded]
    if rest := blocks[unfolded:]:
        body.append(_fold(counted(len(rest), "more finding" if body else "finding"), *rest))
    lacking = [counted(len(findings) - len(blocks), "finding"), counted(len(sections) - len(appendix), "section")]
    if left_out := listed(amount for amount in lacking if not amount.startswith("0")):
        appendix.append(f"**{left_out} did not fit in a comment.** `--html` and `--json` have them all.")
    return "\n\n".join(head + body + appendix) + "\n"


def _size(block: str) -> int:
    return len(block.encode()) + len("\n\n")


def _fitting(blocks: Iterable[str], room: int) -> list[str]:
    kept = []
    for block in blocks:
        if (room := room - _size(block)) < 0:
            break
        kept.append(block)
    return kept


def _prose(text: str) -> str:
    return markdown_prose(clipped(text, _SENTENCE_LENGTH))


def _fold(summary: str, *blocks: str) -> str:
    """The summary is HTML, so it must be our own words."""
    return "\n\n".join([f"<details><summary>{summary}</summary>", *blocks, "</details>"])


def _what_to_do(result: Result, content: bool) -> list[str]:
    if not (failing := list(filter(result.fails, result.findings))):
        return []
    advice = "Fix the finding below." if len(failing) == 1 else f"Fix the {len(failing):,} findings marked {_FAILS}."
    if command := accept_command(failing[:_MOST_IDS], result, content=content):
        accept = f"If a change is meant, accept it and commit `{ACCEPTED_FILE}`:"
        return [f"{advice} {accept}", markdown_block(command, "sh")]
    return [advice]


def _finding(finding: Finding, result: Result, content: bool) -> str:
    word = severity_label(finding)
    mark = _FAILS if result.fails(finding) else _MARKS[word]
    blocks = [f"{mark} **{_prose(finding.title)}** ({word})", _prose(finding.message)]
    if word == finding.severity:
        evidence = "\n".join(evidence_lines(finding, result))
        blocks += [evidence and markdown_block(evidence), f"**Fix ({finding.party}):** {_prose(finding.hint)}"]
    places = {"Tests": tests_of(finding, content=content), "Called from": finding.call_sites}
    facts = [f"{name}: {listed(map(_code, values), _MOST_NAMED)}" for name, values in places.items() if values]
    reference = [_code(finding.rule), finding.id and f"id {_code(finding.id)}", _prose(calls_label(finding, result))]
    facts.append(" · ".join(filter(None, reference)))
    return "\n\n".join(filter(None, [*blocks, "\n".join(f"- {fact}" for fact in facts)]))


def _code(text: str) -> str:
    return markdown_code(clipped(text, _CELL_LENGTH))


def _accepted(result: Result) -> list[str]:
    lines = [f"- {_prose(one.title)} ({_code(one.rule)}): {_prose(one.accepted)}" for one in result.accepted]
    if lines[_MOST_ROWS:]:
        lines[_MOST_ROWS:] = [f"- and {len(lines) - _MOST_ROWS:,} more"]
    return ["### Accepted\n\n" + "\n".join(lines)] if lines else []


def _rows(rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cells(texts: Iterable[str]) -> list[str]:
    return [markdown_cell(clipped(text, _CELL_LENGTH)) for text in texts]


def _measures(result: Result) -> list[str]:
    if not (measures := shown_measures(result)):
        return []
    sides = range(len(measures[0].values))
    compared = len(sides) > 1
    titles = [*(side.label for side in result.sides), "change"] if compared else ["total"]
    rows = [
        [
            *_cells([f"{measure.title} ({measure.note})" if measure.note else measure.title]),
            *map(measure.text, sides),
            *[measure.change] * compared,
        ]
        for measure in measures
    ]
    table = _rows([["", *_cells(titles)], [":--", *["--:"] * len(titles)], *rows])
    return [f"### Tokens, cost and time\n\n{table}" if compared else _fold("Tokens, cost and time", table)]


def _caveats(result: Result) -> list[str]:
    blocks = []
    if result.not_checked:
        blocks.append("### Not checked\n\n" + "\n".join(f"- {_prose(sentence)}" for sentence in result.not_checked))
    if result.ignored:
        rules = dict.fromkeys(
            markdown_code(one.rule) + (f" ({_prose(one.ignored_by)})" if one.ignored_by else "")
            for one in result.ignored
        )
        blocks.append(f"**Ignored:** {listed(rules, most=20)}")
    return blocks


def _table(table: Table) -> str:
    rows = [_cells(cell.text for cell in row) for row in table.rows[:_MOST_ROWS]]
    blocks = [_rows([_cells(table.columns), ["---"] * len(table.columns), *rows])]
    if more := len(table.rows) - len(rows):
        blocks.append(f"`--html` and `--json` have {counted(more, 'more row')}.")
    if table.note:
        blocks.append(_prose(table.note))
    if table.brief:
        blocks = [_prose(table.brief), *([_fold(counted(len(table.rows), "row"), *blocks)] if table.rows else [])]
    return "\n\n".join([f"### {_prose(table.title)}", *blocks])
