"""What the user asked to have recorded, checked before anything is created."""

import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.recorder.listener import Upstream
from tapdiff.tap.recorder.model_apis import ModelApis
from tapdiff.tap.store.folder import require_unused

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


@dataclass(frozen=True)
class RecordedSide:
    """One listener and its capture."""

    capture: Path
    upstream: Upstream | None  # None makes a forward proxy
    port: int = 0
    caller: str = "app"  # who is pointed at it
    label: str = ""  # tells its lines from the other side's


@dataclass(frozen=True)
class RecordingPlan:
    sides: Sequence[RecordedSide]  # the command is pointed at the first
    apis: ModelApis
    command: Sequence[str] = ()
    reroutes: bool = False  # the command's requests for any other model API go to the first side too
    listen: str | None = None
    private_cas: Sequence[Path] = ()
    patterns: Sequence[re.Pattern[str]] = ()
    max_bytes: int | None = None
    quiet: bool = False
    is_internal: bool = False  # the caller reads the capture itself, so only its problems are printed


def require_posix(command_name: str) -> None:
    if not hasattr(signal, "SIGHUP"):
        raise TapdiffError(
            f"{command_name} needs Linux or macOS, for their process signals: on Windows, run it under WSL"
        )


def around_gateway(
    folder: Path, gateway: Upstream, upstream: Upstream | None, ports: tuple[int, int]
) -> list[RecordedSide]:
    require_unused(folder)
    return [
        RecordedSide(folder / "client", gateway, ports[0], "app", "client"),
        RecordedSide(folder / "upstream", upstream, ports[1], "gateway", "upstream"),
    ]


def parse_size(text: str) -> int:
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *((?:[kmgt]i?)?)b?", text.strip().lower())
    if not found or not (size := int(float(found[1]) * _UNITS[found[2]])):
        raise TapdiffError(f"{text!r} is not a size: give one such as 500MB or 2GiB")
    return size
