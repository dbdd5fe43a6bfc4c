"""`tapdiff show`"""

from typing import Annotated, Any

import typer

from tapdiff.tap.errors import TapdiffError


def _filter(*flags: str, **details: Any) -> Any:
    return typer.Option(*flags, rich_help_panel="Which calls", **details)


def _view(*flags: str, **details: Any) -> Any:
    return typer.Option(*flags, rich_help_panel="Other views of one call", **details)


def _page(*flags: str, **details: Any) -> Any:
    return typer.Option(*flags, rich_help_panel="The page", **details)


def command(
    capture: Annotated[str, typer.Argument(help="A capture, or a file that `import` reads. `-` is standard input.")],
    call: Annotated[
        str | None, typer.Argument(metavar="N", help="A call's number, its id, or its response's or request's id.")
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Fold and shorten nothing.")] = False,
    prompt: Annotated[
        bool, typer.Option("--prompt", help="Instructions, developer messages and tools, as Markdown.")
    ] = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="List calls as they finish, until Ctrl-C.")] = False,
    protocol: Annotated[
        str | None, _filter(metavar="NAME", help="Those on this API: chat, responses, anthropic or gemini.")
    ] = None,
    model: Annotated[str | None, _filter(metavar="NAME", help="Those to or from this model. `*` is any text.")] = None,
    status: Annotated[str | None, _filter(metavar="CODE", help="Those with this status, such as 429 or 5xx.")] = None,
    tool: Annotated[str | None, _filter(metavar="NAME", help="Those whose answer calls this tool.")] = None,
    search: Annotated[str | None, _filter(metavar="TEXT", help="Those that hold this text, in any case.")] = None,
    slower_than: Annotated[float | None, _filter(metavar="SECONDS", help="Those that took longer.")] = None,
    failed: Annotated[bool, _filter("--failed", help="Those that got no usable answer.")] = False,
    flagged: Annotated[bool, _filter("--flagged", help="Those with an error or a warning from `check`.")] = False,
    rule: Annotated[str | None, _filter("--rule", metavar="RULE", help="Those with a finding of this rule.")] = None,
    conversation: Annotated[str | None, _filter(metavar="N", help="Those in the conversation of this call.")] = None,
    last: Annotated[int | None, _filter(metavar="COUNT", min=1, help="Only the last of them.")] = None,
    events: Annotated[bool, _view("--events", help="Its stream, as a timeline.")] = False,
    raw: Annotated[bool, _view("--raw", help="Its request and response, with their headers.")] = False,
    request_body: Annotated[bool, _view("--request-body", help="That body alone. Exact in a pipe.")] = False,
    response_body: Annotated[bool, _view("--response-body", help="That body alone. Exact in a pipe.")] = False,
    curl: Annotated[bool, _view("--curl", help="A cURL command that sends it again.")] = False,
    diff: Annotated[str | None, _view(metavar="[CAPTURE:]N", help="What differs in that other call.")] = None,
    html: Annotated[
        str | None, _page(metavar="FILE", help="Write the page of `check`, with the chosen calls in detail first.")
    ] = None,
    open_page: Annotated[bool, _page("--open", help="Open the page in a browser.")] = False,
    no_content: Annotated[bool, _page("--no-content", help="Leave prompts and answers out of the page.")] = False,
) -> None:
    """List a capture's calls, or read one of them.

    \b
    Examples:
      tapdiff show captures/after --flagged
      tapdiff show captures/after 4
      tapdiff show captures/after 4 --events
      tapdiff show captures/after 4 --request-body | jq .tools
      tapdiff show captures/before 4 --diff captures/after:4
      tapdiff show captures/after --follow
    """
    from tapdiff.show.selection import Filters
    from tapdiff.show.viewer import Viewer, follow_capture

    filters = Filters(
        protocol=protocol,
        model=model,
        status=status,
        tool=tool,
        search=search,
        rule=rule,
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
        raise TapdiffError(f"{chosen[0]} and {chosen[1]} are two views: choose one")
    if call is None and any(of_one_call.values()):
        raise TapdiffError(f"{chosen[0]} needs a call: put its number after {capture}")
    if call is not None and (filters != Filters() or conversation or last or follow):
        raise TapdiffError("filters and --follow are for the list of calls: leave them out, or leave out the call")
    if no_content and not page:
        raise TapdiffError("--no-content is for the page, so it needs --html or --open")
    if follow and conversation:
        raise TapdiffError("--follow cannot keep to one conversation")

    if follow:
        follow_capture(capture, filters, last)
        return
    viewer = Viewer(capture, full=full)
    calls = viewer.select(filters, conversation, last) if call is None else [viewer.find(call)]
    if page:
        viewer.write_page(calls, html, content=not no_content, open_page=open_page)
    elif prompt:
        viewer.prompt(calls)
    elif call is None:
        viewer.listing(calls)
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
