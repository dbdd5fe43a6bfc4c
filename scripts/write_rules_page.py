"""Writes docs/rules.md from the rules. A test fails when the page is stale."""

from pathlib import Path

from tapdiff.explain.rule_docs import families, fix_text

_INTRODUCTION = """\
# Rules

<!-- Generated from the rules by scripts/write_rules_page.py. -->

`tapdiff explain RULE` prints the same text, and `--ignore RULE` stops a rule from failing a run. The other commands
also run the rules of `check` on their traffic.

| Severity | Meaning |
| --- | --- |
| `error` | The traffic proves that something failed, was lost or contradicts itself |
| `warning` | Allowed by the API or recoverable, but probably a mistake or a change in behaviour |
| `note` | Worth knowing; normal traffic has these |

Each rule gives its usual severity, and who is usually at fault. A single capture cannot tell a gateway from the
provider behind it, so "server" means whichever one answered. A failure that a retry or a fall-back to the other API
recovered from is a warning.

Where one fault causes others in the same call, only the cause is reported, and `--verbose` says what was left out and
why. Faults that are independent, such as a wrong request field and a broken stream, are all reported.
"""


def markdown() -> str:
    lines = [_INTRODUCTION, "| Family | Rules |", "| --- | --- |"]
    lines += [f"| {title} | {', '.join(f'[{r.name}](#{r.name})' for r in rules)} |" for title, rules in families()]
    for title, rules in families():
        lines.append(f"\n## {title}")
        for rule in rules:
            lines += [f"\n### {rule.name}\n", f"`{rule.severity}`, at fault: {rule.party}. {rule.explanation}"]
            lines.append(f"\nFix: {fix_text(rule)}")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    (Path(__file__).parent.parent / "docs" / "rules.md").write_text(markdown(), encoding="utf-8")
