"""Behind a forward proxy, what is no model call ends as it does alone, and model calls are still stored."""

import json
import ssl
import subprocess
import sys

import httpx2
import pytest

from tests.support.cli import tapdiff
from tests.support.origin import FRAMES, Authority, Corporate, Origin, unused_port, whole_stream
from tests.support.recording import ASK, environment, eventually, recording, stored
from tests.support.traffic import response

BODY = b"".join(FRAMES)


def answer(peer):
    whole_stream(peer) if peer.path.endswith("/responses") else peer.reply(200, {"own": True})


@pytest.fixture(scope="module")
def shared_ca(tmp_path_factory):
    """The app trusts this one through SSL_CERT_FILE."""
    return Authority(tmp_path_factory.mktemp("shared"))


@pytest.fixture(scope="module")
def own_ca(tmp_path_factory):
    """The app names this one in its code."""
    return Authority(tmp_path_factory.mktemp("own"))


@pytest.fixture(scope="module")
def run(tmp_path_factory, shared_ca):
    variables = {"SSL_CERT_FILE": shared_ca.pem, "NO_PROXY": "localhost,.corp.test, 127.0.0.1"}
    with recording(tmp_path_factory.mktemp("bystanders") / "c", env=variables) as running:
        yield running


def paths_stored(run, origin, count):
    def paths():
        urls = [exchange.url for exchange in stored(run.capture)]
        return [url.removeprefix(origin.url) for url in urls if url.startswith(f"{origin.url}/")]

    eventually(lambda: len(paths()) >= count)
    return paths()


