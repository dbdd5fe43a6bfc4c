"""A stored capture, redacted again into a new one."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import Exchange
from tapdiff.tap.redact import redact
from tapdiff.tap.store.log import LogWriter, read_log
from tapdiff.tap.store.new_capture import new_capture


@dataclass
class Scrubbed:
    exchanges: int = 0
    changed: int = 0


def scrub_capture(
    source: Path,
    target: Path,
    patterns: Sequence[re.Pattern[str]] = (),
    on_progress: Callable[[int, int], None] | None = None,
) -> Scrubbed:
    """Create the target and write its log. Notices are copied, so what the source lacks stays known."""
    if target.resolve().is_relative_to(source.resolve()):
        raise TapdiffError(f"the new capture must be outside {source}, which keeps its secrets")
    scrubbed = Scrubbed()
    with new_capture(target):
        with LogWriter(target) as log:
            for record in read_log(source, on_progress):
                clean = redact(record, patterns) if isinstance(record, Exchange) else record
                scrubbed.exchanges += isinstance(record, Exchange)
                scrubbed.changed += clean != record
                log.write([clean])
        if not scrubbed.exchanges:
            raise TapdiffError(f"{source} holds no requests")
    return scrubbed
