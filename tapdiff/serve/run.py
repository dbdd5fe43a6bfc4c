"""A playback from start to end."""

import asyncio
import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.text import Text

from tapdiff.analysis.findings.formatting import counted
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.report.escaping import one_line
from tapdiff.record.app import App
from tapdiff.record.plan import RecordedSide, RecordingPlan
from tapdiff.record.settings import settings_for
from tapdiff.record.terminal import print_status
from tapdiff.replay.losses import numbered
from tapdiff.replay.restoring import restored_traffic
from tapdiff.serve.faults import Fault
from tapdiff.serve.player import Player
from tapdiff.serve.recording_index import RecordingIndex, holds_outcome
from tapdiff.serve.replies import Reply, Verdict
from tapdiff.serve.server import serving
from tapdiff.serve.verbatim import BASE_PATH, Verbatim, is_played_as_is
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.protocols.write import answer_needs_log
from tapdiff.tap.recorder.listener import LOOPBACK, Listener, Upstream
from tapdiff.tap.store.capture import Capture

NOTHING_ASKED = 2
_AZURE_ENDPOINT = "AZURE_OPENAI_ENDPOINT"
_VERDICTS: dict[Verdict, tuple[str, str]] = {
    "exact": ("matched", ""),
    "near": ("matched nearly", "yellow"),
    "unmatched": ("matched nothing", "red"),
    "refused": ("refused", "red"),
}


def load_player(capture: Capture, options: Options, faults: Sequence[Fault] = (), *, exact: bool = False) -> Player:
    library = RecordingIndex(restored_traffic(capture, answer_needs_log), options.volatile, exact=exact)
    if not any(holds_outcome(turn.final) for turn in library.recordings):
        raise TapdiffError(f"{capture.name} holds no Chat Completions or Responses call with its request and answer")
    return Player(library, faults, Verbatim(capture.exchanges(filter(is_played_as_is, capture.calls))))


def serve(player: Player, name: str, *, port: int, output: Path | None, command: Sequence[str], quiet: bool) -> int:
    """Until the command ends or, without one, until a signal. Returns the exit status."""
    # This server is its own upstream, so that the app gets the settings that `record` would give it.
    listener = Listener(Upstream("http", LOOPBACK, 0, BASE_PATH), port=0 if output else port)
    if command:
        _stand_in_for_key()
    azure = _claim_azure_endpoint(listener)

    def tell(reply: Reply) -> None:
        if reply.remark and not quiet:
            label, style = _VERDICTS.get(reply.verdict, ("", ""))
            lead = f"{label}: " if reply.verdict in ("unmatched", "refused") else ""
            place = f"call {reply.call}: " if reply.call else ""
            print_status(Text(one_line(f"{place}{lead}{reply.remark}"), style))

    with listener.socket, serving(player, listener.socket, tell):
        if output:
            from tapdiff.record.run import record

            print_status(*_opening(player, name, ""))
            status = record(
                RecordingPlan([RecordedSide(output, Upstream.parse(listener.url), port)], command, quiet=quiet)
            )
        else:
            settings = settings_for(listener, {}) | azure
            status = asyncio.run(_run(command, settings, [*_opening(player, name, listener.url)]))
    print_status(*_closing(player))
    if output and player.calls:
        print_status(
            Text(one_line(f"To see what the app changed: tapdiff compare {shlex.join([name, str(output)])}"), "dim")
        )
    return status or (NOTHING_ASKED if command and not player.calls else 0)


async def _run(command: Sequence[str], settings: dict[str, str], opening: list[str | Text]) -> int:
    app = App()
    print_status(*opening)
    if command:
        return await app.run(command, settings)
    exports = [f"  export {name}={shlex.quote(value)}" for name, value in settings.items()]
    print_status("Start the app with any key, and with:", *exports, "Stop with Ctrl-C.")
    await app.stop_requested.wait()
    return 0


def _stand_in_for_key() -> None:
    """The SDKs refuse to start without a key. Given one, the Agents SDK would upload its traces to OpenAI."""
    if not os.environ.get("OPENAI_API_KEY"):
        os.environ["OPENAI_API_KEY"] = "tapdiff-serve-needs-no-key"
        os.environ.setdefault("OPENAI_AGENTS_DISABLE_TRACING", "1")


def _claim_azure_endpoint(listener: Listener) -> dict[str, str]:
    """The SDKs' Azure clients ignore OPENAI_BASE_URL, and would call the real model."""
    claimed = {_AZURE_ENDPOINT: listener.url.removesuffix(BASE_PATH)} if os.environ.get(_AZURE_ENDPOINT) else {}
    os.environ.update(claimed)  # where a recorder stands in front, it moves this on to its own port
    return claimed


def _opening(player: Player, name: str, url: str) -> Iterator[str | Text]:
    turns = player.library.recordings
    yield Text(one_line(f"Serving {counted(len(turns), 'recorded call')} from {name}{url and f' on {url}'}"), "bold")
    if uncounted := sum(turn.succeeded and turn.response.usage is None for turn in turns):
        yield f"Recorded without usage, and served without it: {counted(uncounted, 'answer')}."


def _closing(player: Player) -> Iterator[str | Text]:
    if not player.calls:
        yield Text("No call came for Chat Completions or Responses.", "bold red")
        return
    counts = [f"{count:,} {label}" for kind, (label, _) in _VERDICTS.items() if (count := player.verdicts[kind])]
    yield Text(f"Served {counted(player.calls, 'call')}{': ' if counts else ''}{', '.join(counts)}.", "bold")
    if player.others_refused:
        yield Text(f"Refused {counted(player.others_refused, 'other request')}.", "red")
    if unplayed := [turn.call.number for turn, one in player.library.recordings.items() if not one.plays]:
        yield f"Never played whole: {counted(len(unplayed), 'recorded call')} ({numbered(unplayed)})."
    yield from player.losses.lines()
    for fault in player.faults:
        if not fault.struck:
            yield Text(f"--inject {fault} met no call that it applies to.", "yellow")
