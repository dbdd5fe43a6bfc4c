"""Secrets planted in live traffic reach the server and the app, and nothing that tapdiff writes or prints."""

import gzip
import json

import pandas as pd

from tapdiff.tap.redact import MARK
from tapdiff.tap.zstd import zstd
from tests.support import traffic
from tests.support.cli import tapdiff
from tests.support.compression import flushed
from tests.support.origin import Origin
from tests.support.recording import ASK, recording, stored

HEADERS = ["authorization", "api-key", "x-api-key", "x-goog-api-key", "x-amz-security-token", "helicone-auth"]
PLACES = [*HEADERS, "cookie", "set-cookie", "query", "password", "mcp-header", "mcp-token", "pattern"]
SECRETS = {place: f"planted{number:02}Zq7x41{number:02}Wv9k0Jd3" for number, place in enumerate(PLACES)}
KEY = SECRETS["authorization"]


def answer(peer):
    refusal = traffic.api_error(f"Incorrect API key provided: {KEY}.", code="invalid_api_key")
    cookie = {"set-cookie": f"session={SECRETS['set-cookie']}; HttpOnly"}
    match peer.headers["x-case"]:
        case "compressed":
            peer.reply(401, gzip.compress(json.dumps(refusal).encode()), **cookie, **{"content-encoding": "gzip"})
        case "split":
            frame = traffic.frame({"type": "error", **refusal})
            middle = frame.index(KEY.encode()) + 9
            peer.begin(**{"content-encoding": "br"})
            peer.chunks(*filter(None, flushed([frame[:middle], frame[middle:]], "br")), b"")
        case "echoed":
            asked = json.loads(zstd.decompress(peer.body))
            final = traffic.response(f"Your badge is {SECRETS['pattern']}.", tools=asked["tools"])
            peer.begin()
            peer.chunks(*map(traffic.frame, traffic.response_events(final)), b"")


def readable(capture, reports):
    """Each thing that was written, decoded, by name."""
    yield "log", repr(stored(capture))
    for table in (capture / "tables").iterdir():
        yield table.name, pd.read_parquet(table).to_csv()
    for path in (*capture.rglob("*"), *reports.iterdir()):
        if path.is_file():
            data = path.read_bytes()
            yield path.name, (zstd.decompress(data) if path.suffix == ".calls" else data).decode("latin-1")


def test_planted_secrets_are_nowhere_to_be_found(tmp_path):
    mcp = {
        "type": "mcp",
        "server_label": "docs",
        "server_url": f"https://me:{SECRETS['password']}@mcp.example.test/sse",
        "headers": {"X-Team": SECRETS["mcp-header"]},
        "authorization": SECRETS["mcp-token"],
    }
    body = zstd.compress(json.dumps(ASK | {"input": f"My badge is {SECRETS['pattern']}.", "tools": [mcp]}).encode())
    headers = {name: SECRETS[name] for name in HEADERS} | {"authorization": f"Bearer {KEY}"}
    headers |= {"cookie": f"session={SECRETS['cookie']}", "content-encoding": "zstd"}
    capture, reports = tmp_path / "c", tmp_path / "reports"
    patterns = ["--redact", "never-seen", "--redact", rf"{SECRETS['pattern'][:9]}\w+"]
    with Origin(answer) as origin, recording(capture, "--upstream", origin.base_url, *patterns) as run:
        client = run.client(headers=headers, params={"key": SECRETS["query"], "api-version": "1"})
        cases = ["compressed", "split", "echoed"]
        replies = [client.post("/responses", content=body, headers={"x-case": case}).text for case in cases]
    assert [KEY in replies[0], KEY in replies[1], SECRETS["mcp-token"] in replies[2]] == [True] * 3
    assert all(sent["authorization"] == f"Bearer {KEY}" and SECRETS["query"] in line for line, sent in origin.requests)

    reports.mkdir()
    files = [word for kind in ("html", "json", "junit", "markdown") for word in (f"--{kind}", reports / f"r.{kind}")]
    commands = [
        ["check", capture, *files],
        ["export", capture, "-o", reports / "r.har"],
        ["show", capture],
        *(["show", capture, number, "--raw"] for number in (1, 2, 3)),
    ]
    printed = {"record": run.output}
    for number, command in enumerate(commands):
        done = tapdiff(*command)
        assert done.returncode in (0, 1), done.stderr
        printed[f"{command[0]} {number}"] = done.stdout + done.stderr

    written = dict(readable(capture, reports)) | printed
    assert [(name, place) for name, text in written.items() for place, it in SECRETS.items() if it in text] == []
    # The search did look where the secrets were.
    for name in ("log", "events", "r.har", "record"):
        assert "Incorrect API key provided" in written[name]
        assert MARK in written[name]
