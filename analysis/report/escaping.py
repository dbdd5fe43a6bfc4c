"""Captured text made harmless for the place where it is shown."""

import re

# C0 and C1 controls but for tab and newline, and the marks that reorder or break a line.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")  # OWASP's list, with the full-width signs

_WORD = re.compile(r"(?:`[^`]+`|[^ ])+")
_QUOTED = re.compile(r"`([^`]+)`")
_LETTER = r"[^\x00-\x40\x5b-\x60\x7b-\x7f]"  # anything but ASCII's digits and signs
_PLAIN = re.compile(rf"=|{_LETTER}+(?:[-']{_LETTER}+)*[0-9]*|[-+]?[0-9]+(?:[.,][0-9]+)*(?:%|{_LETTER}*)")
_COMMIT = re.compile(r"[0-9a-fA-F]{7}")
_LIST_MARK = re.compile(r"^([0-9]+)(?=[.)](?: |$))")


def printable(text: str) -> str:
    """Return the text with control characters escaped. Wrap it in `rich.text.Text`, so that markup stays text too."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def printable_json(json: str) -> str:
    """Return the same value, with the control characters that JSON allows in a string escaped too."""
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", json)


def spreadsheet_text(text: str) -> str:
    """Return a CSV cell that no spreadsheet takes for a formula."""
    return "'" + text if _FORMULA.match(text) else text


def markdown_code(text: str) -> str:
    fence = _fence(text, 1)
    pad = " " if "`" in (text[:1], text[-1:]) else ""
    return f"{fence}{pad}{one_line(text)}{pad}{fence}" if text else ""


def markdown_block(text: str, language: str = "text") -> str:
    fence = _fence(text, 3)
    return f"{fence}{language}\n{printable(text)}\n{fence}"


def markdown_prose(text: str) -> str:
    """Return one line in which all but plain words and numbers is code.

    Escapes would not do: GitHub finds mentions, issue numbers and emoji after it has undone them, but never in code.
    """
    prose = " ".join(map(_markdown_word, _WORD.findall(one_line(text))))
    return _LIST_MARK.sub(r"\1\\", prose)


def markdown_cell(text: str) -> str:
    # Parsers disagree on a bar that follows a backslash, so the two are kept apart.
    return markdown_prose(text).replace("\\|", "\\ |").replace("|", "\\|")


def _markdown_word(word: str) -> str:
    rest = word.lstrip('("')
    core = rest.rstrip('.,;:!?)"')
    if not core or (_PLAIN.fullmatch(core) and not _COMMIT.search(core)):
        return word
    quoted = _QUOTED.fullmatch(core)
    return word.removesuffix(rest) + markdown_code(quoted[1] if quoted else core) + rest.removeprefix(core)


def _fence(text: str, least: int) -> str:
    return "`" * max(least, max(map(len, re.findall("`+", text)), default=0) + 1)
