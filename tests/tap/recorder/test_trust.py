"""Most hosts are tunnelled, so each client must still find the roots that it had without the recorder."""

import os
import ssl
from pathlib import Path

import pytest

from tapdiff.tap.recorder import trust
from tests.support.origin import Authority

MANY = 50  # more roots than this are the public ones


@pytest.fixture
def private(tmp_path):
    (tmp_path / "roots").mkdir()
    return Authority(tmp_path / "roots").pem


@pytest.fixture
def bundles(tmp_path, monkeypatch):
    def given(**variables):
        monkeypatch.setattr(os, "environ", {name: str(value) for name, value in variables.items()})
        return {name: Path(path).read_text() for name, path in trust.app_variables(b"", tmp_path).items()}

    return given


@pytest.mark.parametrize(
    ("variable", "read_through"), [("SSL_CERT_DIR", "SSL_CERT_FILE"), ("REQUESTS_CA_BUNDLE", "REQUESTS_CA_BUNDLE")]
)
def test_a_folder_of_roots_is_kept(bundles, private, variable, read_through):
    assert private.read_text() in bundles(**{variable: private.parent})[read_through]


def test_requests_keeps_the_bundle_of_curl_that_it_fell_back_on(bundles, private):
    assert bundles(CURL_CA_BUNDLE=private)["REQUESTS_CA_BUNDLE"] == private.read_text()


def test_requests_keeps_the_public_roots_since_it_never_read_ssl_cert_file(bundles, private):
    given = bundles(SSL_CERT_FILE=private)
    assert given["SSL_CERT_FILE"] == private.read_text()
    assert given["REQUESTS_CA_BUNDLE"].count(ssl.PEM_HEADER) > MANY


def test_a_variable_that_repeats_the_public_roots_adds_only_its_private_one(bundles, private, tmp_path):
    (tmp_path / "all.pem").write_text(bundles()["SSL_CERT_FILE"] + private.read_text())
    bundles(SSL_CERT_FILE=tmp_path / "all.pem")
    assert trust.private_roots([], of_environment=True) == {ssl.PEM_cert_to_DER_cert(private.read_text())}