def test_a_service_with_a_ca_of_its_own_is_reached_and_verified_by_the_app(run, own_ca):
    with Origin(answer, own_ca.server()) as service:
        for verify in (ssl.create_default_context(cafile=own_ca.pem), False):
            assert run.client(verify=verify).get(service.url).json() == {"own": True}
        with pytest.raises(httpx2.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
            run.client().get(service.url)


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_service_gets_the_client_certificate_of_the_app(run, shared_ca, version):
    tls = shared_ca.server()
    tls.verify_mode, tls.maximum_version = ssl.CERT_REQUIRED, version
    shared_ca.ca.configure_trust(tls)
    with_certificate = ssl.create_default_context(cafile=run.settings["SSL_CERT_FILE"])
    shared_ca.ca.issue_cert("app.test").configure_cert(with_certificate)
    with Origin(lambda peer: peer.reply(200, peer.connection.getpeercert()["subjectAltName"]), tls) as service:
        assert run.client(verify=with_certificate).get(service.url).json() == [["DNS", "app.test"]]


def test_a_client_that_refuses_the_ca_for_a_host_that_was_only_a_guess_gets_through_next_time(run, shared_ca):
    with Origin(answer, shared_ca.server()) as service:
        pinned = run.client(verify=ssl.create_default_context(cafile=shared_ca.pem))
        with pytest.raises(httpx2.ConnectError):
            pinned.get(service.url)
        run.wait_for("rejected the recorder's certificate")
        assert pinned.get(service.url).json() == {"own": True}


def test_git_is_never_given_the_recorders_certificate(run, shared_ca):
    with Origin(lambda peer: peer.reply(404, {}), shared_ca.server()) as server:
        variables = environment(**run.settings | {"GIT_SSL_CAINFO": shared_ca.pem})
        done = subprocess.run(["git", "ls-remote", server.url], env=variables, capture_output=True, check=False)
    assert [line for line, _ in server.requests] == ["GET /info/refs?service=git-upload-pack HTTP/1.1"], done.stderr


def test_an_apps_own_routes_are_not_stored_for_their_likeness_to_a_model_api(run):
    with Origin(answer) as service:
        for path in ("/polls/1/responses/7", "/v1/threads", "/v1/responses/resp_7"):
            assert run.client().get(service.url + path).json() == {"own": True}
        assert paths_stored(run, service, 1) == ["/v1/responses/resp_7"]


@pytest.mark.parametrize(("scheme", "error"), [("http", httpx2.TransportError), ("https", httpx2.ConnectError)])
@pytest.mark.parametrize("body", [None, {"job": 7}])
def test_a_port_that_is_not_up_gives_no_answer(run, scheme, error, body):
    with unused_port() as closed, pytest.raises(error):
        run.client().request("POST" if body else "GET", f"{scheme}://127.0.0.1:{closed.getsockname()[1]}", json=body)


def test_a_service_that_hangs_up_gives_no_answer_and_sees_no_header_of_the_proxy(run):
    with Origin(lambda peer: peer.reset()) as service, pytest.raises(httpx2.TransportError):
        run.client().get(service.url, headers={"proxy-connection": "keep-alive"})
    assert "proxy-connection" not in service.requests[0][1]


def test_sloppy_headers_are_left_for_the_app_to_judge(run):
    head = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n"
    with Origin(lambda peer: peer.wfile.write(head + b"2\r\nhi\r\n0\r\n\r\n")) as service:
        assert run.client().get(service.url).text == httpx2.get(service.url, trust_env=False).text == "hi"


def test_no_proxy_loses_only_what_would_hide_a_model(run):
    assert run.settings["NO_PROXY"] == run.settings["no_proxy"] == ".corp.test"


@pytest.mark.parametrize("secure", [False, True])
def test_a_model_api_is_stored_with_its_other_endpoints(run, shared_ca, secure):
    with Origin(answer, shared_ca.server() if secure else None) as model, run.client() as client:
        client.post(f"{model.base_url}/embeddings", json={"model": "e", "input": "x"})
        client.get(f"{model.url}/health")
        assert client.post(f"{model.base_url}/responses", json=ASK).content == BODY
        client.post(f"{model.base_url}/files", files={"file": b"data"})
    assert paths_stored(run, model, 3) == ["/v1/embeddings", "/v1/responses", "/v1/files"]


def test_a_host_is_decrypted_for_its_name_and_the_others_are_listed(tmp_path, shared_ca, own_ca):
    hosts = ["llm.example.test", "gateway.example.test", "files.example.test"]
    with Origin(answer, shared_ca.server(*hosts)) as origin, Corporate(origin.port) as corporate:
        variables = {"HTTPS_PROXY": corporate.url, "SSL_CERT_FILE": shared_ca.pem, "NO_PROXY": ".corp.test"}
        with recording(tmp_path / "c", env=variables | {"OPENAI_BASE_URL": f"https://{hosts[1]}/v1"}) as run:
            for host in hosts:
                assert run.client().post(f"https://{host}/v1/responses", json=ASK).content == BODY
    assert [kept.url for kept in stored(run.capture)] == [f"https://{host}/v1/responses" for host in hosts[:2]]
    assert "Passed through unread: files.example.test (not known as a model API)" in run.output
    assert "name it with --host" in run.output
    assert "because NO_PROXY names them: .corp.test" in run.output


def test_a_named_model_that_cannot_be_decrypted_still_works_and_the_remedy_is_given(tmp_path, own_ca):
    with (
        Origin(tls=own_ca.server()) as model,
        recording(tmp_path / "c", env={"OPENAI_BASE_URL": model.base_url}) as run,
    ):
        client = run.client(verify=ssl.create_default_context(cafile=own_ca.pem))
        assert client.post(f"{model.base_url}/responses", json=ASK).content == BODY
        run.wait_for(f"Calls to 127.0.0.1:{model.port} are not recorded")
    assert (run.process.returncode, "give its CA with --upstream-ca" in run.output) == (2, True)


CLIENTS = """
import asyncio, httpx2, requests, ssl, sys, urllib.request
url, roots = sys.argv[1], sys.argv[2]
pinned = ssl.create_default_context(cafile=roots)
def clients(url):
    yield lambda: urllib.request.urlopen(url, context=pinned).status
    yield lambda: httpx2.get(url, verify=pinned).status_code
    yield lambda: asyncio.run(httpx2.AsyncClient(verify=pinned).get(url)).status_code
    yield lambda: requests.get(url, verify=roots).status_code
for get in [*clients(url), *clients(sys.argv[3])]:
    try:
        print(get())
    except requests.ConnectionError as error:
        print("requests", "Connection refused" in str(error))
    except Exception as error:
        print(type(error).__name__)
httpx2.post(url + "/v1/responses", json={"model": "m", "input": "Hi"})
"""


def test_in_python_pinned_roots_work_at_once_and_a_closed_port_refuses(tmp_path, shared_ca):
    with Origin(answer, shared_ca.server()) as service, unused_port() as closed:
        app = [sys.executable, "-c", CLIENTS, service.url, shared_ca.pem, f"http://127.0.0.1:{closed.getsockname()[1]}"]
        variables = environment(SSL_CERT_FILE=shared_ca.pem)
        alone = subprocess.run(app, env=variables, capture_output=True, text=True, check=True)
        done = tapdiff("record", tmp_path / "c", "--", *app, env=variables)
    assert done.stdout == alone.stdout == "200\n" * 4 + "URLError\nConnectError\nConnectError\nrequests True\n"
    assert [kept.url for kept in stored(tmp_path / "c")] == [f"{service.url}/v1/responses"]


def test_serve_answers_a_model_call_to_a_host_that_nothing_names(tmp_path, shared_ca):
    (tmp_path / "call.json").write_text(json.dumps({"request": ASK, "response": response("Recorded")}))
    code = f"""
import httpx2
print(httpx2.post("https://hub.corp.test/v1/responses", json={ASK}).text.count("Recorded") > 0)
print(httpx2.get("https://hub.corp.test/health").json())
"""
    with Origin(answer, shared_ca.server("hub.corp.test")) as origin, Corporate(origin.port) as corporate:
        variables = environment(HTTPS_PROXY=corporate.url, SSL_CERT_FILE=shared_ca.pem, LLM_URL="http://127.0.0.1:9")
        done = tapdiff("serve", tmp_path / "call.json", "--", sys.executable, "-c", code, env=variables)
    assert done.stdout == "True\n{'own': True}\n", done.stderr
    assert [line for line, _ in origin.requests] == ["GET /health HTTP/1.1"]


def test_a_session_of_requests_keeps_its_own_ca_and_the_app_its_sitecustomize(tmp_path, shared_ca, own_ca):
    (tmp_path / "sitecustomize.py").write_text("MARK = 'of the app'")
    with Origin(answer, own_ca.server()) as service, Origin(answer, shared_ca.server()) as model:
        code = f"""
import requests, sitecustomize
session = requests.Session()
session.verify = "{own_ca.pem}"
print(session.get("{service.url}").status_code, sitecustomize.MARK)
requests.post("{model.base_url}/responses", json={ASK}).raise_for_status()
"""
        variables = environment(PYTHONPATH=tmp_path, SSL_CERT_FILE=shared_ca.pem)
        variables = {name: value for name, value in variables.items() if not name.endswith("_CA_BUNDLE")}
        done = tapdiff("record", tmp_path / "c", "--", sys.executable, "-c", code, env=variables)
    assert (done.returncode, done.stdout) == (0, "200 of the app\n"), done.stderr
    assert [json.loads(kept.request_body) for kept in stored(tmp_path / "c")] == [ASK]
