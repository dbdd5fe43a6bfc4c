"""The recorder inside mitmdump or mitmweb, set up by mitmproxy's options."""

import logging
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from mitmproxy import addonmanager, ctx

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.recorder.addon import Recorder
from tapdiff.tap.recorder.diagnostics import ErrorReporter
from tapdiff.tap.recorder.forwarding import LabelRemoval
from tapdiff.tap.recorder.messages import WriterConfig
from tapdiff.tap.recorder.mitmproxy_internals.patches import OPTIONS, ConnectionPatches
from tapdiff.tap.recorder.model_apis import ModelApis
from tapdiff.tap.recorder.outbox import Outbox
from tapdiff.tap.store.derive import refresh
from tapdiff.tap.store.folder import create_capture
from tapdiff.tap.store.new_capture import remove_if_empty

logger = logging.getLogger(__name__)

# mitmproxy reloads a script whose file is touched. The new instance carries on with the old one's capture.
_created: dict[Path, list[Path]] = {}  # with the folders that were made for each


class Script:
    name = "tapdiff"

    def __init__(self, load_patterns: Callable[[Path | None, Sequence[str]], list[re.Pattern[str]]]) -> None:
        """`load_patterns` adds those of the configuration to the given ones."""
        self._load_patterns = load_patterns
        self.addons: list[object] = [ConnectionPatches()]
        self._recording: tuple[Recorder, Path] | None = None

    def load(self, loader: addonmanager.Loader) -> None:
        loader.add_option("tapdiff_capture", str, "", "A new folder for tapdiff's capture.")
        loader.add_option("tapdiff_redact", Sequence[str], [], "Regular expressions that also count as secrets.")

    def running(self) -> None:
        """An error logged here makes mitmproxy exit."""
        try:
            self._start()
        except TapdiffError as error:
            logger.error("tapdiff: %s", error)

    def done(self) -> None:
        if self._recording:
            (recorder, capture), self._recording = self._recording, None
            counts = recorder.close()
            if not counts.lost and remove_if_empty(capture, _created[capture]):
                del _created[capture]
                logger.warning("tapdiff: no model API call came through mitmproxy, so %s was removed", capture)
                return
            refresh(capture)
            logger.info("tapdiff: calls recorded in %s: %d", capture, counts.calls.total())
            for cause, count in counts.lost.items():
                logger.error("tapdiff: the capture is incomplete, with %d calls lost: %s", count, cause)

    def _start(self) -> None:
        if not ctx.options.tapdiff_capture:
            raise TapdiffError("name a new folder with --set tapdiff_capture=FOLDER")
        capture = Path(ctx.options.tapdiff_capture).expanduser()
        patterns = self._load_patterns(None, ctx.options.tapdiff_redact)
        if capture not in _created:
            _created[capture] = create_capture(capture)
        for name, value in OPTIONS.items():
            if not ctx.options.has_changed(name):  # type: ignore[no-untyped-call]
                setattr(ctx.options, name, value)
        recorder = Recorder(
            Outbox(WriterConfig(capture, patterns), ErrorReporter(logger.error)), ModelApis(environment=os.environ)
        )
        for addon in (recorder, LabelRemoval()):
            self.addons.append(ctx.master.addons.register(addon))  # type: ignore[no-untyped-call]
        self._recording = recorder, capture
