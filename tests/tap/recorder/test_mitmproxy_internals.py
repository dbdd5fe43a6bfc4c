"""tap/recorder/mitmproxy_internals relies on code that mitmproxy and h11 may change in any release."""

import hashlib
import inspect
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest

import tapdiff

_HTTP = "mitmproxy.proxy.layers.http"

# For each of our modules, what it overrides, calls or reads, with a digest of the source that it was written against.
RELIED_ON = {
    "chunks.py": {
        "h11._readers:ChunkedReader": "4d2629eeaaf3",
        "h11._receivebuffer:ReceiveBuffer": "108c4355eb3b",
        f"{_HTTP}._http1:Http1Connection": "c0675638b075",
        f"{_HTTP}._http1:Http1Server": "cc8428d0bb6f",
        f"{_HTTP}._http1:Http1Client": "706b7a68f280",
        f"{_HTTP}._http1:make_body_reader": "9b076acda459",
        f"{_HTTP}:HttpClient": "8401d422afda",
        f"{_HTTP}:HttpStream.state_stream_response_body": "3fb6320300d3",
    },
    "handshake.py": {
        "mitmproxy.addons.tlsconfig:TlsConfig.tls_start_server": "2e2dc9c25670",
    },
    "layers.py": {
        "mitmproxy.proxy.layers.tcp:TCPLayer": "5e842b94cd44",
        f"{_HTTP}:HttpLayer": "8da4a8a48e63",
        f"{_HTTP}:HttpStream.handle_protocol_error": "59fc3b2eeeab",
        f"{_HTTP}._upstream_proxy:HttpUpstreamProxy.make": "900a55dd107b",
    },
    "patches.py": {
        "mitmproxy.proxy.server:ConnectionHandler.__init__": "ffb8e6c9e6c6",
        "mitmproxy.proxy.server:ConnectionHandler.open_connection": "5e0b3cbaf7a4",
    },
    "server.py": {
        "mitmproxy.addons.proxyserver:Proxyserver.register_connection": "d79bb91554a8",
        "mitmproxy.proxy.mode_servers:ServerInstance.handle_stream": "21eea06f208c",
        "mitmproxy.proxy.server:ConnectionHandler.on_timeout": "0d1e6b0aa6e4",
    },
}
PRIVATE_IMPORT = re.compile(r"^ *(?:from|import) (?:h11|mitmproxy)\b.*[. ]_[a-z]", re.MULTILINE)


def source_digest(name):
    return hashlib.sha256(inspect.getsource(resolve_name(name)).encode()).hexdigest()[:12]


@pytest.mark.parametrize(("module", "name"), [(module, name) for module in RELIED_ON for name in RELIED_ON[module]])
def test_the_code_that_we_rely_on_has_not_changed(module, name):
    assert source_digest(name) == RELIED_ON[module][name], (
        f"{name} has changed. Read the change, check tap/recorder/mitmproxy_internals/{module} against it, "
        "run tests/e2e/test_record_*.py, and then update the digest here."
    )


def test_no_other_package_imports_a_private_part_of_mitmproxy_or_h11():
    root = Path(tapdiff.__file__).parent
    sources = {path for folder in (root, root / "tap", root / "analysis") for path in folder.rglob("*.py")}
    importers = {path.parent.name for path in sources if PRIVATE_IMPORT.search(path.read_text(encoding="utf-8"))}
    assert importers == {"mitmproxy_internals"}
