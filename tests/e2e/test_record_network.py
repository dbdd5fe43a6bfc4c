"""Forward mode, certificates, the proxy's password, and a corporate proxy."""

import base64
import socket
import ssl
import stat
from datetime import UTC, datetime
from pathlib import Path

import httpx2
import pandas as pd
import pytest

from tests.support.origin import FRAMES, PRIVATE_NAME, Authority, Corporate, Origin, whole_stream
from tests.support.recording import ASK, PATIENCE, recording, stored

BODY = b"".join(FRAMES)
LOGIN = "Basic " + base64.b64encode(b"pat:p@ss-word-1234").decode()


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


def test_a_forward_proxy_passes_everything_and_stores_only_model_calls(tmp_path, authority):
    def answer(peer):
        if peer.path == "/v1/responses":
            whole_stream(peer)
        else:
            peer.reply(404 if "typo" in peer.path else 200, {"size": len(peer.body)})

    with (
        Origin(answer, authority.server()) as secure,
        Origin(answer) as plain,
        recording(tmp_path / "c", "--upstream-ca", authority.pem) as run,
        run.client() as client,
    ):
        assert client.get(f"{secure.url}/weather").json() == {"size": 0}
        assert client.put(f"{plain.url}/upload", content=b"x" * 100_000).json() == {"size": 100_000}
        assert client.post(f"{secure.url}/surveys/7/responses", json={"stars": 5}).status_code == 200
        assert client.post(f"{secure.url}/rooms/7/messages", json={"text": "Hi."}).status_code == 200
        calls = [f"{secure.base_url}/responses", f"{plain.base_url}/responses", f"{secure.base_url}/typo"]
        assert [client.post(url, json=ASK).status_code for url in calls] == [200, 200, 404]
        assert client.post(f"{run.settings['HTTP_PROXY']}/v1/chat/completions", json={"a": 1}).status_code == 502
    assert [kept.url for kept in stored(run.capture)] == calls
    assert "Requests to 127.0.0.1 were forwarded and not stored" in run.output


@pytest.mark.parametrize("forward", [False, True])
def test_the_calls_of_any_protocol_in_the_registry_are_stored(tmp_path, forward):
    folder = Path(__file__).parents[1] / "support" / "protocols"
    # Unlike a launcher, this reaches the writer process too.
    registration = f"from tapdiff.tap import protocols; protocols.__path__.append({str(folder)!r})"
    (tmp_path / "sitecustomize.py").write_text(registration)
    with Origin(lambda peer: peer.reply(200, {"ref": "r", "blocks": [{"say": "Hello"}], "why": "DONE"})) as origin:
        mode = [] if forward else ["--upstream", origin.base_url]
        with recording(tmp_path / "c", *mode, env={"PYTHONPATH": tmp_path}) as run:
            run.client().post(f"{origin.base_url if forward else ''}/models/m:talk", json={"turns": []})
    assert (run.process.returncode, list(pd.read_parquet(run.capture / "tables" / "exchanges").protocol)) == (
        0,
        ["toy"],
    )


def test_the_ca_lasts_one_run_joins_the_roots_already_trusted_and_has_no_key_on_disk(tmp_path, authority):
    trusted = {"SSL_CERT_FILE": authority.pem, "NODE_EXTRA_CA_CERTS": authority.pem, "TMPDIR": tmp_path}
    with recording(tmp_path / "c", env=trusted) as run:
        for variable in ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"):
            bundle = Path(run.settings[variable])
            assert authority.pem.read_text() in bundle.read_text()
            assert len(ssl.create_default_context(cafile=bundle).get_ca_certs()) == 2
        assert stat.S_IMODE(bundle.parent.stat().st_mode) == 0o700
        assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"PRIVATE KEY" in path.read_bytes()]
    assert not bundle.parent.exists()


def test_a_bad_upstream_certificate_stops_the_request_and_is_recorded(tmp_path, authority):
    (tmp_path / "other").mkdir()
    past = {"not_before": datetime(2001, 1, 1, tzinfo=UTC), "not_after": datetime(2002, 1, 1, tzinfo=UTC)}
    bad = [Authority(tmp_path / "other").server(), authority.server("another.test"), authority.server(**past)]
    with recording(tmp_path / "c", "--upstream-ca", authority.pem, "--host", "127.0.0.1") as run:
        for tls in bad:
            with Origin(tls=tls) as origin, pytest.raises(httpx2.TransportError):
                run.client().post(f"{origin.base_url}/responses", json=ASK)
            assert not origin.requests
    assert [(kept.ending, "Certificate verify failed" in kept.failure) for kept in stored(run.capture)] == [
        ("no-connection", True)
    ] * 3


def test_only_the_named_hosts_are_decrypted(tmp_path, authority):
    real_only = ssl.create_default_context(cafile=authority.pem)
    with (
        Origin(tls=authority.server()) as named,
        Origin(tls=authority.server()) as other,
        Origin() as plain,
        recording(tmp_path / "c", "--upstream-ca", authority.pem, "--host", f"127.0.0.1:{named.port}") as run,
    ):
        assert run.client(verify=real_only).post(f"{other.base_url}/responses", json=ASK).content == BODY
        assert run.client().post(f"{plain.base_url}/responses", json=ASK).content == BODY
        assert run.client().post(f"{named.base_url}/responses", json=ASK).content == BODY
    assert [kept.url for kept in stored(run.capture)] == [f"{named.base_url}/responses"]


