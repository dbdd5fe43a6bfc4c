import os
import re
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import typer.main

from tapdiff.cli.app import app
from tests.support import processes
from tests.support.cli import TAPDIFF, tapdiff
from tests.support.screen import on_terminal, printed
from tests.support.traffic import api_error, completion, on_chat, write_capture

COMMANDS = list(typer.main.get_command(app).commands)
COLOUR = re.compile(r"\x1b\[(?:\d+;)*[39]\dm")


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    """`check` fails it."""
    return write_capture(tmp_path_factory.mktemp("cli") / "capture", on_chat("Hello", api_error(), {"status": 400}))


def python(code, *arguments):
    return processes.run([sys.executable, "-c", code, *arguments], fresh=True)


def test_version():
    done = tapdiff("--version")
    assert (done.returncode, done.stdout) == (0, f"tapdiff {version('tapdiff')}\n")


@pytest.mark.parametrize("command", COMMANDS)
def test_each_help_is_plain_and_has_an_example(command):
    text = printed(command, "--help")
    assert re.search(rf"^    .*tapdiff {command}\b", text, re.MULTILINE)
    assert not re.search("[\x1b\b│╭]", text)


def test_help_groups_options_and_spells_arguments():
    text = printed("check", "-h")
    assert "[OPTIONS] CAPTURE...\n" in text
    assert text.index("Reports:") < text.index("--junit FILE") < text.index("Verdict:") < text.index("--fail-on")


def test_help_imports_no_library_but_typer():
    code = """
import sys
import typer
before = set(sys.modules)
from tapdiff.cli.app import app
for command in ([], *([name] for name in sys.argv[1:])):
    app([*command, "--help"], standalone_mode=False)
print(*sorted(set(sys.modules) - before), file=sys.stderr)
"""
    done = python(code, *COMMANDS)
    assert done.stdout.count("Usage:") == len(COMMANDS) + 1
    packages = {module.partition(".")[0] for module in done.stderr.split()} - sys.stdlib_module_names
    packages = {name for name in packages if not name.startswith("_sysconfigdata")}
    assert packages <= {"tapdiff", "typer", "shellingham"}


@pytest.mark.parametrize(("words", "offered"), [("tapdiff sh", "show"), ("tapdiff show --fol", "--follow")])
def test_shell_completion(words, offered):
    asking = {"_TAPDIFF_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    assert tapdiff(env=os.environ | asking).stdout.split() == [offered]


@pytest.mark.parametrize("command", ["check", "show"])
def test_colour_only_on_a_terminal_that_wants_it(capture, command):
    assert COLOUR.search(on_terminal(command, capture))
    assert not COLOUR.search(on_terminal(command, capture, NO_COLOR="1"))
    assert "\x1b" not in printed(command, capture, *["--fail-on", "never"] * (command == "check"))


@pytest.mark.parametrize("arguments", ["--help", "check {}", "show {} 1 --raw", "sql {} SELECT(1)"])
def test_a_closed_pipe_ends_it_quietly(capture, arguments):
    reading, writing = os.pipe()
    os.close(reading)
    command = [TAPDIFF, *(word.format(capture) for word in arguments.split())]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, check=False, timeout=300)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_is_not_a_pass(capture):
    with Path("/dev/full").open("wb") as full:
        command = [TAPDIFF, "show", capture, "1", "--raw"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, check=False, timeout=300)
    assert done.returncode == 2
    assert re.fullmatch(rb"tapdiff: .*No space left on device\n", done.stderr)


def test_ctrl_c_ends_a_query_that_has_no_row_yet(capture):
    code = """
import signal, sys, threading, time
from tapdiff.cli import main

def interrupt_once_duckdb_works():
    while "tapdiff.sql.writers" not in sys.modules or threading.active_count() < 3:
        time.sleep(0.01)
    began = time.process_time()
    while time.process_time() < began + 0.5:
        time.sleep(0.01)
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

threading.Thread(target=interrupt_once_duckdb_works, daemon=True).start()
main()
"""
    done = python(code, "sql", capture, "SELECT count(*) FROM range(10000000000000) WHERE range % 7 = 1")
    assert (done.returncode, done.stderr) == (130, "")


