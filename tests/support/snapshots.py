"""Snapshots of built traffic, in memory."""

from msgspec.structs import replace

from tapdiff.analysis.findings.options import Options
from tapdiff.snapshot.folder import make_files
from tapdiff.tap.exchange import TEST_HEADER
from tapdiff.tap.importers.formats import read_entries
from tests.support import native_traffic as n
from tests.support import traffic as t

PROTOCOLS = ("chat", "responses", "messages", "gemini")
PROMPT = "You are the order assistant of a bookshop. \nBe brief 🙂\n\tNever promise a date.\n"
ANSWER = "Your parcel left the Leeds depot this morning, and is on its way to you."


def files_of(*exchanges):
    return make_files(zip(t.capture_of(*exchanges).calls, exchanges, strict=True), Options())


def snapshot_of(*exchanges):
    return {name: file.content for name, file in files_of(*exchanges).items()}


def read_back(files):
    found = [(name, entry) for name, data in files.items() for entry in read_entries(data, False)]
    return [replace(entry(f"s{at}")[0], order=at, source=name) for at, (name, entry) in enumerate(found)]


def in_test(test, *exchanges):
    return [replace(one, request_headers=[*one.request_headers, (TEST_HEADER, test)]) for one in exchanges]


def tool_round(protocol, question, *, streamed=False, prompt=PROMPT):
    """Two calls with new ids: the model calls a tool, and then answers."""
    user = t.user(question)
    if protocol == "chat":
        call, form = t.chat_call("find"), t.chat_chunks if streamed else dict
        history = [t.system(prompt), user, t.assistant(None) | {"tool_calls": [call]}, t.chat_output(call)]
        asked = [(history[:2], t.completion(None, call)), (history, t.completion(ANSWER))]
        return [t.on_chat(sent, form(reply), tools=[t.chat_tool("find")]) for sent, reply in asked]
    if protocol == "responses":
        call, form = t.function_call("find"), t.response_events if streamed else dict
        settings = {"instructions": prompt, "tools": [t.tool("find")]}
        first, link = (reply := t.response(call, **settings)), {"previous_response_id": reply["id"]}
        return [
            t.on_responses([user], form(first), **settings),
            t.on_responses([t.function_output(call)], form(t.response(ANSWER, **settings, **link)), **settings, **link),
        ]
    if protocol == "messages":
        call, form = n.tool_use(), n.message_events if streamed else dict
        history = [user, n.assistant(call), t.user([n.tool_result(call)])]
        asked = [(history[:1], n.message(call)), (history, n.message(ANSWER))]
        return [n.on_messages(sent, form(reply), system=prompt, tools=[n.messages_tool()]) for sent, reply in asked]
    call, form = n.function_call(), n.gemini_chunks if streamed else dict
    history = [n.content("user", question), n.content("model", call), n.content("user", n.function_response())]
    settings = {"systemInstruction": {"parts": [{"text": prompt}]}, "tools": n.gemini_tools("find")}
    asked = [(history[:1], n.generated(call)), (history, n.generated(ANSWER))]
    return [n.on_gemini(sent, form(reply), **settings) for sent, reply in asked]
