"""The OpenAI SDK through a real gateway, with `tapdiff record` on both sides of it and a scripted model behind."""

import json
import time
from contextlib import contextmanager

import httpx2
from openai import OpenAI

from tests.gateways.servers import LITELLM_KEY, base_url, free_ports
from tests.support import traffic
from tests.support.cli import reported
from tests.support.origin import Origin
from tests.support.recording import recording

STORY = "The parcel left the depot at dawn, and is now on the van."
SLOW_PACE = 0.15  # seconds between events: the story then takes over two seconds


def scripted_provider():
    """It takes any field. The words "slowly" and "break off" in a request make its stream do just that."""
    return Origin(_answer)


def _answer(peer):
    body, on_chat = json.loads(peer.body), peer.path.endswith("/chat/completions")
    if body["model"] == "retired":
        return peer.reply(404, traffic.api_error("The model `retired` does not exist.", code="model_not_found"))
    calls_tool = b"Where is" in peer.body and body.get("tools") and b"in transit" not in peer.body
    if on_chat:
        final = traffic.completion(None, traffic.chat_call("get_order")) if calls_tool else traffic.completion(STORY)
        wants_usage = body.get("stream_options", {}).get("include_usage")
        events = traffic.chat_chunks(final if wants_usage else final | {"usage": None})
    else:
        echo = {name: body[name] for name in ("previous_response_id", "tools", "metadata") if name in body}
        final = traffic.response(traffic.function_call("get_order") if calls_tool else STORY, **echo)
        events = traffic.response_events(final)
    if not body.get("stream"):
        return peer.reply(200, final)
    frames = [traffic.frame(event) for event in (events[:7] if b"break off" in peer.body else events)]
    # HTTP/1.0, which nginx speaks upstream unless told otherwise, has no chunks.
    peer.close_connection = True
    peer.head(200, {"content-type": "text/event-stream; charset=utf-8", "connection": "close"})
    for frame in frames:
        time.sleep(SLOW_PACE if b"slowly" in peer.body else 0)
        peer.wfile.write(frame)
    return None


class BothSides:
    """Point a gateway at `behind`, then record through it."""

    def __init__(self, provider_url):
        (self._port,) = free_ports(1)
        self._provider_url, self.behind = provider_url, base_url(self._port)

    @contextmanager
    def recorded(self, capture, gateway_url):
        sides = ["--gateway", gateway_url, "--upstream", self._provider_url, "--upstream-port", self._port]
        with recording(capture, *sides) as recorder:
            url, direct = recorder.settings["OPENAI_BASE_URL"], httpx2.Client(trust_env=False)
            with OpenAI(base_url=url, api_key=LITELLM_KEY, max_retries=0, http_client=direct) as client:
                yield client


def gateway_report(capture):
    return reported("gateway", capture / "client", capture / "upstream")


def serious(report):
    """Less `gateway-slow`, which is true of any gateway on a busy machine."""
    return {finding["rule"] for finding in report["findings"] if finding["severity"] != "note"} - {"gateway-slow"}


def finding(report, rule):
    (found,) = [finding for finding in report["findings"] if finding["rule"] == rule]
    return found


def fields(report, column):
    return {row["Field"] for row in report["tables"]["fates"] if row[column]}
