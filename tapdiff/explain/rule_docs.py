"""The list of rules and each rule's page, for the terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tapdiff.analysis.findings.finding import Rule
from tapdiff.analysis.report.terminal import SEVERITY_STYLES
from tapdiff.explain.catalog import RULES_BY_COMMAND
from tapdiff.tap.protocols.registry import adapter


def families() -> Iterator[tuple[str, list[Rule]]]:
    for command, rules in RULES_BY_COMMAND.items():
        for family in dict.fromkeys(rule.family for rule in rules):
            yield f"{command}: {family.removeprefix(f'{command} ')}", [rule for rule in rules if rule.family == family]


def family_name(rule: Rule, command: str) -> str:
    """Return the family as `tapdiff explain` takes it."""
    return rule.family.removeprefix(f"{command} ").replace(" ", "-")


def family_list() -> RenderableType:
    parts: list[RenderableType] = []
    for command, rules in RULES_BY_COMMAND.items():
        names = Text(", ".join(dict.fromkeys(family_name(rule, command) for rule in rules)))
        parts += [
            Text(f"{command} has {len(rules)} rules in these families", "bold"),
            Padding(names, (0, 0, 1, 2), expand=False),
        ]
    advice = "`tapdiff explain FAMILY` lists a family's rules, and `tapdiff explain RULE` explains one."
    return Group(*parts, Text(advice, "dim"))


def rule_list(name: str | None = None) -> RenderableType | None:
    """Return the rules of a command or a family, or all of them. None if `name` is neither."""
    parts: list[RenderableType] = []
    for title, rules in families():
        command = title.partition(":")[0]
        if name not in (None, command, family_name(rules[0], command)):
            continue
        grid = Table.grid(padding=(0, 2))
        grid.add_column(no_wrap=True)
        grid.add_column(min_width=len("warning"), no_wrap=True)
        for rule in rules:
            severity = Text(rule.severity, SEVERITY_STYLES[rule.severity])
            grid.add_row(rule.name, severity, Text(rule.title))
        parts += [Text(title, "bold"), Padding(grid, (0, 0, 1, 2), expand=False)]
    advice = "`tapdiff explain RULE` says more. With `--ignore RULE`, a rule fails no run."
    return Group(*parts, Text(advice, "dim")) if parts else None


def rule_page(rule: Rule) -> RenderableType:
    family = next(title for title, rules in families() if rule in rules)
    head = Text.assemble((rule.severity, SEVERITY_STYLES[rule.severity]), "  ", (rule.name, "bold"), f"   {family}")
    paragraphs = [rule.title] + [paragraph.replace("\n", " ") for paragraph in rule.explanation.split("\n\n")]
    body = Text.assemble("\n\n".join(paragraphs), (f"\n\nFix ({rule.party}): ", "green"), fix_text(rule))
    return Group(head, Padding(body, (1, 0, 0, 2), expand=False))


def fix_text(rule: Rule) -> str:
    """Return the rule's fix, and then those that it has for single protocols."""
    titles: dict[str, list[str]] = {}
    for protocol, fix in rule.fixes.items():
        titles.setdefault(fix, []).append(adapter(protocol).title)
    return " ".join([rule.fix, *(f"On {' and '.join(names)}: {fix}" for fix, names in titles.items())])
