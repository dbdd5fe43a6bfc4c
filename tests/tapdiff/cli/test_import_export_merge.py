import json

import pandas as pd
import pytest

from tapdiff.tap.redact.marks import digest_mark
from tests.support.cli import tapdiff
from tests.support.importing import STREAM, har, har_entry


def test_import_export_and_merge(tmp_path):
    (tmp_path / "a.har").write_text(json.dumps(har(har_entry(), None)))
    done = tapdiff("import", "a.har", "-", "-o", "one", "--redact", "commande", cwd=tmp_path, input=STREAM.decode())
    assert (done.returncode, done.stdout) == (
        0,
        "Imported 2 requests from 2 files into one. Unreadable files or entries: 1.\n",
    )
    assert "a.har, entry 2" in done.stderr

    assert tapdiff("export", "one", "-o", "one.har", cwd=tmp_path).returncode == 0
    assert (tmp_path / "one.har").stat().st_mode & 0o777 == 0o600
    assert f"est ma {digest_mark('commande')}?".encode() in (tmp_path / "one.har").read_bytes()

    piped = tapdiff("export", "a.har", "-o", "-", cwd=tmp_path).stdout
    assert tapdiff("import", "-", "-o", "two", cwd=tmp_path, input=piped).returncode == 0
    assert tapdiff("merge", "one", "two", "one", "-o", "all", cwd=tmp_path).returncode == 0
    assert list(pd.read_parquet(tmp_path / "all/tables/exchanges").output_text) == ["Déjà expédiée 📦"] * 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("import missing.har a.har -o new", "missing.har: No such file"),
        ("import a.har -o taken", "already exists"),
        ("import a.har -o new --redact (", "not a regular expression"),
        ("export a.har -o taken", "--force"),
        ("export taken -o new", "not a HAR"),
        ("merge a.har -o new", "not a capture"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(tmp_path, arguments, message):
    (tmp_path / "a.har").write_text(json.dumps(har(har_entry())))
    (tmp_path / "taken").write_text("mine")
    done = tapdiff(*arguments.split(), cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.har", "taken"]
    assert (tmp_path / "taken").read_text() == "mine"
