"""Reads a capture and prints a view of it. All the input and output of `show` is here."""

import os
import time
from collections import deque
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from tapdiff.analysis.check import LiveCheck, check, findings_on
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.finding import Finding
from tapdiff.analysis.findings.result import Result
from tapdiff.analysis.report.curl import curl_command
from tapdiff.analysis.report.differences import ShownCall
from tapdiff.analysis.report.escaping import one_line
from tapdiff.cli.output import console, read_source, remark, write_data
from tapdiff.cli.report_files import open_in_browser, require_destination, save, temporary_page
from tapdiff.config import load_options
from tapdiff.show.conversation import conversation
from tapdiff.show.difference import DiffSide, difference
from tapdiff.show.events import timeline
from tapdiff.show.findings import call_number, compared_findings_by_call
from tapdiff.show.lines import BLANK, Line, plain, print_lines, terminal_width
from tapdiff.show.listing import LiveListing, listing
from tapdiff.show.prompt import prompt_markdown
from tapdiff.show.selection import Filters, find_call
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import Exchange, Gap, Headers, Notice
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.read import read_call, read_call_and_events
from tapdiff.tap.store.folder import is_capture, require_known_format
from tapdiff.tap.store.log import LogTail

_EARLIER_CALLS = 10
_POLL_SECONDS = 0.2


class Viewer:
    """Shows one capture. Its findings are those of `check`, or after `compare_with` those of `compare`."""

    def __init__(self, source: str, *, full: bool = False) -> None:
        self._options = load_options()
        self._capture = read_source(source, self._options)
        self._before: Viewer | None = None
        self._comparison: Result | None = None
        self._known_findings: dict[Call, list[Finding]] = {}
        self._full = full
        self._screen = console()
        self._width = None if full else terminal_width(self._screen)
        for notice in self._capture.notices:
            remark(notice.message)

    def compare_with(self, before: "Viewer") -> None:
        from tapdiff.analysis.compare import compare_captures

        self._before = before
        result = compare_captures(before._capture, self._capture, self._options, baseline=None, as_canary=False)
        findings = compared_findings_by_call(result)
        for viewer, side in zip((before, self), result.sides, strict=True):
            viewer._comparison, viewer._traffic, viewer._known_findings = result, side.traffic, findings

    @cached_property
    def _traffic(self) -> Traffic:
        return Traffic(self._capture.calls)

    def _findings(self, call: Call) -> list[Finding]:
        """Only the calls that are asked about are checked."""
        if self._comparison is None and call not in self._known_findings:
            found = findings_on(call, self._traffic)
            self._known_findings[call] = [finding for finding in found if finding.rule not in self._options.ignore]
        return self._known_findings.get(call, [])

    def find(self, name: str) -> Call:
        return find_call(self._capture, name)

    def select(self, filters: Filters, in_conversation: str | None, last: int | None) -> list[Call]:
        calls = self._capture.calls
        if in_conversation is not None:
            member, turn_of = self.find(in_conversation), self._traffic.turn_of
            turns = next((set(tree) for tree in self._traffic.conversations() if turn_of.get(member) in tree), set())
            calls = [call for call in calls if call is member or turn_of.get(call) in turns]
        kept = [call for call in calls if filters.keep(call, self._findings(call) if filters.by_finding else ())]
        return kept[-(last or 0) :]

    def listing(self, calls: list[Call]) -> None:
        findings = {call: self._findings(call) for call in calls}
        print_lines(listing(calls, self._traffic, findings, self._width), self._screen)

    def list_calls_before(self, filters: Filters, last: int | None) -> None:
        """List the calls of BEFORE that have findings of their own, such as those that AFTER no longer makes."""
        if self._before and filters.by_finding and (calls := self._before.select(filters, None, last)):
            heading = plain(f"In BEFORE ({self._before._capture.name}):", "bold")
            print_lines([BLANK, Line(heading)], self._screen)
            self._before.listing(calls)

    def conversation(self, call: Call) -> None:
        findings, prices = self._findings(call), self._options.prices
        name_of = self._comparison.name_of if self._comparison else call_number
        exchange = self._exchange(call)
        lines = conversation(call, exchange, self._traffic, findings, prices, full=self._full, name_of=name_of)
        print_lines(lines, self._screen)

    def events(self, call: Call) -> None:
        if call.stream is None:
            raise TapdiffError(f"#{call.number} was not streamed, so it has no events: use --response-body")
        _, events = read_call_and_events(self._exchange(call))
        lines = timeline(call, call.stream, events, self._findings(call), self._width, full=self._full)
        print_lines(lines, self._screen)

    def difference(self, call: Call, other: str) -> None:
        """Print the diff with `other`: a call of this capture, CAPTURE:N, or a capture in which to take the same N."""
        source, _, name = other.rpartition(":")
        if not other.isdigit() and os.path.lexists(other):
            source, name = other, str(call.number)
        viewer = Viewer(source) if source else self
        sides = self._diff_side(call, named=bool(source)), viewer._diff_side(viewer.find(name), named=bool(source))
        print_lines(difference(*sides, full=self._full), self._screen)

    def prompt(self, calls: list[Call]) -> None:
        if not (markdown := prompt_markdown(calls, self._traffic)):
            raise TapdiffError(
                "there is no prompt to show: none of the selected calls has a recorded request to a model"
            )
        write_data(markdown.encode())

    def raw(self, call: Call) -> None:
        for gap in call.gaps:
            remark(_not_recorded(call, gap))
        write_data(_http_bytes(self._exchange(call)))

    def body(self, call: Call, which: Gap) -> None:
        exchange = self._exchange(call)
        body = exchange.request_body if which == "request-body" else exchange.response_body
        if which in call.gaps:
            if not body:
                raise TapdiffError(_not_recorded(call, which))
            remark(f"{_not_recorded(call, which)} in full")
        write_data(body)

    def curl(self, call: Call) -> None:
        if "request-body" in call.gaps:
            raise TapdiffError(f"{_not_recorded(call, 'request-body')}, so it cannot be sent again")
        write_data(f"{curl_command(self._exchange(call))}\n".encode())

    def write_page(self, calls: list[Call], target: str | None, *, content: bool, open_page: bool) -> None:
        from tapdiff.analysis.report.html import render_html

        if open_page and target == "-":
            raise TapdiffError("--open cannot open a page on standard output: give --html a file")
        first = calls if len(calls) < len(self._capture.calls) else []
        page = render_html(self._comparison or check(self._capture, self._options), content=content, first=first)
        if target == "-":
            write_data(page.encode())
            return
        path = temporary_page() if target is None else require_destination(target, [self._capture])
        save(path, page)
        self._screen.print(f"Wrote {one_line(str(path))}", markup=False, soft_wrap=True)
        if open_page:
            open_in_browser(path)

    def _exchange(self, call: Call) -> Exchange:
        return next(self._capture.exchanges([call]))

    def _diff_side(self, call: Call, *, named: bool) -> DiffSide:
        name = f"{self._capture.name} #{call.number}" if named else f"#{call.number}"
        return DiffSide(name, ShownCall.of(call, self._traffic.turn_of.get(call)), self._exchange(call))


