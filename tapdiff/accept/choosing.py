"""Turns the findings that the user names, or picks on a terminal, into entries."""

import os
from collections.abc import Iterable, Sequence

import typer
from msgspec.structs import replace

from tapdiff.accept.file import add_entries, entry_text, remove_entries
from tapdiff.analysis.compare.acceptance import Acceptance, unused_entries
from tapdiff.analysis.findings.finding import Finding
from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.findings.options import AcceptedEntry
from tapdiff.analysis.findings.result import Result
from tapdiff.analysis.report.escaping import one_line
from tapdiff.analysis.report.messages import REASON_PLACEHOLDER
from tapdiff.analysis.report.terminal import print_finding
from tapdiff.cli.output import console
from tapdiff.config import accepted_path
from tapdiff.tap.errors import TapdiffError

_MOST_SHOWN = 5  # entries; the file has the rest


class Editor:
    """Edits the file of accepted differences for one comparison, and says what it does."""

    def __init__(self, result: Result) -> None:
        self._result, self._options, self._path = result, result.options, accepted_path()
        self._name = one_line(os.path.relpath(self._path))

    def named(self, ids: Iterable[str]) -> list[Finding]:
        chosen = []
        for name in dict.fromkeys(ids):
            findings = [one for one in (*self._result.findings, *self._result.accepted) if one.id == name]
            if not findings:
                raise TapdiffError(
                    f"these runs have no finding with the id {name}: "
                    "use the captures and options that `tapdiff compare` was given"
                )
            if not any(one.is_acceptable or one.accepted for one in findings):
                raise TapdiffError(f"{name} ({findings[0].rule}) cannot be accepted: {_why_not(findings[0])}")
            chosen += [one for one in findings if one.is_acceptable]
        return chosen

    def accept(self, findings: Sequence[Finding], reason: str | None) -> None:
        if not (entries := self._entries(findings)):
            typer.echo(f"That is already accepted in {self._name}.")
            return
        reason = reason or _ask_reason(None)
        self._add(findings, reason)
        for entry in self._options.accepted[-len(entries) :][:_MOST_SHOWN]:
            typer.echo(entry_text(entry))
        typer.echo(f"Added {counted(len(entries), 'entry', 'entries')} to {self._name}. Commit it with the change.")
        if reason == REASON_PLACEHOLDER:
            typer.echo(f"First replace {reason} in that file with your reason.")

    def ask_about_each(self, reason: str | None) -> None:
        """Each answer is written at once, so that an interruption loses none."""
        findings = [one for one in self._result.findings if one.is_acceptable]
        findings = [one for one in findings if one.severity != "note" or self._result.fails(one)]
        last_reason, accepted = None, 0
        for number, finding in enumerate(findings, 1):
            if not (entries := self._entries([finding])):
                continue
            print_finding(finding, self._result, console())
            for entry in entries[:_MOST_SHOWN]:
                typer.echo("\n  ".join(map(one_line, [f"{entry.field}:", *entry.diff])))
            if entries[_MOST_SHOWN:]:
                typer.echo(f"and {counted(len(entries) - _MOST_SHOWN, 'more difference')}")
            if (answer := _ask_choice(f"Accept this ({number} of {len(findings)})? y: yes, n: no, q: quit")) == "q":
                break
            if answer == "y":
                last_reason = reason or _ask_reason(last_reason)
                self._add([finding], last_reason)
                accepted += 1
            typer.echo()
        if accepted:
            typer.echo(f"Accepted {counted(accepted, 'finding')} in {self._name}. Commit it with the change.")
        else:
            typer.echo("Nothing was accepted." if findings else "These runs have no error or warning to accept.")

    def unused(self) -> list[AcceptedEntry]:
        if thin := next((one for one in self._result.findings if _is_inconclusive(one)), None):
            raise TapdiffError(f"nothing was pruned: these runs are inconclusive ({thin.rule}), so any entry may apply")
        return unused_entries(self._result)

    def remove(self, entries: Sequence[AcceptedEntry]) -> None:
        if not entries:
            typer.echo("There is no entry to remove.")
            return
        remove_entries(self._path, entries)
        for entry in entries:
            typer.echo(one_line(f"{entry.rule}, {entry.field}: {entry.reason}"))
        typer.echo(f"Removed {counted(len(entries), 'entry', 'entries')} from {self._name}.")

    def _entries(self, findings: Iterable[Finding], reason: str = "") -> list[AcceptedEntry]:
        return Acceptance(self._options).entries_for(findings, reason)

    def _add(self, findings: Iterable[Finding], reason: str) -> None:
        entries = self._entries(findings, reason)
        add_entries(self._path, entries)
        self._options = replace(self._options, accepted=(*self._options.accepted, *entries))


def _is_inconclusive(finding: Finding) -> bool:
    return finding.party == "recording" and finding.severity == "error"


def _why_not(finding: Finding) -> str:
    if finding.status in ("existing", "fixed"):
        return "it did not come with the change, and does not fail the run"
    return f"it is not a difference between two calls. {finding.hint}"


def _ask_choice(question: str) -> str:
    while (answer := typer.prompt(question, default="n").strip().lower()) not in ("y", "yes", "n", "no", "q", "quit"):
        pass
    return str(answer[0])


def _ask_reason(default: str | None) -> str:
    while not (reason := typer.prompt("Why is it meant?", default=default, prompt_suffix=" ").strip()):
        pass
    return str(reason)
