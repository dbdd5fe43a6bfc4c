"""One capture, and the views of it."""

import os
from functools import cached_property

from tapdiff.analysis.check import check
from tapdiff.analysis.check.rules import evaluate_traffic
from tapdiff.analysis.conversation.traffic import Traffic
from tapdiff.analysis.findings.finding import Finding
from tapdiff.analysis.report.curl import curl_command
from tapdiff.cli.output import console, read_source, remark, write_data
from tapdiff.cli.report_files import open_in_browser, require_destination, save, temporary_page
from tapdiff.config import load_options
from tapdiff.show.conversation import conversation
from tapdiff.show.difference import Subject, difference
from tapdiff.show.events import timeline
from tapdiff.show.lines import print_lines
from tapdiff.show.listing import listing
from tapdiff.show.prompt import prompt_markdown
from tapdiff.show.raw import http_bytes
from tapdiff.show.selection import Filters, find_call
from tapdiff.show.verdicts import findings_by_call
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.exchange import Exchange, Gap
from tapdiff.tap.model import Call
from tapdiff.tap.protocols.read import read_call_and_events


class Viewer:
    def __init__(self, source: str, *, full: bool = False) -> None:
        self._options = load_options()
        self._capture = read_source(source)
        self._full = full
        self._screen = console()
        self._width = self._screen.width if self._screen.file.isatty() and not full else None
        for notice in self._capture.notices:
            remark(notice.message)

    @cached_property
    def _traffic(self) -> Traffic:
        return Traffic(self._capture.calls)

    @cached_property
    def _findings(self) -> dict[Call, list[Finding]]:
        return findings_by_call(evaluate_traffic(self._traffic, self._capture.notices), self._options.ignore)

    def find(self, name: str) -> Call:
        return find_call(self._capture, name)

    def select(self, filters: Filters, in_conversation: str | None, last: int | None) -> list[Call]:
        calls = self._capture.calls
        if in_conversation is not None:
            member, turn_of = self.find(in_conversation), self._traffic.turn_of
            turns = next((set(tree) for tree in self._traffic.conversations() if turn_of.get(member) in tree), set())
            calls = [call for call in calls if call is member or turn_of.get(call) in turns]
        findings = self._findings if filters.flagged or filters.rule else {}
        return [call for call in calls if filters.keep(call, findings.get(call, ()))][-(last or 0) :]

    def listing(self, calls: list[Call]) -> None:
        print_lines(listing(calls, self._traffic, self._findings, self._width), self._screen)

    def conversation(self, call: Call) -> None:
        findings, prices = self._findings.get(call, ()), self._options.prices
        lines = conversation(call, self._exchange(call), self._traffic, findings, prices, full=self._full)
        print_lines(lines, self._screen)

    def events(self, call: Call) -> None:
        if call.stream is None:
            raise TapdiffError(f"#{call.number} has no events: --response-body shows what came back")
        _, events = read_call_and_events(self._exchange(call))
        lines = timeline(call, call.stream, events, self._findings.get(call, ()), self._width, full=self._full)
        print_lines(lines, self._screen)

    def difference(self, call: Call, other: str) -> None:
        """`other` names a call of this capture, or is CAPTURE:N, or a capture in which to take the same number."""
        source, _, name = other.rpartition(":")
        if not other.isdigit() and os.path.lexists(other):
            source, name = other, str(call.number)
        viewer = Viewer(source) if source else self
        subjects = self._subject(call, named=bool(source)), viewer._subject(viewer.find(name), named=bool(source))
        print_lines(difference(*subjects, full=self._full), self._screen)

    def prompt(self, calls: list[Call]) -> None:
        if not (markdown := prompt_markdown(calls, self._traffic)):
            raise TapdiffError("there is no prompt to show: no chosen call is a recorded request to a model")
        write_data(markdown.encode())

    def raw(self, call: Call) -> None:
        for gap in call.gaps:
            remark(_lacks(call, gap))
        write_data(http_bytes(self._exchange(call)))

    def body(self, call: Call, which: Gap) -> None:
        exchange = self._exchange(call)
        body = exchange.request_body if which == "request-body" else exchange.response_body
        if which in call.gaps:
            if not body:
                raise TapdiffError(_lacks(call, which))
            remark(f"{_lacks(call, which)} in full")
        write_data(body)

    def curl(self, call: Call) -> None:
        if "request-body" in call.gaps:
            raise TapdiffError(f"{_lacks(call, 'request-body')}, so it cannot be sent again")
        write_data(f"{curl_command(self._exchange(call))}\n".encode())

    def write_page(self, calls: list[Call], target: str | None, *, content: bool, open_page: bool) -> None:
        from tapdiff.analysis.report.html import render_html

        if open_page and target == "-":
            raise TapdiffError("--open needs the page in a file, not on standard output")
        first = calls if len(calls) < len(self._capture.calls) else []
        page = render_html(check(self._capture, self._options), content=content, first=first)
        if target == "-":
            write_data(page.encode())
            return
        path = temporary_page() if target is None else require_destination(target, [self._capture])
        save(path, page)
        self._screen.print(f"Wrote {path}", markup=False, soft_wrap=True)
        if open_page:
            open_in_browser(path)

    def _exchange(self, call: Call) -> Exchange:
        return next(self._capture.exchanges([call]))

    def _subject(self, call: Call, *, named: bool) -> Subject:
        name = f"{self._capture.name} #{call.number}" if named else f"#{call.number}"
        return Subject(name, call, self._exchange(call), self._traffic)


def _lacks(call: Call, gap: Gap) -> str:
    return f"the {gap.replace('-', ' ')} of #{call.number} was not recorded"
