"""The stream helpers of OpenAI's real SDKs, reading a given body from a local server."""

import json
import os
import shutil
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import openai
import pytest

NODE_SDK = Path(__file__).parents[2] / "build" / "node-sdk"


class Read(NamedTuple):
    """What a helper made of a stream: its final answer as JSON, or what it raised."""

    answer: dict | None = None
    error: str | None = None


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@contextmanager
def _server():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server, f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


@contextmanager
def python_helper():
    def read(body, chat=False):
        server.body = body
        if chat:
            helper = client.chat.completions.stream(model="m", messages=[])
        else:
            helper = client.responses.stream(model="m", input="")
        try:
            with helper as stream:
                list(stream)
                final = stream.get_final_completion() if chat else stream.get_final_response()
        except (RuntimeError, LookupError, TypeError, AttributeError, AssertionError, ValueError) as error:
            return Read(error=repr(error))
        return Read(final.to_dict(warnings=False) | ({} if chat else {"output_text": final.output_text}))

    with _server() as (server, url), openai.OpenAI(base_url=url, api_key="none", max_retries=0) as client:
        yield read


@contextmanager
def node_helper():
    if not (shutil.which("node") and (NODE_SDK / "node_modules" / "openai").is_dir()):
        reason = "needs node on the PATH, and the Node SDK: run scripts/install-node-sdk.sh"
        (pytest.fail if os.environ.get("TAPDIFF_REQUIRE_NODE") else pytest.skip)(reason)

    def read(body, chat=False):
        server.body = body
        print("chat" if chat else "responses", file=node.stdin, flush=True)
        return Read(**json.loads(node.stdout.readline()))

    with _server() as (server, url):
        command = ["node", Path(__file__).with_suffix(".mjs"), NODE_SDK, url]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as node:
            yield read
