"""`tapdiff show`"""

import os
from typing import Annotated, Any

import typer

from tapdiff.tap.errors import TapdiffError


def _filter(*flags: str, **details: Any) -> Any:
    return typer.Option(*flags, rich_help_panel="Filters", **details)


def _view(*flags: str, **details: Any) -> Any:
    return typer.Option(*flags, rich_help_panel="Other views of one call", **details)


def _page(*flags: str, **details: Any) -> Any:
    return typer.Option(*flags, rich_help_panel="HTML report", **details)


def _is_source(name: str) -> bool:
    """Return whether an argument names a capture or a file, if perhaps mistyped, and so is not the id of a call."""
    return name == "-" or os.sep in name or os.path.lexists(name)


def command(
    capture: Annotated[
        str, typer.Argument(help="A capture, or any file that `import` reads. `-` reads standard input.")
    ],
    after: Annotated[
        str | None,
        typer.Argument(help="A second capture. Shows its calls, with what `compare` finds between the two captures."),
    ] = None,
    call: Annotated[
        str | None,
        typer.Argument(metavar="N", help="The call to show: its number, its id, its response id or its request id."),
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Show long texts and histories in full.")] = False,
    prompt: Annotated[
        bool, typer.Option("--prompt", help="Print the system prompt, tools and output format as Markdown.")
    ] = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="List calls as they finish, until Ctrl-C.")] = False,
    test: Annotated[
        str | None, _filter(metavar="NAME", help="Calls made by this test, test file or folder. `*` matches any text.")
    ] = None,
    call_site: Annotated[
        str | None, _filter(metavar="PATH[:LINE]", help="Calls made from this line, file or folder of the app.")
    ] = None,
    protocol: Annotated[
        str | None, _filter(metavar="NAME", help="Calls on this API: chat, responses, anthropic or gemini.")
    ] = None,
    model: Annotated[
        str | None, _filter(metavar="NAME", help="Calls sent to or answered by this model. `*` matches any text.")
    ] = None,
    status: Annotated[
        str | None, _filter(metavar="CODE", help="Calls with this HTTP status, such as 429 or 5xx.")
    ] = None,
    tool: Annotated[str | None, _filter(metavar="NAME", help="Calls in which the model calls this tool.")] = None,
    search: Annotated[str | None, _filter(metavar="TEXT", help="Calls that contain this text, ignoring case.")] = None,
    slower_than: Annotated[float | None, _filter(metavar="SECONDS", help="Calls that took longer than this.")] = None,
    failed: Annotated[bool, _filter("--failed", help="Calls that got no usable answer, even with a 200.")] = False,
    flagged: Annotated[bool, _filter("--flagged", help="Calls with an error or a warning.")] = False,
    rule: Annotated[str | None, _filter("--rule", metavar="RULE", help="Calls with a finding of this rule.")] = None,
    conversation: Annotated[str | None, _filter(metavar="N", help="Calls in the same conversation as call N.")] = None,
    last: Annotated[int | None, _filter(metavar="COUNT", min=1, help="Only the last COUNT matching calls.")] = None,
    events: Annotated[bool, _view("--events", help="Show the stream's events on a timeline.")] = False,
    raw: Annotated[bool, _view("--raw", help="Print the request and the response, with their headers.")] = False,
    request_body: Annotated[bool, _view("--request-body", help="Print only the request body.")] = False,
    response_body: Annotated[bool, _view("--response-body", help="Print only the response body.")] = False,
    curl: Annotated[bool, _view("--curl", help="Print a cURL command that sends the request again.")] = False,
    diff: Annotated[str | None, _view(metavar="[CAPTURE:]N", help="Show how another call differs from it.")] = None,
    html: Annotated[
        str | None,
        _page(
            metavar="FILE", help="Write the HTML report. If not all calls fit in it, the selected ones are preferred."
        ),
    ] = None,
    open_page: Annotated[bool, _page("--open", help="Open the HTML report in a browser.")] = False,
    no_content: Annotated[bool, _page("--no-content", help="Leave prompts and answers out of the report.")] = False,
) -> None:
    """List the calls in a capture, or show one call.

    \b
    Examples:
      tapdiff show captures/after --test test_refund
      tapdiff show captures/before captures/after --flagged
      tapdiff show captures/after 4
      tapdiff show captures/after 4 --events
      tapdiff show captures/after 4 --request-body | jq .tools
      tapdiff show captures/before 4 --diff captures/after:4
      tapdiff show captures/after --follow
    """
    from tapdiff.show.selection import Filters, is_call_number, require_rule
    from tapdiff.show.viewer import Viewer, follow_capture

    if after is not None and call is None and (is_call_number(after) or not _is_source(after)):
        after, call = None, after
    if rule:
        require_rule(rule, comparing=after is not None)
    filters = Filters(
        protocol=protocol,
        model=model,
        status=status,
        tool=tool,
        search=search,
        rule=rule,
        test=test,
        call_site=call_site,
        slower_than=slower_than,
        failed=failed,
        flagged=flagged,
    )
    of_one_call = {
        "--events": events,
        "--raw": raw,
        "--request-body": request_body,
        "--response-body": response_body,
        "--curl": curl,
        "--diff": diff is not None,
    }
    page = html is not None or open_page
    views = of_one_call | {"--prompt": prompt, "--follow": follow, "--html" if html else "--open": page}
    chosen = [flag for flag, given in views.items() if given]
    if len(chosen) > 1:
        raise TapdiffError(f"{chosen[0]} and {chosen[1]} cannot be used together: choose one")
    if call is None and any(of_one_call.values()):
        raise TapdiffError(f"{chosen[0]} needs a call: put its number after {after or capture}")
    if call is not None and (filters != Filters() or conversation or last or follow):
        named = "names one call" if after or is_call_number(call) else "is not a capture, so it names one call"
        raise TapdiffError(f"filters and --follow apply to the list of calls, but {call} {named}")
    if no_content and not page:
        raise TapdiffError("--no-content applies only to the HTML report: add --html or --open")
    if follow and conversation:
        raise TapdiffError("--follow cannot be used with --conversation")
    if follow and after is not None:
        raise TapdiffError("--follow takes only one capture")

    if follow:
        follow_capture(capture, filters, last)
        return
    viewer = Viewer(after or capture, full=full)
    if after is not None:
        viewer.compare_with(Viewer(capture, full=full))
    calls = viewer.select(filters, conversation, last) if call is None else [viewer.find(call)]
    if page:
        viewer.write_page(calls, html, content=not no_content, open_page=open_page)
    elif prompt:
        viewer.prompt(calls)
    elif call is None:
        viewer.listing(calls)
        if conversation is None:
            viewer.list_calls_before(filters, last)
    elif diff is not None:
        viewer.difference(calls[0], diff)
    elif events:
        viewer.events(calls[0])
    elif curl:
        viewer.curl(calls[0])
    elif raw:
        viewer.raw(calls[0])
    elif request_body or response_body:
        viewer.body(calls[0], "request-body" if request_body else "response-body")
    else:
        viewer.conversation(calls[0])
