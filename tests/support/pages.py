"""Results with raw bytes behind them, for the HTML page, and a reader of the page's data."""

import json
import re

from tapdiff.analysis.check import check
from tapdiff.analysis.compare import compare
from tapdiff.analysis.findings.options import Options
from tapdiff.analysis.gateway import gateway
from tapdiff.tap.store.capture import open_capture
from tests.support import traffic as t

SYSTEM = "You are an order assistant. Never promise a date."
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def stored(path, exchanges):
    return open_capture(t.write_capture(path, *exchanges), name=path.name, tables=False)


def checked(folder, *exchanges):
    return check(stored(folder / "run", exchanges), Options())


def compared(folder, before, after):
    return compare(stored(folder / "old", before), stored(folder / "new", after), Options(), None)


def through_gateway(folder, client, upstream):
    return gateway(stored(folder / "near", client), stored(folder / "far", upstream), Options())


def migration(folder):
    """Turn 2 loses its system prompt. In a second conversation, the stream is held back and contradicts itself."""
    old_call, new_call = t.chat_call("get_order"), t.function_call("get_order")
    messages = [t.system(SYSTEM), t.user("Where is order 7?")]
    history = [*messages, t.assistant(None) | {"tool_calls": [old_call]}, t.chat_output(old_call, "In Leeds")]
    first, stock = t.response(new_call), "We hold 12 copies of Middlemarch."
    events = [
        event | {"text": stock.replace("12", "13")} if event["type"] == "response.output_text.done" else event
        for event in t.response_events(t.response(stock))
        if event["type"] != "response.content_part.added"
    ]
    times = {"piece_times_us": [3_000_000] * len(events), "total_ms": 3020.0}
    key = {"request_headers": [("authorization", "Bearer REDACTED")]}
    before = [
        t.on_chat(messages, t.completion(None, old_call), tools=[t.chat_tool("get_order")], max_tokens=50),
        t.on_chat(history, t.completion("It left Leeds on Monday."), tools=[t.chat_tool("get_order")]),
        t.on_chat("Is it in stock?", t.chat_chunks(t.completion(stock))),
    ]
    after = [
        t.on_responses(
            "Where is order 7?", first, instructions=SYSTEM, tools=[t.tool("get_order")], max_output_tokens=50
        ),
        t.on_responses(
            [t.function_output(new_call, "In Leeds")],
            t.response("It left Leeds on Friday."),
            key,
            previous_response_id=first["id"],
            tools=[t.tool("get_order")],
        ),
        t.on_responses("Is it in stock?", t.numbered(events), times),
    ]
    return compared(folder, before, after)


def text_everywhere(words, name="plain"):
    """Traffic with `words` wherever a prompt or an answer can stand, and `name` in every name, id and type."""
    call = t.function_call(name, json.dumps({"id": words}), call_id=name)
    parts = [
        {"type": "input_text", "text": words},
        {"type": "input_image", "image_url": f"https://images.example.test/{words}", "detail": name},
        {"type": "input_image", "image_url": f"data:image/svg+xml,{words}"},
        {"type": "input_file", "filename": words, "file_data": f"data:{name};base64,{words}"},
        {"type": name, "note": words},
    ]
    output = [
        {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": words}], "status": name},
        {"type": "web_search_call", "id": "ws_1", "action": {"query": words}, "results": [words]},
        t.message(words, annotations=[{"type": "url_citation", "url": words}]),
        t.message("") | {"content": [{"type": "refusal", "refusal": words}]},
        call,
    ]
    final = t.response(*output, id=name, model=name, output_text=f"{words}!", instructions=words)
    events = t.response_events(final)
    headers = [("x-request-id", name), (name, words)]
    wire = {"url": f"{t.BASE}/{name}/responses?q={words}", "request_headers": headers, "response_headers": headers}
    settings = {
        "metadata": {words: words},
        "user": words,
        "prompt": {"id": "p", "variables": {"v": words}},
        name: words,
    }
    messages = [t.user(parts), {"role": name, "content": words}, {"type": name, "note": words}]
    tools = [t.tool(name, t.schema(name), description=words)]
    failure = {"status": None, "ending": "no-connection", "failure": words}
    return [
        t.on_responses(
            messages,
            [*events[:2], {"type": name, "note": words}, words, *events[2:]],
            wire,
            model=name,
            instructions=words,
            tools=tools,
            **settings,
        ),
        t.on_responses([t.function_output(call, words)], t.response(words), previous_response_id=name),
        t.on_chat(
            [t.user(words) | {"name": words}], t.api_error(words, code=name, param=name), {"status": 400}, stop=[words]
        ),
        t.on_chat(f"{words} 2", f"<html>{words}</html>".encode(), {"status": 502}),
        t.on_chat(f"{words} 3", b"", failure),
        t.exchange(f"/{name}", {"input": words}, {"data": words}, method=name),
    ]


class PageData:
    """Reads the data as templates/script/data.js does."""

    def __init__(self, html):
        self.data = json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', html, re.DOTALL)[1])
        self.turns = self.data["turns"]

    def _look_up(self, table, ranges):
        pairs = zip(ranges[::2], ranges[1::2], strict=True)
        return [value for start, count in pairs for value in self.data[table][start : start + count]]

    def text(self, text):
        return "".join(self._look_up("pieces", text)) if isinstance(text, list) else text

    def rows(self, turn, *kinds, folded=False):
        sections = self.turns[turn]["detail"]["alignments"][0]["sections"]
        wanted = [one for one in sections if one["kind"] in kinds and one.get("folded", False) == folded]
        return [row for section in wanted for row in self.rows_of(section)]

    def rows_of(self, section):
        earlier = self.rows_of(self.data["histories"][section["earlier"]]) if "earlier" in section else []
        return earlier + self._look_up("rows", section["rows"])

    def texts(self, turn, *kinds, folded=False):
        """For each row, each side's text."""
        rows = self.rows(turn, *kinds, folded=folded)
        return [[block and self.text(block.get("text", "")) for block in row["blocks"]] for row in rows]

    def call(self, turn, side=0):
        return self.turns[turn]["detail"]["calls"][side][-1]

    @property
    def detailed(self):
        """The numbers of the last side's calls that have details."""
        return {number for turn in self.turns if "detail" in turn for number in turn["calls"][-1]}
