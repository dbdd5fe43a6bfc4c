"""Which calls the user means."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from tapdiff.analysis.findings.finding import Finding
from tapdiff.analysis.findings.formatting import counted
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.model import Call
from tapdiff.tap.outcome import failed
from tapdiff.tap.protocols.registry import adapters
from tapdiff.tap.store.capture import StoredCapture

_NUMBER = re.compile(r"#?([0-9]{1,7})")
_STATUS = re.compile(r"[1-5][0-9x]{2}", re.IGNORECASE)


def require_rule(name: str, *, comparing: bool) -> None:
    """Refuse a rule that could match no call, since an empty list would read as a clean capture."""
    from tapdiff.explain.catalog import RULES_BY_COMMAND, rule_named  # it imports every command's rules

    rule = rule_named(name)
    command = next(command for command, rules in RULES_BY_COMMAND.items() if rule in rules)
    if command == "compare" and not comparing:
        raise TapdiffError(f"{name} is found by comparing two captures: run tapdiff show BEFORE AFTER --rule {name}")
    if command not in ("check", "compare"):
        raise TapdiffError(f"{name} is reported only by `tapdiff {command}`, so `show` cannot filter by it")


def is_call_number(name: str) -> bool:
    return _NUMBER.fullmatch(name) is not None


def find_call(capture: StoredCapture, name: str) -> Call:
    """Return a call by its number, its id, its response's id or the server's request id."""
    calls = capture.calls
    if (number := _NUMBER.fullmatch(name)) and 1 <= int(number[1]) <= len(calls):
        return calls[int(number[1]) - 1]
    for call in calls:
        if name in (call.id, call.response.id, call.request_id):
            return call
    raise TapdiffError(f"{capture.name} has no call {name}: it holds {counted(len(calls), 'call')}, numbered from 1")


@dataclass(frozen=True, kw_only=True)
class Filters:
    """A call is kept if it matches every filter that is set."""

    protocol: str | None = None
    model: str | None = None
    status: str | None = None
    tool: str | None = None
    search: str | None = None
    rule: str | None = None
    test: str | None = None
    call_site: str | None = None
    slower_than: float | None = None
    failed: bool = False
    flagged: bool = False

    def __post_init__(self) -> None:
        names = [adapter.name for adapter in adapters()]
        if self.protocol is not None and self.protocol not in names:
            raise TapdiffError(f"--protocol must be one of {', '.join(names)}, not {self.protocol}")
        if self.status is not None and not _STATUS.fullmatch(self.status):
            raise TapdiffError(f"--status takes a code such as 429 or a class such as 5xx, not {self.status}")

    @property
    def by_finding(self) -> bool:
        return self.flagged or bool(self.rule)

    def keep(self, call: Call, findings: Sequence[Finding]) -> bool:
        return not (
            (self.protocol and call.protocol != self.protocol)
            or (
                self.model
                and not any(fnmatchcase(name or "", self.model) for name in (call.model, call.response.model))
            )
            or (self.test and not _names_part_of(self.test, call.test))
            or (self.call_site and not _names_part_of(self.call_site, call.call_site))
            or (self.status and not fnmatchcase(str(call.status), self.status.lower().replace("x", "?")))
            or (self.tool and all((item.name or item.wire_type) != self.tool for item in call.response.items))
            or (self.rule and all(finding.rule != self.rule for finding in findings))
            or (self.slower_than is not None and (call.total_ms or 0) <= self.slower_than * 1000)
            or (self.failed and not failed(call))
            or (self.flagged and not any(finding.at_least("warning") for finding in findings))
            or (self.search and not _mentions(call, self.search.casefold()))
        )


def _names_part_of(pattern: str, label: str | None) -> bool:
    """Return whether a pattern matches whole parts of a node id or a `path:line`, so that test_1 is not test_12."""
    parts = ".*".join(map(re.escape, pattern.removeprefix("./").rstrip("/").split("*")))
    return label is not None and re.search(rf"(?:^|/|::){parts}(?:$|[/:\[])", label) is not None


def _mentions(call: Call, wanted: str) -> bool:
    return any(wanted in text.casefold() for text in _texts(call) if text)


def _texts(call: Call) -> Iterator[str | None]:
    request, answer = call.request_or_empty, call.response
    yield from (call.id, call.url, call.request_id, call.failure, answer.id, answer.excerpt)
    if answer.error:
        yield from (answer.error.code, answer.error.message)
    yield from (setting.json for setting in request.settings)
    for tool in request.tools:
        yield from (tool.label, tool.description, tool.parameters)
    for item in (*answer.items, *request.items):
        yield from (item.id, item.call_id, item.name, item.arguments)
        for part in item.parts:
            yield from (part.text, part.name)