def test_a_forward_proxy_with_an_explicit_address_asks_for_its_password(tmp_path, authority):
    with (
        Origin() as plain,
        Origin(tls=authority.server()) as secure,
        recording(tmp_path / "c", "--listen", "127.0.0.1", "--upstream-ca", authority.pem) as run,
    ):
        for login in ("", "tapdiff:wrong@"):
            stranger = run.client(proxy=f"http://{login}127.0.0.1:{run.port}")
            assert stranger.post(f"{plain.base_url}/responses", json=ASK).status_code == 407
            with pytest.raises(httpx2.ProxyError, match="407"):
                stranger.post(f"{secure.base_url}/responses", json=ASK)
        assert not plain.requests + secure.requests
        for origin in (plain, secure):
            assert run.client().post(f"{origin.base_url}/responses", json=ASK).content == BODY
            assert "proxy-authorization" not in origin.requests[0][1]
    assert [kept.status for kept in stored(run.capture)] == [200, 200]


def test_a_reverse_listener_reaches_nothing_but_its_upstream(tmp_path):
    with (
        Origin() as upstream,
        Origin() as other,
        Origin() as tunnelled,
        recording(tmp_path / "c", "--upstream", upstream.base_url, "--listen", "127.0.0.1") as run,
    ):
        run.client(proxy=f"http://127.0.0.1:{run.port}").post(f"{other.base_url}/responses", json=ASK)
        with pytest.raises(httpx2.ProxyError):
            run.client(proxy=f"http://127.0.0.1:{run.port}").post(f"https://127.0.0.1:{tunnelled.port}/")
    assert (len(upstream.requests), other.requests, tunnelled.requests) == (1, [], [])


def test_cleartext_http2_is_tunnelled(tmp_path):
    preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
    with socket.create_server(("127.0.0.1", 0)) as server, recording(tmp_path / "c") as run:
        server.settimeout(PATIENCE)
        with socket.create_connection(("127.0.0.1", run.port), PATIENCE) as link:
            link.sendall(b"CONNECT 127.0.0.1:%d HTTP/1.1\r\n\r\n" % server.getsockname()[1])
            assert b" 200 " in link.recv(1000)
            link.sendall(preface)
            with server.accept()[0] as far:
                assert far.recv(1000) == preface


def behind(corporate):
    url = f"http://pat:p%40ss-word-1234@127.0.0.1:{corporate.port}"
    return {"HTTPS_PROXY": url, "HTTP_PROXY": url}


def assert_only_the_proxy_saw_its_password(corporate, origin, run):
    assert {headers["proxy-authorization"] for _, headers in corporate.requests} == {LOGIN}
    assert {headers["authorization"] for _, headers in origin.requests} == {"Bearer the-api-key"}
    elsewhere = str([headers.items() for _, headers in origin.requests]) + str(stored(run.capture)) + run.output
    assert "proxy-authorization" not in elsewhere.lower()
    assert LOGIN.split()[1] not in elsewhere
    assert "ss-word-1234" not in elsewhere


@pytest.mark.parametrize("scheme", ["https", "http"])
def test_a_corporate_proxy_in_reverse_mode(tmp_path, authority, scheme):
    base_url = f"{scheme}://{PRIVATE_NAME}/v1"
    with Origin(tls=authority.server() if scheme == "https" else None) as origin, Corporate(origin.port) as corporate:
        options = ("--upstream", base_url, "--upstream-ca", authority.pem)
        with recording(tmp_path / "c", *options, env=behind(corporate)) as run:
            client = run.client(headers={"authorization": "Bearer the-api-key"})
            assert client.post("/responses", json=ASK).content == BODY
    asked = f"CONNECT {PRIVATE_NAME}:443" if scheme == "https" else f"POST http://{PRIVATE_NAME}/v1/responses"
    assert [line for line, _ in corporate.requests] == [f"{asked} HTTP/1.1"]
    assert [kept.url for kept in stored(run.capture)] == [f"{base_url}/responses"]
    assert run.settings["NO_PROXY"] == "127.0.0.1"
    assert_only_the_proxy_saw_its_password(corporate, origin, run)


def test_a_corporate_proxy_in_forward_mode_also_carries_what_is_not_decrypted(tmp_path, authority):
    tls = authority.server(PRIVATE_NAME, "files.example.test", "127.0.0.1")
    with Origin(tls=tls) as origin, Corporate(origin.port) as corporate:
        env = behind(corporate) | {"SSL_CERT_FILE": authority.pem}
        with recording(tmp_path / "c", "--host", PRIVATE_NAME, env=env) as run:
            client = run.client(headers={"authorization": "Bearer the-api-key"})
            for host in (PRIVATE_NAME, "files.example.test", f"127.0.0.1:{origin.port}"):
                assert client.post(f"https://{host}/v1/responses", json=ASK).content == BODY
    assert [line.split()[1] for line, _ in corporate.requests] == [f"{PRIVATE_NAME}:443", "files.example.test:443"]
    assert [kept.url for kept in stored(run.capture)] == [f"https://{PRIVATE_NAME}/v1/responses"]
    assert_only_the_proxy_saw_its_password(corporate, origin, run)
