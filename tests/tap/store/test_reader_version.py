"""The derived files are rebuilt when the code that derives them changes, and only then."""

import ast
import subprocess
import sys
from pathlib import Path

from tapdiff.tap.store.derive import reader_sources, without_comments

READ_A_CAPTURE = """
import sys
from pathlib import Path
import tapdiff.tap.store.tables
from tapdiff.tap.store.capture import open_capture
open_capture(Path(sys.argv[1]), tables=False)
print(*(module.__file__ for name, module in sys.modules.items() if name.startswith("tapdiff.")), sep="\\n")
"""


def code_of(source):
    """The syntax tree, with `...` for each docstring."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            node.body[0].value = ast.Constant(...)
    return ast.dump(tree)


def test_the_version_covers_every_module_that_reading_loads():
    command = [sys.executable, "-c", READ_A_CAPTURE, Path(__file__).with_name("format-1")]
    loaded = {Path(line).resolve() for line in subprocess.check_output(command, text=True).splitlines()}
    assert loaded
    assert loaded <= {source.resolve() for source in reader_sources()}


def test_the_version_leaves_out_no_code_of_a_reader():
    for source in reader_sources():
        assert code_of(without_comments(source.read_bytes())) == code_of(source.read_bytes()), source


def test_comments_and_docstrings_do_not_change_the_version_and_code_does():
    first = b'"""One."""\ndef read():\n    """Two."""\n    return 1\n'
    reworded = b'"""Uno."""\ndef read():\n    """Dos.\n\n    Tres.\n    """\n    # why\n    return 1  # also why\n'
    assert without_comments(first) == without_comments(reworded)
    assert without_comments(first) != without_comments(first.replace(b"1", b"2"))
