"""Options from tapdiff.toml, or from `[tool.tapdiff]` in pyproject.toml, and the entries of tapdiff-accepted.toml."""

import difflib
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args, get_type_hints

import msgspec
from msgspec.structs import replace

from tapdiff.analysis.findings.options import ACCEPTED_FILE, AcceptedEntry, Options, Price, Thresholds
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.redact import compile_patterns

_ENTRY_START = re.compile(r"[ \t]*\[\[[ \t]*accepted[ \t]*]]")
_MERGE_MARKER = re.compile(r"(?:<{7}|={7}|>{7})(?:\s|$)")
_UNKNOWN_KEY = re.compile(r"Object contains unknown field `(.*?)`(?: - at `\$\.(\w+))?", re.DOTALL)
_TYPE_NAMES = {"array": "a list", "str": "a string", "float": "a number", "bool": "true or false", "object": "a table"}
_WRONG_TYPE = re.compile(rf"Expected `({'|'.join(_TYPE_NAMES)})(?: \| null)?`, got `\w+` - at `\$\.(.+)`")
_OUT_OF_RANGE = re.compile(r"Expected `float` ([<>])= [\d.]+ - at `\$\.(.+)`")
_RANGES = {">": "must be 0 or more", "<": "is a share, so it cannot be more than 1: write 95% as 0.95"}
_SECTIONS: dict[str, type[msgspec.Struct]] = {"thresholds": Thresholds, "prices": Price}


def load_options(path: Path | None = None, ignore: Sequence[str] = (), defaults: Mapping[str, str] = {}) -> Options:
    """Return the file's options and the accepted differences, with the rules in `ignore` ignored too.

    With no path, take the nearest file that has any options, up to the repository's root. `defaults` holds values
    for the keys that it lacks.
    """
    path, options = _find(path, defaults)
    if options.judge:
        raise TapdiffError(f"{path}: a configuration file cannot run a command: give the judge with --judge")
    if options.accepted:
        raise TapdiffError(f"{path}: accepted differences belong in {ACCEPTED_FILE}")
    if (accepted := accepted_path()).exists():
        options = replace(options, accepted=accepted_entries(read_text(accepted), accepted))
    if not (options.ignore or ignore):
        return options
    from tapdiff.explain.catalog import rule_named  # it imports every command's rules

    try:
        for name in options.ignore:
            rule_named(name)
    except TapdiffError as error:
        raise TapdiffError(f"{path}: {error}") from None
    return replace(options, ignore=(*options.ignore, *(rule_named(name).name for name in ignore)))


def load_patterns(path: Path | None = None, given: Sequence[str] | None = None) -> list[re.Pattern[str]]:
    """Return the patterns of `--redact` and of the `redact` key. Unlike `load_options`, it loads no rules."""
    _, options = _find(path, {})
    return compile_patterns([*(given or ()), *options.redact])


def accepted_path() -> Path:
    """Return the nearest file of accepted differences, or else where a new one goes."""
    candidates = [folder / ACCEPTED_FILE for folder in _folders()]
    return next((path for path in candidates if path.is_file()), candidates[0])


def accepted_entries(text: str, path: Path) -> tuple[AcceptedEntry, ...]:
    document = _parse(text, path)
    tables = document.pop("accepted", [])
    if document or not isinstance(tables, list):
        found = next(iter(document), "[accepted]")
        raise TapdiffError(f"{path}: each entry must begin with [[accepted]], but the file has `{found}`")
    lines = [number for number, line in enumerate(text.split("\n"), 1) if _ENTRY_START.match(line)]
    if len(lines) != len(tables):  # inline tables, or such a line inside a string
        lines = [0] * len(tables)
    return tuple(
        replace(_convert(table, AcceptedEntry, f"{path}, the entry on line {line}" if line else str(path)), line=line)
        for table, line in zip(tables, lines, strict=True)
    )


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise TapdiffError(f"{path} is not UTF-8, as TOML must be: save it as UTF-8") from None


def _folders() -> Iterator[Path]:
    """Yield the working folder and those above it, up to the repository's root."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        yield folder
        if (folder / ".git").exists():
            return


def _find(path: Path | None, defaults: Mapping[str, str]) -> tuple[Path | None, Options]:
    if path is not None:
        if (options := _read(path, defaults)) is None:
            raise TapdiffError(f"{path} has no [tool.tapdiff] table")
        return path, options
    for folder in _folders():
        for candidate in (folder / "tapdiff.toml", folder / "pyproject.toml"):
            if candidate.is_file() and (options := _read(candidate, defaults)) is not None:
                return candidate, options
    return None, msgspec.convert(defaults, Options)


def _read(path: Path, defaults: Mapping[str, str]) -> Options | None:
    match document := _parse(read_text(path), path):
        case {"tool": {"tapdiff": table}} if path.name == "pyproject.toml" or len(document) == 1:
            pass
        case _ if path.name == "pyproject.toml":
            return None
        case _:
            table = document
    return _convert({**defaults, **table} if isinstance(table, dict) else table, Options, str(path))


def _parse(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        for number, line in enumerate(text.split("\n"), 1):
            if _MERGE_MARKER.match(line):
                advice = ": take either side, and accept again what then fails" if path.name == ACCEPTED_FILE else ""
                raise TapdiffError(f"{path} has an unresolved merge conflict on line {number}{advice}") from None
        raise TapdiffError(f"{path} is not valid TOML: {error}") from None


def _convert[Section: msgspec.Struct](table: Any, section: type[Section], place: str) -> Section:
    try:
        return msgspec.convert(table, section)
    except msgspec.ValidationError as error:
        raise TapdiffError(f"{place}: {_in_plain_words(str(error), section)}") from None


def _in_plain_words(complaint: str, section: type[msgspec.Struct]) -> str:
    if unknown := _UNKNOWN_KEY.match(complaint):
        keys = _SECTIONS.get(unknown[2], section).__struct_encode_fields__
        nearest = difflib.get_close_matches(unknown[1].lower(), keys, n=1)
        return f"unknown key `{unknown[1]}`" + (f": did you mean `{nearest[0]}`?" if nearest else "")
    if complaint.endswith("`$.fail-on`"):
        return f"`fail-on` is not valid: use one of {', '.join(get_args(get_type_hints(Options)['fail_on']))}"
    if complaint.endswith("`$.reason`"):
        return "`reason` must be a text that says why the difference is meant"
    if wrong := _WRONG_TYPE.fullmatch(complaint):
        return f"`{wrong[2]}` must be {_TYPE_NAMES[wrong[1]]}"
    if outside := _OUT_OF_RANGE.fullmatch(complaint):
        return f"`{outside[2]}` {_RANGES[outside[1]]}"
    return complaint.replace("Object missing required field", "missing key").replace(" - at `$.", " in `")
