"""The SDKs through a real gateway, with `tapdiff record` on both sides of it and a scripted model behind."""

import json
import time
from contextlib import contextmanager

import httpx2
from anthropic import Anthropic
from openai import OpenAI

from tests.gateways.servers import LITELLM_KEY, base_url, free_ports
from tests.support import native_traffic as native
from tests.support import traffic
from tests.support.cli import reported
from tests.support.origin import Origin
from tests.support.recording import recording

STORY = "The parcel left the depot at dawn, and is now on the van."
SIGNATURE = "RXFRQm5WVldSU01oRnpGNHVLa05tSVhGcmVXQmNTNUdxTjloT1lVYjlKd3pRTUVD"
SLOW_PACE = 0.15  # seconds between events: the story then takes over two seconds


def scripted_provider():
    """It speaks all four protocols. The words "slowly", "break off" and "overloaded" in a request make it do that."""
    return Origin(_answer)


def _openai(body, calls_tool, *, on_chat):
    if on_chat:
        final = traffic.completion(None, traffic.chat_call("get_order")) if calls_tool else traffic.completion(STORY)
        wants_usage = body.get("stream_options", {}).get("include_usage")
        return final, traffic.chat_chunks(final if wants_usage else final | {"usage": None})
    echo = {name: body[name] for name in ("previous_response_id", "tools", "metadata") if name in body}
    final = traffic.response(traffic.function_call("get_order") if calls_tool else STORY, **echo)
    return final, traffic.response_events(final)


def _messages(body, calls_tool):
    blocks = [native.thinking(signature=SIGNATURE)] if calls_tool and "thinking" in body else []
    usage = {
        "input_tokens": 40,
        "cache_read_input_tokens": 2000,
        "cache_creation_input_tokens": 30,
        "output_tokens": 12,
    }
    final = native.message(
        *blocks, native.tool_use("get_order") if calls_tool else STORY, model=body["model"], usage=usage
    )
    return final, native.message_events(final)


def _gemini(calls_tool):
    calls = [native.function_call("get_order", SIGNATURE, id="7"), native.function_call("get_order", id="8")]
    usage = {"promptTokenCount": 40, "candidatesTokenCount": 12, "thoughtsTokenCount": 30, "totalTokenCount": 82}
    final = native.generated(
        *calls if calls_tool else [STORY], modelVersion="gemini-3-pro-preview", usageMetadata=usage
    )
    return final, native.gemini_chunks(final)


def _rejection(peer, body):
    """Return the status and the error for a request that the real provider would not take, if this is one."""
    if body.get("model") == "retired":
        return 404, traffic.api_error("The model `retired` does not exist.", code="model_not_found")
    if b"overloaded" in peer.body:
        return 529, native.messages_error("Overloaded", "overloaded_error")
    if "contents" in body and b"in transit" in peer.body and SIGNATURE.encode() not in peer.body:
        return 400, native.gemini_error("Function call is missing a thought_signature in functionCall parts.")
    return None


def _answer(peer):
    body = json.loads(peer.body)
    if rejection := _rejection(peer, body):
        return peer.reply(*rejection)
    calls_tool = b"Where is" in peer.body and body.get("tools") and b"in transit" not in peer.body
    if "contents" in body:
        final, events = _gemini(calls_tool)
    elif peer.path.endswith("/messages"):
        final, events = _messages(body, calls_tool)
    else:
        final, events = _openai(body, calls_tool, on_chat=peer.path.endswith("/chat/completions"))
    if not (body.get("stream") or "streamGenerateContent" in peer.path):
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
    def recorded(self, capture, gateway_url, sdk=OpenAI):
        sides = ["--gateway", gateway_url, "--upstream", self._provider_url, "--upstream-port", self._port]
        with recording(capture, *sides) as recorder:
            url, direct = recorder.settings["OPENAI_BASE_URL"], httpx2.Client(trust_env=False)
            url = url.removesuffix("/v1") if sdk is Anthropic else url  # which adds it itself
            with sdk(base_url=url, api_key=LITELLM_KEY, max_retries=0, http_client=direct) as client:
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
