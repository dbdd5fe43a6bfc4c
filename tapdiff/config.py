"""Options from tapdiff.toml, or from `[tool.tapdiff]` in pyproject.toml."""

import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import get_args, get_type_hints

import msgspec

from tapdiff.analysis.findings.options import Options
from tapdiff.tap.errors import TapdiffError
from tapdiff.tap.redact import compile_patterns


def load_options(path: Path | None = None, ignore: Sequence[str] = ()) -> Options:
    """Return the file's options, with the rules in `ignore` added to those that it ignores.

    With no path, take the nearest file that has any, up to the repository's root.
    """
    path, options = _find(path)
    if options.judge:
        raise TapdiffError(f"{path}: a configuration file cannot run a command: give the judge with --judge")
    if not (options.ignore or ignore):
        return options
    from tapdiff.explain.catalog import rule_named  # it imports every command's rules

    try:
        for name in options.ignore:
            rule_named(name)
    except TapdiffError as error:
        raise TapdiffError(f"{path}: {error}") from None
    return msgspec.structs.replace(options, ignore=(*options.ignore, *(rule_named(name).name for name in ignore)))


def load_patterns(path: Path | None = None, given: Sequence[str] | None = None) -> list[re.Pattern[str]]:
    """Return the patterns of `--redact` and of the `redact` key. Unlike `load_options`, it loads no rules."""
    _, options = _find(path)
    return compile_patterns([*(given or ()), *options.redact])


def _find(path: Path | None) -> tuple[Path | None, Options]:
    if path is not None:
        if (options := _read(path)) is None:
            raise TapdiffError(f"{path} has no [tool.tapdiff] table")
        return path, options
    for folder in (Path.cwd(), *Path.cwd().parents):
        for candidate in (folder / "tapdiff.toml", folder / "pyproject.toml"):
            if candidate.is_file() and (options := _read(candidate)) is not None:
                return candidate, options
        if (folder / ".git").exists():
            break
    return None, Options()


def _read(path: Path) -> Options | None:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        match document:
            case {"tool": {"tapdiff": table}} if path.name == "pyproject.toml" or len(document) == 1:
                return msgspec.convert(table, Options)
            case _ if path.name == "pyproject.toml":
                return None
            case _:
                return msgspec.convert(document, Options)
    except UnicodeDecodeError:
        raise TapdiffError(f"{path} is not UTF-8, as TOML must be: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise TapdiffError(f"{path} is not valid TOML: {error}") from None
    except msgspec.ValidationError as error:
        levels = ", ".join(get_args(get_type_hints(Options)["fail_on"]))
        choices = f": use one of {levels}" if str(error).endswith("`$.fail-on`") else ""
        raise TapdiffError(f"{path}: {error}{choices}") from None
