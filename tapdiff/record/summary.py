"""What is printed before and after a recording."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rich.text import Text

from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.report.escaping import one_line
from tapdiff.record.plan import RecordedSide
from tapdiff.tap.protocols.registry import adapters
from tapdiff.tap.recorder.decryption import REMEDIES, Unread
from tapdiff.tap.recorder.diagnostics import ConnectionStats
from tapdiff.tap.recorder.listener import Listener, bracketed
from tapdiff.tap.recorder.messages import CallCounts

_MOST_UNREAD_HOSTS = 20  # the model may be any of them


def opening(side: RecordedSide, listener: Listener, settings: Mapping[str, str] | None) -> Iterator[str | Text]:
    """Yield the first lines. `settings` are those that the user must give to the side's caller, if any."""
    role = f"in front of {side.upstream.base_url}" if side.upstream else "as a forward proxy"
    yield _bold(f"Recording to {side.capture}, on {bracketed(listener.host)}:{listener.port} {role}")
    if settings is None:
        return
    if side.caller == "gateway" and side.upstream:
        yield f"In the gateway's configuration, set the provider's base URL to {listener.url}"
    else:
        yield f"Start the {side.caller} with:"
        yield from (f"  export {name}={shlex.quote(value)}" for name, value in settings.items())
    if listener.on_every_address:
        yield "From a container or another host, use this machine's address as seen from there."


def totals(capture: Path, counts: CallCounts) -> Iterator[str | Text]:
    if counts.calls or counts.other:
        kinds = [f"{count:,} {_api_title(api)}" for api, count in counts.calls.most_common()]
        kinds += [f"{counts.failed:,} failed"] if counts.failed else []
        kinds += [f"{counts.interrupted:,} interrupted"] if counts.interrupted else []
        others = f" and {counted(counts.other, 'other request')}" if counts.other else ""
        detail = f" ({', '.join(kinds)})" if kinds else ""
        yield _bold(f"Recorded {counted(counts.calls.total(), 'call')}{detail}{others} in {capture}")
    if counts.calls and counts.not_stored:
        yield f"Requests to {_hosts(counts.not_stored)} were forwarded and not stored: they are not model API calls."
    for cause, count in counts.lost.items():
        yield Text(one_line(f"{capture} is incomplete, with {counted(count, 'call')} lost: {cause}"), "bold red")


def why_empty(
    side: RecordedSide, counts: CallCounts, stats: ConnectionStats, command: Sequence[str]
) -> Iterator[str | Text]:
    yield Text(one_line(f"No model API call was captured in {side.capture}."), "bold red")
    who = Path(command[0]).name if command else f"the {side.caller}"
    if not stats.connections:
        yield f"Nothing connected to the recorder: {who} made no call, or bypassed the recorder. Likely causes:"
        yield from (f"  - {cause}" for cause in _bypass_causes(side, command))
        return
    causes = []
    if stats.distrusted and side.upstream:
        causes.append(f"{who} used HTTPS to reach the recorder: its base URL must begin with http://.")
    elif stats.distrusted:
        causes.append(
            f"{who} rejected the recorder's certificate for {_hosts(stats.distrusted)}, as it has its own CA list. "
            "Record with --upstream BASE_URL, which needs no CA."
        )
    if stats.without_password:
        causes.append(f"{counted(stats.without_password, 'request')} lacked the password in the printed proxy URL.")
    apis = " or ".join(adapter.full_title for adapter in adapters())
    if counts.not_stored:
        causes.append(
            f"Requests to {_hosts(counts.not_stored)} were not {apis} calls, or --host does not name their host."
        )
    if counts.other:
        causes.append(f"The recorder got {counted(counts.other, 'request')}, but none for {apis}.")
    yield from (f"  - {cause}" for cause in causes or [f"{who} connected, but sent no request that could be read."])


def unread(hosts: Mapping[Unread, Counter[str]], no_proxy: Sequence[str], *, advice: bool) -> Iterator[str]:
    """Yield a line for each kind of traffic that a forward proxy did not look at. `advice` names `record`'s options."""
    for reason, counts in hosts.items():
        yield f"Passed through unread: {_hosts(counts, most=_MOST_UNREAD_HOSTS)} ({reason.value})."
        if advice:
            yield f"  If that is a model API, {REMEDIES[reason]}."
    if no_proxy:
        yield f"Not sent through tapdiff, because NO_PROXY names them: {_hosts(Counter(no_proxy))}."
        if advice:
            yield f"  If a model API is among them, {REMEDIES[Unread.NO_MODEL_API]}."


def _bypass_causes(side: RecordedSide, command: Sequence[str]) -> Iterator[str]:
    program = Path(command[0]).stem if command else ""
    if not command:
        yield f"The {side.caller} was not restarted with the settings above."
    if side.upstream:
        if program == "codex":
            yield "Codex takes its base URL from config.toml. Record without --upstream, or name --port there."
        yield "Its base URL is set in code, a config file or a .env file. Without --upstream, any base URL is recorded."
    else:
        if program in ("node", "npm", "npx", "pnpm", "yarn", "tsx", ""):
            yield "Node before version 24 ignores proxy variables. Record with --upstream BASE_URL."
        yield "Its HTTP client ignores HTTPS_PROXY, or it sets NO_PROXY itself. Record with --upstream BASE_URL."
    yield "It runs in a container, or under a tool that clears the environment. See --listen."


def next_step(sides: Sequence[RecordedSide]) -> Text:
    captures = shlex.join(str(side.capture) for side in sides)
    return Text(one_line(f"Next: tapdiff {'gateway' if len(sides) > 1 else 'check'} {captures}"), "dim")


def _api_title(api: str) -> str:
    """Return the name of a protocol, or of an API that tapdiff stores but has no adapter for, such as Assistants."""
    return next((adapter.full_title for adapter in adapters() if adapter.name == api), api.capitalize())


def _hosts(counts: Counter[str], most: int = 5) -> str:
    named = ", ".join(host for host, _ in counts.most_common(most))
    return named + (" and more" if len(counts) > most else "")


def _bold(line: str) -> Text:
    return Text(one_line(line), "bold")
