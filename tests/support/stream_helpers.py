"""The stream helpers of OpenAI's real SDKs, reading a given body from a local server."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import openai
import pytest

from tests.support.origin import SSE, Origin

NODE_SDK = Path(__file__).parents[2] / "build" / "node-sdk"


class Read(NamedTuple):
    """What a helper made of a stream: its final answer as JSON, or what it raised."""

    answer: dict | None = None
    error: str | None = None


def _send_body(peer):
    peer.head(200, SSE | {"connection": "close"})
    peer.wfile.write(peer.server.body)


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

    with Origin(_send_body) as server, openai.OpenAI(base_url=server.base_url, api_key="none", max_retries=0) as client:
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

    with Origin(_send_body) as server:
        command = ["node", Path(__file__).with_suffix(".mjs"), NODE_SDK, server.base_url]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as node:
            yield read
