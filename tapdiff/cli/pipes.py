"""Standard output for data, and standard error for remarks on it."""

import sys

from tapdiff.analysis.report.escaping import one_line, printable


def write_data(data: bytes) -> None:
    """Exact in a pipe or a file. A terminal would obey what it holds, and gets controls and stray bytes spelt out."""
    if sys.stdout.isatty():
        data = printable(data.decode(errors="backslashreplace").replace("\r\n", "\n")).encode()
        data += b"" if data.endswith(b"\n") else b"\n"
    rest = memoryview(data)
    while rest:  # with PYTHONUNBUFFERED, a write may be short
        rest = rest[sys.stdout.buffer.write(rest) :]


def remark(message: str) -> None:
    print(f"tapdiff: {one_line(message)}", file=sys.stderr)
