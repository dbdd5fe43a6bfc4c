"""Each call of a Python command gets its test and call site. LABELLED_PYTHON names another Python for the app."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tapdiff.record.settings import python_settings
from tapdiff.tap.protocols.read import read_call
from tests.support.cli import tapdiff
from tests.support.origin import EVENTS, Authority, Origin, whole_stream
from tests.support.recording import environment, stored

PYTHON = os.environ.get("LABELLED_PYTHON", sys.executable)
PYTEST = [PYTHON, "-m", "pytest", "-n", "1", "-p", "no:cacheprovider", "suite.py"]
GET_WITH_EACH_CLIENT = """
import asyncio, http.client, importlib.util, os, sys, urllib.request, requests
httpx = importlib.import_module("httpx2" if importlib.util.find_spec("httpx2") else "httpx")
for url in sys.argv[1:]:
    urllib.request.urlopen(url).read(), requests.get(url), httpx.get(url), asyncio.run(httpx.AsyncClient().get(url))
if os.environ.get("HTTP_PROXY"):  # without TLS, and in a tunnel
    tunnel = http.client.HTTPConnection(os.environ["HTTP_PROXY"].partition("//")[2])
    tunnel.set_tunnel(url.partition("//")[2]), tunnel.request("GET", "/"), tunnel.getresponse().read()
"""
UNITTEST_SUITE = """import os, unittest, urllib.request
class Shop(unittest.TestCase):
    def test_order(self):
        urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/responses", b"{}").read()
