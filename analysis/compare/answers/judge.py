"""Hands pairs of answers to the team's own judge: a command that reads JSON and prints JSON. See docs/answers.md."""

import shlex
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Literal

import msgspec

from tapdiff.analysis.compare.answers import answer_text
from tapdiff.analysis.conversation.canonical import canonical
from tapdiff.analysis.conversation.turn import Turn
from tapdiff.tap.errors import TapdiffError

_AT_ONCE = 4  # a judge mostly waits for a model; more would run into rate limits
_TIMEOUT_SECONDS = 300
_RECENT_ITEMS = 100  # of a history; all of a long one would take quadratic time, and not fit a judge's context
_ERROR_LENGTH = 300  # characters from the end of a failed judge's standard error


class Judgement(msgspec.Struct, frozen=True):
    verdict: Literal["same", "better", "worse", "different"]
    reason: str = ""


def command_words(command: str) -> tuple[str, ...]:
    """Split a command as a shell would. No shell runs it, and a backslash stays, as Windows' paths need."""
    words = shlex.shlex(command, posix=True)
    words.whitespace_split, words.commenters, words.escape = True, "", ""
    try:
        if split := tuple(words):
            return split
    except ValueError:
        raise TapdiffError("the judge's command has a quote that is not closed") from None
    raise TapdiffError("the judge's command is empty")


def judgements(command: Sequence[str], pairs: Sequence[tuple[Turn, Turn]]) -> Iterator[Judgement]:
    """Yield a judgement for each pair. A judge that fails ends the comparison, which could not then claim a pass."""
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        try:
            yield from pool.map(partial(_ask, command), pairs)
        finally:
            pool.shutdown(cancel_futures=True)


def _ask(command: Sequence[str], pair: tuple[Turn, Turn]) -> Judgement:
    before, after = pair
    case = {"test": after.call.test, "call_site": after.call.call_site, "before": _side(before), "after": _side(after)}
    which = f"the judge failed on after #{after.final.number}"
    try:
        done = subprocess.run(command, input=msgspec.json.encode(case), capture_output=True, timeout=_TIMEOUT_SECONDS)
    except OSError as error:
        raise TapdiffError(f"cannot run the judge {command[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise TapdiffError(f"{which}: it gave no verdict within {_TIMEOUT_SECONDS} seconds") from None
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][-_ERROR_LENGTH:]
        raise TapdiffError(f"{which} with exit status {done.returncode}: {last_line or 'it printed no error'}")
    try:
        return msgspec.json.decode(done.stdout, type=Judgement)
    except ValueError as error:
        raise TapdiffError(
            f'{which}: it must print JSON such as {{"verdict": "worse", "reason": "..."}}, and the verdict must be '
            f"same, better, worse or different ({error})"
        ) from None


def _side(turn: Turn) -> dict[str, object]:
    history = [item for item in islice(turn.backwards(), _RECENT_ITEMS) if not item.is_instruction]
    contents = filter(None, map(canonical, [*turn.system, *reversed(history)]))
    return {
        "model": turn.call.model,
        "messages": [{"role": content.role, "text": content.text} for content in contents],
        "answer": answer_text(turn.final),
    }
