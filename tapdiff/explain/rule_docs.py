"""The rules' own words, for the terminal and for docs/rules.md."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tapdiff.analysis.findings.finding import Rule
from tapdiff.analysis.report.terminal import SEVERITY_STYLES
from tapdiff.explain.catalog import RULES_BY_COMMAND
from tapdiff.tap.protocols.registry import adapter

_INTRODUCTION = """\
# Rules

<!-- Generated from the rules by scripts/write_rules_page.py. -->

`tapdiff explain RULE` prints the same text, and `--ignore RULE` silences a rule. The other commands also run the
rules of `check` on their traffic.

| Severity | Meaning |
| --- | --- |
| `error` | The wire proves that something failed, was lost or contradicts itself |
| `warning` | Legal or survivable, but probably a mistake or a change in behaviour |
| `note` | Worth knowing; normal traffic has these |

Each rule gives its usual severity, and who is usually at fault. From one side of the wire a gateway cannot be told
from the provider behind it, so "server" is whatever answered. A failure that a retry or a fall-back to the other API
recovered from is a warning.

Where one fault causes others in the same call, only the cause is reported, and `--verbose` says what was left out and
why. Faults that are independent, such as a wrong request field and a broken stream, are all reported.
"""


def _families() -> Iterator[tuple[str, list[Rule]]]:
    for command, rules in RULES_BY_COMMAND.items():
        for family in dict.fromkeys(rule.family for rule in rules):
            yield f"{command}: {family.removeprefix(f'{command} ')}", [rule for rule in rules if rule.family == family]


def _paragraphs(rule: Rule) -> list[str]:
    return [paragraph.replace("\n", " ") for paragraph in rule.explanation.split("\n\n")]


def rule_list() -> RenderableType:
    width = max(len(rule.name) for _, rules in _families() for rule in rules)
    parts: list[RenderableType] = []
    for title, rules in _families():
        grid = Table.grid(padding=(0, 2))
        grid.add_column(min_width=width, no_wrap=True)
        grid.add_column(min_width=len("warning"), no_wrap=True)
        for rule in rules:
            grid.add_row(rule.name, Text(rule.severity, SEVERITY_STYLES[rule.severity]), Text(rule.summary))
        parts += [Text(title, "bold"), Padding(grid, (0, 0, 1, 2), expand=False)]
    return Group(*parts, Text("`tapdiff explain RULE` says more, and `--ignore RULE` silences one.", "dim"))


def rule_page(rule: Rule) -> RenderableType:
    family = next(title for title, rules in _families() if rule in rules)
    head = Text.assemble((rule.severity, SEVERITY_STYLES[rule.severity]), "  ", (rule.name, "bold"), f"   {family}")
    body = Text.assemble("\n\n".join(_paragraphs(rule)), (f"\n\nFix ({rule.party}): ", "green"), _fix(rule))
    return Group(head, Padding(body, (1, 0, 0, 2), expand=False))


def _fix(rule: Rule) -> str:
    """Return the rule's fix, and then those that it has for single protocols."""
    titles: dict[str, list[str]] = {}
    for protocol, fix in rule.fixes.items():
        titles.setdefault(fix, []).append(adapter(protocol).title)
    return " ".join([rule.fix, *(f"On {' and '.join(names)}: {fix}" for fix, names in titles.items())])


def markdown() -> str:
    families = list(_families())
    lines = [_INTRODUCTION, "| Family | Rules |", "| --- | --- |"]
    lines += [f"| {title} | {', '.join(f'[{r.name}](#{r.name})' for r in rules)} |" for title, rules in families]
    for title, rules in families:
        lines.append(f"\n## {title}")
        for rule in rules:
            lines += [f"\n### {rule.name}\n", f"`{rule.severity}`, at fault: {rule.party}. {rule.explanation}"]
            lines.append(f"\nFix: {_fix(rule)}")
    return "\n".join(lines) + "\n"
