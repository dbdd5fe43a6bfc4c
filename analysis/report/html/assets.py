"""The templates, and the styles and script that are inlined under a content security policy."""

import base64
import hashlib
from pathlib import Path

import jinja2

from tapdiff.analysis.report.escaping import printable

_FOLDER = Path(__file__).resolve().parents[3] / "templates"  # beside analysis/, in a checkout and in a wheel
_STYLES = ("theme", "frame", "summary", "charts", "list", "turn", "dialogue", "stream", "raw")
_SCRIPTS = (
    *("dom", "data", "route", "json", "dialogue", "settings", "timeline", "accounts", "events", "raw", "marks", "turn"),
    *("search", "list", "thread", "keys", "main"),
)


def _joined(kind: str, names: tuple[str, ...], suffix: str) -> str:
    return "\n".join((_FOLDER / kind / f"{name}{suffix}").read_text(encoding="utf-8") for name in names)


def _source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _inert(value: object) -> object:
    return printable(value) if type(value) is str else value


def environment() -> jinja2.Environment:
    style, script = _joined("style", _STYLES, ".css"), _joined("script", _SCRIPTS, ".js")
    policy = (
        f"default-src 'none'; style-src {_source(style)}; script-src {_source(script)}; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_inert,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(style=style, script=script, policy=policy)
    return templates
