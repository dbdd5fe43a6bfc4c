import gc
import os
import re
import signal
import ssl
import tempfile
from pathlib import Path

import certifi
import hypothesis
import pytest

# The same examples in every run, and no failure because the machine is busy.
hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[hypothesis.HealthCheck.too_slow]
)
hypothesis.settings.load_profile("seeded")

# Settings of whoever runs the tests, which would change what tapdiff trusts, stores or prints.
_CALLERS_SETTINGS = re.compile(
    "GITHUB_.*|TAPDIFF_REDACT_SECRET|NO_COLOR|FORCE_COLOR|TTY_COMPATIBLE|COLUMNS|PYTHONUNBUFFERED"
    "|.*(SSL_CERT_(FILE|DIR)|CA_BUNDLE|CA_CERTS|CAINFO|ROOTS_FILE_PATH|PIP_CERT)"
)
_WRITTEN_FOLDERS = ("TMPDIR", "XDG_STATE_HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME")


def pytest_configure(config):
    """No fixture would do, since test modules build traffic and read the environment while they are imported."""
    for name in list(filter(_CALLERS_SETTINGS.fullmatch, os.environ)):
        del os.environ[name]
    folder = tempfile.TemporaryDirectory(prefix="t", ignore_cleanup_errors=True)  # short, for the paths of sockets
    config.add_cleanup(folder.cleanup)
    os.environ.update(dict.fromkeys(_WRITTEN_FOLDERS, folder.name))
    os.environ["PYTHONPATH"] = str(config.rootpath / "tests" / "support" / "startup")
    # No test reaches a public host, and each TLS client would spend a tenth of a second on loading all public roots.
    one_root = Path(folder.name, "root.pem")
    one_root.write_text("".join(certifi.contents().partition(ssl.PEM_FOOTER)[:2]) + "\n")
    os.environ["SSL_CERT_FILE"] = str(one_root)


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since many tests wait on a timeout or on another process."""
    return (yield) + 1


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What collection makes lasts for the whole run, so searching it for cycles would only take time."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()
        gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def signals_as_in_a_terminal():
    """A background job or `nohup` starts with these ignored, and the processes that tests signal would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