def test_ctrl_c_ends_a_long_answer_quietly(capture):
    command = [TAPDIFF, "sql", capture, "FROM range(1000000000000)", "--format", "csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"range\r\n"
        process.send_signal(signal.SIGINT)
        _, complaints = process.communicate(timeout=120)
    assert (process.returncode, complaints) == (130, b"")


@pytest.mark.parametrize("error", ["ValueError", "EOFError", "MemoryError", "BaseException"])
def test_a_crash_is_never_taken_for_findings(error):
    code = f"""
from tapdiff.cli import main
from tapdiff.cli.app import app
@app.command()
def crash():
    raise {error}(chr(27) + "[2J")
main()
"""
    done = python(code, "crash")
    assert done.returncode == 2
    assert f"{error}: \\x1b[2J" in done.stderr
    assert done.stderr.endswith("tapdiff: this is a bug in tapdiff, not a finding about your traffic\n")


@pytest.mark.parametrize(("keystroke", "status"), [("None", 2), ("lambda *_: signal.raise_signal(signal.SIGINT)", 130)])
def test_ctrl_d_or_ctrl_c_at_a_question_is_no_crash(keystroke, status):
    code = f"""
import io, signal, sys, typer
from tapdiff.cli import main
from tapdiff.cli.app import app
signal.signal(signal.SIGINT, signal.default_int_handler)
class Keyboard(io.StringIO):
    readline = {keystroke} or io.StringIO.readline
sys.stdin = Keyboard()
app.command("ask")(lambda: typer.confirm("Send?", err=True))
main()
"""
    done = python(code, "ask")
    assert done.returncode == status
    assert re.fullmatch(r"Send.*Aborted!\n", done.stderr)


@pytest.mark.parametrize(("option", "logged"), [(["--verbose"], "debug: #1 has \\x1b[2J\n"), ([], "")])
def test_verbose_prints_the_debug_records_of_tapdiff_alone(capture, option, logged):
    code = """
import logging, sys
from tapdiff.cli import main

def log_once_the_work_begins(event, arguments):
    if event == "open" and str(arguments[0]).endswith("capture.json") and not logged:
        logged.append(True)
        logging.getLogger("tapdiff.analysis").debug("#%d has %s", 1, chr(27) + "[2J")
        logging.getLogger("filelock").debug("a library's record")

logged = []
sys.addaudithook(log_once_the_work_begins)
main()
"""
    done = python(code, "check", capture, *option)
    assert done.returncode == 1
    assert done.stderr.startswith(logged) if logged else not done.stderr
    assert "library" not in done.stderr
    assert "debug" not in done.stdout


def test_bad_input_gets_one_line_and_status_2(tmp_path):
    done = tapdiff("check", tmp_path / "no\x1bsuch")
    assert done.returncode == 2
    assert re.fullmatch(r"tapdiff: .*no\\x1bsuch.*\n", done.stderr)
    assert tapdiff("no-such-command").returncode == 2


def test_a_letter_that_the_locale_lacks_is_spelt_out(tmp_path):
    capture = write_capture(tmp_path / "c", on_chat("你好", api_error(), {"status": 400}))
    done = tapdiff("show", capture, 1, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, encoding="cp1252")
    assert (done.returncode, done.stderr) == (0, "")
    assert r"\u4f60\u597d" in done.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_that_is_not_utf8_is_reported(tmp_path):
    capture = write_capture(tmp_path / os.fsdecode(b"caf\xe9"), on_chat("Hello", api_error(), {"status": 400}))
    done = tapdiff("check", capture, "--html", tmp_path / "r.html", "--json", "-")
    assert done.returncode == 1
    assert "caf\ufffd" in done.stdout


def test_check_imports_no_other_commands_rules(tmp_path):
    capture = write_capture(tmp_path / "c", on_chat("Hi", completion("Hello.")))
    code = """
import sys
from tapdiff.cli.app import app
app(["check", sys.argv[1]], standalone_mode=False)
print(*sys.modules, file=sys.stderr)
"""
    loaded = set(python(code, str(capture)).stderr.split())
    assert "tapdiff.analysis.check" in loaded
    assert not loaded & {"tapdiff.analysis.compare", "tapdiff.analysis.gateway", "tapdiff.probe.rules"}
