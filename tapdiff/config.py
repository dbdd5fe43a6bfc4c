"""Options from tapdiff.toml, or from `[tool.tapdiff]` in pyproject.toml."""

import tomllib
from pathlib import Path

import msgspec

from tapdiff.analysis.findings.options import Options
from tapdiff.explain.catalog import rule_named
from tapdiff.tap.errors import TapdiffError


def load_options(path: Path | None = None) -> Options:
    """With no path, the nearest file that has any, from the working folder up to the repository's root."""
    if path is not None:
        if (options := _read(path)) is None:
            raise TapdiffError(f"{path} has no [tool.tapdiff] table")
        return options
    for folder in (Path.cwd(), *Path.cwd().parents):
        for candidate in (folder / "tapdiff.toml", folder / "pyproject.toml"):
            if candidate.is_file() and (options := _read(candidate)) is not None:
                return options
        if (folder / ".git").exists():
            break
    return Options()


def _read(path: Path) -> Options | None:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        match document:
            case {"tool": {"tapdiff": table}} if path.name == "pyproject.toml" or len(document) == 1:
                options = msgspec.convert(table, Options)
            case _ if path.name == "pyproject.toml":
                return None
            case _:
                options = msgspec.convert(document, Options)
        for name in options.ignore:
            rule_named(name)
    except UnicodeDecodeError:
        raise TapdiffError(f"{path} is not UTF-8, as TOML must be: save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, msgspec.ValidationError, TapdiffError) as error:
        raise TapdiffError(f"{path}: {error}") from None
    return options
