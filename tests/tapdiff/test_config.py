import pytest

from tapdiff.analysis.findings.options import Options, Price, Thresholds
from tapdiff.config import load_options
from tapdiff.tap.errors import TapdiffError

SETTINGS = """fail-on = "warning"
ignore = ["storage-changed"]
thresholds.cost = 0.2
prices."llama-*" = { input = 1, output = 2.5 }
"""
EXPECTED = Options(
    fail_on="warning",
    ignore=("storage-changed",),
    thresholds=Thresholds(cost=0.2),
    prices={"llama-*": Price(input=1, output=2.5)},
)


@pytest.fixture
def project(tmp_path, monkeypatch):
    for folder in (".git", "tests"):
        (tmp_path / "project" / folder).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project" / "tests")
    return tmp_path / "project"


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("tapdiff.toml", SETTINGS.encode()),
        ("tapdiff.toml", SETTINGS.replace("\n", "\r\n").encode("utf-8-sig")),
        ("tapdiff.toml", SETTINGS.replace("\n", "\r").encode()),
        ("tapdiff.toml", f"[tool.tapdiff]\n{SETTINGS}".encode()),
        ("pyproject.toml", f"[project]\nname = 'x'\n[tool.tapdiff]\n{SETTINGS}".encode()),
    ],
)
def test_the_nearest_file_is_read(project, name, data):
    (project / name).write_bytes(data)
    (project / "tests" / "pyproject.toml").write_text("[tool.other]\n")
    assert load_options() == EXPECTED


def test_a_file_above_the_repository_is_not(project):
    (project.parent / "tapdiff.toml").write_text(SETTINGS)
    assert load_options() == Options()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"ignor = []", "unknown key `ignor`: did you mean `ignore`"),
        (b"[thresholds]\nlatancy = 1", "unknown key `latancy`: did you mean `latency`"),
        (b"ignore = ['storage-chnged']", "did you mean storage-changed"),
        (b"thresholds.cost = '20%'", "thresholds.cost"),
        (b"thresholds.cost = nan", "thresholds.cost"),
        (b"thresholds.cost = -0.2", "`thresholds.cost` must be 0 or more"),
        (b"thresholds.min-paired = 95", "`thresholds.min-paired` is a share, so it cannot be more than 1"),
        (b"volatile = ['(']", "not a regular expression"),
        (b"ignore = []\n<<<<<<< HEAD\n", "merge conflict on line 2"),
        (b"ignore = [", "Invalid value"),
        (b"fail-on = 'WARNING'", "use one of error, warning, note, never"),
        (SETTINGS.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_mistake_is_an_error_that_names_it(project, data, cause):
    (project / "tapdiff.toml").write_bytes(data)
    with pytest.raises(TapdiffError, match=f"tapdiff.toml.*{cause}"):
        load_options()


ENTRY = '[[accepted]]\nrule = "parameter-changed"\nfield = "top_p"\ndiff = ["+ 0.5"]\nreason = "Meant"\n'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ENTRY + ENTRY.replace("reason", "reasons"), "line 6: unknown key `reasons`: did you mean `reason`"),
        (ENTRY.replace('reason = "Meant"', ""), "line 1: missing key `reason`"),
        (ENTRY.replace("Meant", " "), "says why"),
        (ENTRY.replace('["+ 0.5"]', '"+ 0.5"'), "`diff` must be a list"),
        (ENTRY.replace("accepted", "accept"), "but the file has `accept`"),
        (ENTRY.replace("[[accepted]]", "[accepted]"), "must begin with"),
        (f"<<<<<<< HEAD\r\n{ENTRY}=======\r\n>>>>>>> main\r\n", "merge conflict on line 1"),
    ],
)
def test_a_mistake_among_the_accepted_differences_is_an_error_that_names_it(project, text, cause):
    (project / "tapdiff-accepted.toml").write_text(text)
    with pytest.raises(TapdiffError, match=f"tapdiff-accepted.toml.*{cause}"):
        load_options()
