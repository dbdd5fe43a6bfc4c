"""A recording from start to end."""

import asyncio
import contextlib
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tapdiff.analysis.findings.formatting import counted
from tapdiff.cli.interruption import restoring_signal_handlers
from tapdiff.cli.output import progress_bar
from tapdiff.record import summary
from tapdiff.record.app import App
from tapdiff.record.display import Display
from tapdiff.record.plan import RecordedSide, RecordingPlan
from tapdiff.record.settings import base_url_settings, kept_no_proxy, proxy_settings
from tapdiff.record.terminal import print_status, print_warning
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.recorder.diagnostics import ErrorReporter
from tapdiff.tap.recorder.listener import Listener
from tapdiff.tap.recorder.messages import CallCounts, WriterConfig
from tapdiff.tap.recorder.outbox import Outbox
from tapdiff.tap.recorder.proxy import Proxy
from tapdiff.tap.store.derive import refresh
from tapdiff.tap.store.folder import create_capture, log_bytes, spare_bytes
from tapdiff.tap.store.gc import frequent_collections
from tapdiff.tap.store.new_capture import remove_if_empty

EMPTY_OR_INCOMPLETE = 2
_TABLE_BYTES_PER_LOG_BYTE = 4  # four tables and the calls in neutral form, none of them as small as the log
_POLL_SECONDS = 0.01
_SLOW_CLOSE_SECONDS = 20
_SETTLE_SECONDS = 0.5  # for the proxy to read what a command sent just before it ended


class _ProxyExit(NamedTuple):
    status: int
    began: bool = True  # False if a signal came before recording did


@frequent_collections()
def record(plan: RecordingPlan, on_created: Callable[[], None] = lambda: None) -> int:
    """Records until the command ends or, without one, until a signal, and returns the exit status.

    Call it from the main thread, with no event loop running there. `on_created` runs once the empty captures exist.
    """
    if plan.command and not shutil.which(plan.command[0]):
        raise TapdiffError(f"cannot run {plan.command[0]}: there is no such command, or it is not executable")
    with contextlib.ExitStack() as stack:
        sides: dict[Listener, RecordedSide] = {}
        for side in plan.sides:
            listener = Listener(side.upstream, plan.listen, side.port)
            stack.enter_context(listener.socket)
            sides[listener] = side
        listeners = list(sides)
        if plan.reroutes:
            listeners.append(Listener(None))
            stack.enter_context(listeners[-1].socket)
        errors = ErrorReporter(print_warning)
        proxy = Proxy(listeners, plan.apis, errors, plan.private_cas, listeners[0] if plan.reroutes else None)
        side_counts: dict[RecordedSide, CallCounts] = {}

        def nothing_recorded() -> bool:
            return not any(counts.calls or counts.other or counts.lost for counts in side_counts.values())

        def remove_if_unused(capture: Path, new_folders: list[Path]) -> None:
            if nothing_recorded():
                remove_if_empty(capture, new_folders)

        for side in plan.sides:
            stack.callback(remove_if_unused, side.capture, create_capture(side.capture))
        on_created()
        with restoring_signal_handlers():
            status, began = asyncio.run(_run_proxy(plan, listeners, proxy, errors, side_counts))
        if not began and nothing_recorded():
            return status

        for listener, side in sides.items():
            counts = side_counts[side]
            if counts.lost or not plan.is_internal:
                print_status(*summary.totals(side.capture, counts))
            if not counts.calls and not counts.lost:
                command = plan.command if side is plan.sides[0] else ()
                print_status(*summary.why_empty(side, counts, proxy.addons[listener].stats, command))
        if not all(listener.upstream for listener in listeners):
            print_status(*summary.unread(proxy.decryption.unread, kept_no_proxy(plan.apis), advice=not plan.reroutes))
    if nothing_recorded():
        return status or EMPTY_OR_INCOMPLETE
    built = [_build_tables(side.capture) for side in plan.sides]
    if any(counts.calls for counts in side_counts.values()) and not plan.is_internal:
        print_status(summary.next_step(plan.sides))
    whole = all(built) and all(counts.calls and not counts.lost for counts in side_counts.values())
    return status or (0 if whole else EMPTY_OR_INCOMPLETE)


def _build_tables(capture: Path) -> bool:
    try:
        if spare_bytes(capture) < _TABLE_BYTES_PER_LOG_BYTE * log_bytes(capture):
            raise TapdiffError("its disk is nearly full")
        with progress_bar("Building tables") as on_progress:
            refresh(capture, on_progress)
    except (OSError, TapdiffError) as error:
        print_warning(f"The tables of {capture} were not built, and will be when it is next read: {error}")
        return False
    return True


async def _run_proxy(
    plan: RecordingPlan,
    listeners: list[Listener],
    proxy: Proxy,
    errors: ErrorReporter,
    side_counts: dict[RecordedSide, CallCounts],
) -> _ProxyExit:
    """Run the proxy and the command. `side_counts` is filled in however they end, also by an exception."""
    app = App()
    sides = dict(zip(listeners, plan.sides, strict=False))  # a listener that only reroutes comes last, and has none
    outboxes = {
        listener: Outbox(
            WriterConfig(side.capture, plan.patterns, plan.max_bytes, None if plan.quiet else Display(side.label)),
            errors,
        )
        for listener, side in sides.items()
    }
    try:
        async with proxy.running(outboxes):
            await asyncio.sleep(_POLL_SECONDS)  # for the loop to handle a signal that came during the start
            if app.stop_requested.is_set():
                return _ProxyExit(app.stop_status, began=False)
            settings = [
                base_url_settings(one) if one.upstream else proxy_settings(one, plan.apis, proxy.ca_variables)
                for one in sides
            ]
            if plan.reroutes:
                settings[0] |= proxy_settings(listeners[-1], plan.apis, proxy.ca_variables, direct=listeners[0])
            for (listener, side), variables in zip(sides.items(), settings, strict=True):
                shown = None if plan.command and side is plan.sides[0] else variables
                print_status(*(() if plan.is_internal else summary.opening(side, listener, shown)))
            if not plan.command:
                print_status("Stop with Ctrl-C.")
                await app.stop_requested.wait()
                return _ProxyExit(0)
            app.on_signal = proxy.expect_interruption
            status = await app.run(plan.command, settings[0])
            await _wait_for_open_calls(proxy, app.stop_requested)
            return _ProxyExit(status)
    finally:
        # The signal handlers are still in place, so a second Ctrl-C cannot cut the log short.
        for listener, addons in proxy.addons.items():
            closing = asyncio.ensure_future(asyncio.to_thread(addons.recorder.close))
            if not (await asyncio.wait([closing], timeout=_SLOW_CLOSE_SECONDS))[0]:
                errors.report(f"Still waiting for the disk to take the last calls of {sides[listener].capture}.")
            side_counts[sides[listener]] = await closing
        errors.wait()


async def _wait_for_open_calls(proxy: Proxy, stop_requested: asyncio.Event) -> None:
    """Wait until no call is open. The command may have left a process behind that is still reading a stream."""
    for _ in range(int(_SETTLE_SECONDS / _POLL_SECONDS)):
        await asyncio.sleep(_POLL_SECONDS)
        if not proxy.open_connections:
            return
    if proxy.open_calls and not stop_requested.is_set():
        print_status(f"The command has ended. Waiting for {counted(proxy.open_calls, 'open call')}; Ctrl-C stops now.")
    while proxy.open_calls and proxy.open_connections and not stop_requested.is_set():
        await asyncio.sleep(_POLL_SECONDS)