"""


def answer(peer):
    if "upgrade" not in peer.headers:
        return whole_stream(peer)
    for _ in peer.messages():
        for event in EVENTS:
            peer.say(event)
    return None


def labels_received(*servers):
    return [
        name for server in servers for _, headers in server.requests for name in headers if "tapdiff" in name.lower()
    ]


def run_python(folder, code, python=PYTHON, **variables):
    """Run code as `record` would, with no recorder."""
    settings = python_settings({"OPENAI_BASE_URL": "http://127.0.0.1:1/v1"})
    startup = settings["PYTHONPATH"].partition(os.pathsep)[0]
    env = environment(**settings | variables | {"PYTHONPATH": f"{startup}{os.pathsep}{folder}"})
    return subprocess.run([python, "-c", code], env=env, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("mode", ["upstream", "proxy"])
def test_each_call_has_its_test_and_line_and_the_provider_sees_neither(tmp_path, mode):
    shutil.copy(Path(__file__).with_name("labelled_app") / "suite.py", tmp_path)
    authority = Authority(tmp_path)
    with Origin(answer, authority.server()) as provider:
        env = environment(OPENAI_BASE_URL=provider.base_url, SSL_CERT_FILE=authority.pem)
        options = ["--upstream", provider.base_url] if mode == "upstream" else []
        done = tapdiff("record", "c", *options, "--", *PYTEST, env=env, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    calls = list(map(read_call, stored(tmp_path / "c")))
    assert len(calls) == len(provider.requests) >= 29
    assert [[call.test, call.call_site] for call in calls] == [json.loads(call.request.items[0].text) for call in calls]
    assert labels_received(provider) == []


def test_a_tunnelled_or_unproxied_or_unrecorded_host_gets_no_label(tmp_path):
    (tmp_path / "app.py").write_text(GET_WITH_EACH_CLIENT)
    authority = Authority(tmp_path)
    with Origin(tls=authority.server()) as tunnelled, Origin() as plain:
        env = environment(SSL_CERT_FILE=authority.pem, TAPDIFF_TEST="a test")
        for options in (["--host", "api.example.test"], ["--upstream", plain.base_url]):
            app = [PYTHON, "app.py", tunnelled.url, plain.url]
            tapdiff("record", "c", *options, "--", *app, env=env | {"REQUESTS_CA_BUNDLE": authority.pem}, cwd=tmp_path)
    assert (len(tunnelled.requests), len(plain.requests)) == (8, 9)
    assert labels_received(tunnelled, plain) == []


def test_a_script_has_a_call_site_and_a_long_label_is_cut(tmp_path):
    (tmp_path / "app.py").write_text("import openai\nlist(openai.OpenAI().responses.create(model='m', stream=True))")
    with Origin() as provider:
        env = environment(TAPDIFF_TEST="x" * 100_000)
        tapdiff("record", "c", "--upstream", provider.base_url, "--", PYTHON, "app.py", env=env, cwd=tmp_path)
    [call] = map(read_call, stored(tmp_path / "c"))
    assert (call.call_site, call.test[:503], len(call.test)) == ("app.py:2", "x" * 500 + "...", 511)


def test_unittest_names_its_tests_too(tmp_path):
    (tmp_path / "suite.py").write_text(UNITTEST_SUITE)
    with Origin() as provider:
        for capture, runner in (("u", "unittest"), ("p", "pytest")):
            command = [PYTHON, "-m", runner, "suite.py"]
            tapdiff("record", capture, "--upstream", provider.base_url, "--", *command, env=environment(), cwd=tmp_path)
    labels = [(call.test, call.call_site) for name in "up" for call in map(read_call, stored(tmp_path / name))]
    assert labels == [("suite.Shop.test_order", "suite.py:4"), ("suite.py::Shop::test_order", "suite.py:4")]


def test_the_start_imports_next_to_nothing(tmp_path):
    code = "import sys; print(*sys.modules)"
    usual = subprocess.check_output([PYTHON, "-c", code], text=True).split()
    added = set(run_python(tmp_path, code).stdout.split()) - set(usual)
    assert {name for name in added if not name.startswith("_tapdiff")} <= {"sitecustomize", "__future__"}


def test_a_library_that_has_changed_still_works(tmp_path):
    package = tmp_path / "aiohttp"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "http_writer.py").write_text("class StreamWriter:\n    def write_headers(self, other): return other")
    (tmp_path / "uvloop.py").touch()
    done = run_python(tmp_path, "import uvloop, aiohttp.http_writer as w; print(w.StreamWriter().write_headers(7))")
    assert (done.stdout, done.stderr) == ("7\n", "")


def test_an_error_in_the_apps_own_sitecustomize_is_reported_as_usual(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import no_such_module")
    assert "No module named 'no_such_module'" in run_python(tmp_path, "").stderr


@pytest.mark.parametrize("own", ["", "print('own')"])
def test_python_2_starts_quietly_and_runs_its_own_sitecustomize(tmp_path, own):
    python = shutil.which("python2")
    if not python or subprocess.run([python, "-V"], env=environment(), capture_output=True, check=False).returncode:
        pytest.skip("needs python2")
    if own:
        (tmp_path / "sitecustomize.py").write_text(own)
    done = run_python(tmp_path, "print(1)", python, PYTHONDONTWRITEBYTECODE="1")
    assert (done.stdout.split(), done.stderr) == (["own", "1"] if own else ["1"], "")


def test_a_task_whose_start_was_not_seen_has_no_call_site(tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "library.py").write_text(
        "import _tapdiff_origin\nasync def send(): return _tapdiff_origin.call_site()"
    )
    (tmp_path / "app.py").write_text(
        "import asyncio, library\n"
        "async def main(): print(await asyncio.create_task(library.send()), await asyncio.Task(library.send()))\n"
        "asyncio.run(main())"
    )
    code = f"import sys; sys.path.append({str(tmp_path / 'site-packages')!r}); import app"
    assert run_python(tmp_path, code, TAPDIFF_WORKING_FOLDER=str(tmp_path)).stdout == "app.py:2 None\n"


def test_a_patched_coroutine_function_stays_one(tmp_path):
    code = (
        "import inspect, anyio.to_thread as t; print(inspect.iscoroutinefunction(t.run_sync), t.run_sync.__wrapped__)"
    )
    assert run_python(tmp_path, code).stdout.startswith("True <function run_sync")
