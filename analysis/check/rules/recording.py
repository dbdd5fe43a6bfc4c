"""What the capture itself lacks. None of it is the server's fault."""

from collections.abc import Iterator, Sequence
from typing import LiteralString

from tapdiff.analysis.check.coverage import Evidenced
from tapdiff.analysis.check.rules.registry import EVIDENCE_RULES, NOTICE_RULES
from tapdiff.analysis.findings.finding import Hit
from tapdiff.analysis.findings.formatting import counted, listed
from tapdiff.analysis.findings.message import Message
from tapdiff.tap.exchange import Notice


def _reported(
    notices: Sequence[Notice],
    kind: str,
    template: LiteralString,
    noun: LiteralString,
    plural: LiteralString | None = None,
) -> Iterator[Hit]:
    """Yield one hit for all notices of a kind. Their count, with `noun`, goes into the braces of `template`."""
    if found := [notice for notice in notices if notice.kind == kind]:
        amount = counted(sum(notice.count for notice in found), noun, plural)
        reasons = listed(dict.fromkeys(notice.message for notice in found), most=4)
        yield Hit(Message(template + ": {}.", amount, reasons), ())


@NOTICE_RULES.rule(
    "error",
    "recording",
    title="The recorder could not store some calls",
    fix="Remove the cause, such as a full disk, and record again.",
)
def calls_lost(notices: Sequence[Notice]) -> Iterator[Hit]:
    """The recorder forwarded calls that it could not store.

    The app was not harmed, but a fault in those calls cannot be seen, so the capture cannot pass.
    """
    return _reported(notices, "calls-lost", "The capture lacks {}, which went unchecked", "call")


@NOTICE_RULES.rule(
    "error",
    "recording",
    title="Part of the capture's log is damaged",
    fix="Copy the capture again from where it was made, or record again.",
)
def log_damaged(notices: Sequence[Notice]) -> Iterator[Hit]:
    """Part of the capture's log cannot be read.

    The calls before the damage are checked. Those after it are lost, so the capture cannot pass.
    """
    return _reported(notices, "damaged-log", "Calls are lost from {} of the log", "segment")


@NOTICE_RULES.rule(
    "error",
    "recording",
    title="An imported file could not be read",
    fix="Copy or export the file again, or leave it out.",
)
def file_unreadable(notices: Sequence[Notice]) -> Iterator[Hit]:
    """An imported file is truncated, or a file that was given by name cannot be read at all.

    The entries before the damage are checked. It is unknown how many came after it, so the capture cannot pass.
    """
    return _reported(notices, "unreadable-file", "The import could not read {} to the end", "file")


@NOTICE_RULES.rule(
    "warning",
    "recording",
    title="Some imported entries could not be read",
    fix="Export the file again, or correct the entry that the message names.",
)
def entry_unreadable(notices: Sequence[Notice]) -> Iterator[Hit]:
    """An imported file holds entries that could not be read.

    The rest of the file is checked. The unreadable entries count as calls that could not be checked.
    """
    return _reported(notices, "unreadable-entry", "The import left out {}", "unreadable entry", "unreadable entries")


@NOTICE_RULES.rule(
    "note",
    "recording",
    title="The recorder did not close its log",
    fix="Stop the recorder with Ctrl-C or SIGTERM, so that it closes its log.",
)
def log_not_closed(notices: Sequence[Notice]) -> Iterator[Hit]:
    """The recorder is still running, or was killed.

    Every call that it wrote is checked. Calls that were still open count as calls that could not be checked.
    """
    return _reported(notices, "unfinished-log", "The last calls may be missing from {} of the log", "segment")


@EVIDENCE_RULES.rule(
    "error",
    "recording",
    title="Too many calls could not be checked",
    fix="Let the app finish before the recorder stops, and export files with their bodies. "
    "If the calls were streams that hung, find out why the server stalls.",
)
def too_few_judged(evidenced: Evidenced) -> Iterator[Hit]:
    """More than 5% of a capture's calls could not be checked, so the run is inconclusive.

    A call cannot be checked if its response was not recorded or had not ended, if it is a background response that was
    never fetched, or if its imported entry could not be read. Calls that the client abandoned before the first token,
    or during a pause of two seconds, count too once there are three or more. `thresholds.min-judged` sets the share
    that must be checked.
    """
    return evidenced.shortfall(Message("checked"))
