"""Seeded, healthy traffic. The model is scripted."""

import base64
import json
import random
import shutil
from collections.abc import Iterable, Iterator
from itertools import batched, islice, zip_longest
from pathlib import Path

from benchmarks.recorder_load import words
from benchmarks.timing import run
from tapdiff.tap.exchange import Exchange
from tests.support import native_traffic as native
from tests.support import traffic as t

SYSTEM = "You are the order assistant of a bookshop. Be brief, and never promise a delivery date."


def prose(size: int, *seed: object) -> str:
    return "".join(words(size // 6, random.Random(str(seed))))


def streams(count: int, protocol: str = "responses", size: int = 400) -> Iterator[Exchange]:
    """Single questions, each with a streamed answer of that many characters."""
    for number in range(count):
        question, answer = f"Where is order {number}?", prose(size, number)
        yield DIALECTS[protocol].call([DIALECTS[protocol].user(question)], answer, [])[0]


def chain(count: int, *, linked: bool, adds_system: bool = False) -> Iterator[Exchange]:
    """Questions on Responses, each of which may name the last response as `previous_response_id`."""
    link: dict[str, str] = {}
    for number in range(count):
        asked = [t.system(prose(200, "system", number))] * adds_system + [t.user(prose(100, number))]
        answer = t.response(prose(100, "answer", number), usage=t.usage(100 + 150 * number * linked, 25))
        yield t.on_responses(asked, answer, instructions=SYSTEM, **link)
        link = {"previous_response_id": answer["id"]} if linked else {}


def agent(
    turns: int,
    protocol: str = "responses",
    *,
    tools: int = 1,
    image: bool = False,
    compacts: int = 0,
    window: int = 0,
    tells_time: bool = False,
    seed: int = 0,
) -> Iterator[Exchange]:
    """A run with a 200 kB opening and a 1 kB tool result a turn, which sends all of it again on every turn."""
    dialect = DIALECTS[protocol]
    offered = [(f"tool_{number}", prose(2000, "tool", number)) for number in range(tools)]
    history = [dialect.user(prose(200_000, "opening", seed))]
    if image:
        url = f"data:image/png;base64,{base64.b64encode(random.Random(seed).randbytes(300_000)).decode()}"
        history.append(t.user([{"type": "input_image", "image_url": url}]))
    for turn in range(1, turns + 1):
        answer = {"id": f"file {seed} {turn}"} if turn < turns else "Done."
        sent = [dialect.user(f"It is {turn} past one."), *history] if tells_time else history
        exchange, added = dialect.call(sent, answer, offered, prose(1000, seed, turn))
        yield exchange
        history = [*history, *added]
        if window:
            history = [history[0], *history[1:][-2 * window :]]
        if compacts and turn % compacts == 0:
            history = [history[0], dialect.user(prose(2000, "summary", turn)), *history[-20:]]


def interleaved(*runs: Iterable[Exchange]) -> Iterator[Exchange]:
    return (exchange for step in zip_longest(*runs) for exchange in step if exchange)


# Each `call` returns an exchange whose answer is a text, or a call to the first tool with those arguments, and then
# what the next request adds to the history.


class Responses:
    user = staticmethod(t.user)

    def call(self, history, answer, tools, result=""):
        offered = [t.tool(name, description=text, strict=False) for name, text in tools]
        output = t.message(answer) if isinstance(answer, str) else t.function_call(tools[0][0], json.dumps(answer))
        events = t.response_events(t.response(output, tools=offered, usage=t.usage(300 * len(history), 100)))
        exchange = t.on_responses(history, events, instructions=SYSTEM, store=False, tools=offered)
        return exchange, [] if isinstance(answer, str) else [output, t.function_output(output, result)]


class Chat:
    user = staticmethod(t.user)

    def call(self, history, answer, tools, result=""):
        offered = {"tools": [t.chat_tool(name, description=text) for name, text in tools]} if tools else {}
        calls = [] if isinstance(answer, str) else [t.chat_call(tools[0][0], json.dumps(answer))]
        done = t.completion(None if calls else answer, *calls, usage=t.chat_usage(300 * len(history), 100))
        exchange = t.on_chat([t.system(SYSTEM), *history], t.chat_chunks(done), **offered)
        return exchange, [done["choices"][0]["message"], *(t.chat_output(call, result) for call in calls)]


class Messages:
    def user(self, text):
        return t.user([native.text_block(text)])

    def call(self, history, answer, tools, result=""):
        """The cache mark moves to the last message on every turn, which edits the history."""
        offered = {"tools": [native.messages_tool(name, description=text) for name, text in tools]} if tools else {}
        marked = t.user([history[-1]["content"][0] | {"cache_control": {"type": "ephemeral"}}])
        block = answer if isinstance(answer, str) else native.tool_use(tools[0][0], **answer)
        usage = {"input_tokens": 300 * len(history), "cache_read_input_tokens": 0, "output_tokens": 100}
        events = native.message_events(native.message(block, usage=usage))
        exchange = native.on_messages([*history[:-1], marked], events, system=SYSTEM, **offered)
        if isinstance(answer, str):
            return exchange, []
        return exchange, [native.assistant(block), t.user([native.tool_result(block, result)])]


class Gemini:
    def user(self, text):
        return native.content("user", text)

    def call(self, history, answer, tools, result=""):
        offered = {"tools": native.gemini_tools(*dict(tools))} if tools else {}
        part = answer if isinstance(answer, str) else native.function_call(tools[0][0], **answer)
        sent = 300 * len(history)
        usage = {"promptTokenCount": sent, "candidatesTokenCount": 100, "totalTokenCount": sent + 100}
        chunks = native.gemini_chunks(native.generated(part, usageMetadata=usage))
        exchange = native.on_gemini(history, chunks, **offered)
        returned = [native.content("user", native.function_response(name, result)) for name, _ in tools[:1]]
        return exchange, [native.content("model", part), *returned]


DIALECTS = {"responses": Responses(), "chat": Chat(), "anthropic": Messages(), "gemini": Gemini()}


def imported(name: str, exchanges: Iterable[Exchange]) -> str:
    """Make a capture with that name in the current folder."""
    run("import", *write_hars(exchanges, Path("hars")), "-o", name)
    shutil.rmtree("hars")
    return name


def write_hars(exchanges: Iterable[Exchange], folder: Path, per_file: int = 1000) -> list[Path]:
    folder.mkdir()
    files = []
    for batch in batched(map(_har_entry, exchanges), per_file):
        files.append(folder / f"{len(files):04}.har")
        with files[-1].open("w") as file:
            file.write(f'{{"log": {{"version": "1.2", "entries": [{batch[0]}')
            file.writelines(f",{entry}" for entry in islice(batch, 1, None))
            file.write("]}}")
    return files


def _har_entry(exchange: Exchange) -> str:
    sent = {"mimeType": "application/json", "text": exchange.request_body.decode()}
    received = {"mimeType": exchange.response_headers[0][1], "text": exchange.response_body.decode()}
    request = {"method": "POST", "url": exchange.url, "postData": sent}
    return json.dumps({"request": request, "response": {"status": 200, "content": received}})