def _not_recorded(call: Call, gap: Gap) -> str:
    return f"the {gap.replace('-', ' ')} of #{call.number} was not recorded"


def _http_bytes(exchange: Exchange) -> bytes:
    """Return the request, then the response: each as a start line, headers, an empty line and the stored body."""
    version = exchange.http_version or "HTTP/1.1"
    request = _head(f"{exchange.method} {exchange.url} {version}", exchange.request_headers) + exchange.request_body
    if exchange.status is None and not exchange.response_body:
        return request
    response = _head(f"{version} {exchange.status or ''}", exchange.response_headers) + exchange.response_body
    return request + b"\n\n" * bool(exchange.request_body) + response


def _head(start: str, headers: Headers) -> bytes:
    return "\n".join(map(one_line, [start, *(f"{name}: {value}" for name, value in headers), "", ""])).encode()


def follow_capture(source: str, filters: Filters, last: int | None) -> None:
    """Print the last few calls and then each new one, until interrupted."""
    path = Path(source)
    if not is_capture(path):
        raise TapdiffError(f"--follow needs a capture folder, and {source} is not one")
    require_known_format(path)
    ignore, screen = load_options().ignore, console()
    tail, live, rows = LogTail(path), LiveCheck(), LiveListing(terminal_width(screen))

    def new_calls() -> Iterator[tuple[Call, list[Finding]]]:
        for record in tail.read_new():
            if isinstance(record, Notice):
                remark(record.message)
                continue
            call = read_call(record)
            found = [] if record.in_flight else live.findings_for(call)  # it comes again when it has finished
            findings = [finding for finding in found if finding.rule not in ignore]
            if filters.keep(call, findings):
                yield call, [one for one in findings if one.at_least("warning") or one.rule == filters.rule]

    earlier = deque(new_calls(), maxlen=last or _EARLIER_CALLS)
    print_lines([rows.head(), *(line for call, findings in earlier for line in rows.lines(call, findings))], screen)
    while is_capture(path):
        for call, findings in new_calls():
            print_lines(rows.lines(call, findings), screen)
        time.sleep(_POLL_SECONDS)
    raise TapdiffError(f"{source} was removed")
