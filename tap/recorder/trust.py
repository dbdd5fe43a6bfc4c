"""Certificate bundles: the roots that the recorder trusts upstream, and those that the app is given."""

import base64
import contextlib
import os
import ssl
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import certifi

from tapdiff.tap.errors import TapdiffError

CA_NAME = "tapdiff recorder"  # as a certificate's issuer, it shows the app that a connection is decrypted
OWN_ROOTS = "own-roots"  # beside the bundles: a file for each host whose latest Python client does not trust that CA

# Each of these replaces a client's roots. The first three are always set for the app, the rest only if they were.
_ALWAYS = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_IF_SET = (
    "CODEX_CA_CERTIFICATE",
    "AWS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
    "PIP_CERT",
)
_NODE_EXTRA = "NODE_EXTRA_CA_CERTS"


def upstream_roots(private_cas: Sequence[Path]) -> bytes:
    """Whatever the app could have trusted without the recorder, and the CAs that the user names."""
    for path in private_cas:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=_certificates(path.read_bytes()))
        except (ssl.SSLError, ValueError):
            raise TapdiffError(f"{path} holds no certificate in PEM form") from None
    return _bundle(_usual_roots(), _named_roots(), *(path.read_bytes() for path in private_cas))


def private_roots(private_cas: Sequence[Path], *, of_environment: bool) -> set[bytes]:
    """Return, in DER form, the CAs that the user names, and perhaps those that the variables add to the public ones."""
    added = _as_der(_named_roots()) if of_environment else set()
    return _as_der(*(path.read_bytes() for path in private_cas)) | (added and added - _as_der(_public_roots()))


def app_variables(ca: bytes, folder: Path) -> dict[str, str]:
    """Variables that add `ca` to the roots which each kind of client trusts now. The bundles go in `folder`."""
    usual = _usual_roots()
    roots = {name: _named_by(name) or usual for name in _ALWAYS}
    roots["REQUESTS_CA_BUNDLE"] = _named_by("REQUESTS_CA_BUNDLE") or _named_by("CURL_CA_BUNDLE") or _public_roots()
    roots |= {name: named for name in _IF_SET if (named := _named_by(name))}
    roots[_NODE_EXTRA] = _named_by(_NODE_EXTRA)
    files: dict[bytes, Path] = {}
    for trusted in dict.fromkeys(roots.values()):
        files[trusted] = folder / f"roots-{len(files) + 1}.pem"
        files[trusted].write_bytes(_bundle(trusted, ca))
    return {name: str(files[trusted]) for name, trusted in roots.items()}


def _usual_roots() -> bytes:
    """Return what OpenSSL's clients trust. Some of them stop reading the folder once the file is named."""
    return _bundle(_named_by("SSL_CERT_FILE") or _public_roots(), _named_by("SSL_CERT_DIR"))


@cache
def _public_roots() -> bytes:
    return _bundle(_read(ssl.get_default_verify_paths().openssl_cafile), _read(certifi.where()))


def _named_roots() -> bytes:
    return _bundle(*map(_named_by, (*_ALWAYS, *_IF_SET, _NODE_EXTRA, "SSL_CERT_DIR")))


def _as_der(*files: bytes) -> set[bytes]:
    certificates = set()
    for body in _bodies(b"\n".join(files)):
        with contextlib.suppress(ValueError):  # a damaged one can verify nothing
            certificates.add(base64.b64decode(body))
    return certificates


def _named_by(variable: str) -> bytes:
    return b"".join(_read(path) for path in os.environ.get(variable, "").split(os.pathsep) if path)


def _read(path: str) -> bytes:
    """Return a file, or all the files of a folder. What cannot be read is left out, as the app's client would."""
    files = sorted(Path(path).glob("*")) if Path(path).is_dir() else [Path(path)]
    return b"".join(file.read_bytes() + b"\n" for file in files if file.is_file() and os.access(file, os.R_OK))


def _bundle(*files: bytes) -> bytes:
    return _certificates(b"\n".join(files)).encode()


def _certificates(pem: bytes) -> str:
    """Each certificate once, and nothing else: a file may also hold comments, or a private key."""
    return "".join(f"{ssl.PEM_HEADER}\n{body}\n{ssl.PEM_FOOTER}\n" for body in _bodies(pem))


def _bodies(pem: bytes) -> list[str]:
    blocks = pem.decode("ascii", errors="ignore").split(ssl.PEM_HEADER)[1:]
    return list(dict.fromkeys("\n".join(block.partition(ssl.PEM_FOOTER)[0].split()) for block in blocks))
