"""An app's run, written once and played on either protocol. The model's answers are scripted."""

import copy
import json
from typing import NamedTuple

from tests.support import traffic as t

PROMPT = "You are an order assistant. Be brief."


class Use(NamedTuple):
    """A tool call, and what the app returns for it."""

    name: str
    arguments: str = '{"id":"7"}'
    result: object = "done"


class Step(NamedTuple):
    """`said` is a user's text, a list of messages, or None in a tool round. `answer` is a text or a list of uses."""

    said: object
    answer: object
    system: str | None = PROMPT
    tools: tuple = ("find", "track")


ORDER = [
    Step("Where is order 7?", [Use("find", result='{"state":"sent"}'), Use("track", result="In Leeds")]),
    Step(None, "It was sent, and is in Leeds."),
    Step("And what about order 8?", [Use("find", '{"id":"8"}', '{"state":"packed"}')]),
    Step(None, "That one is packed."),
    Step("Thanks. When will both be here?", "Both come on Friday."),
]


def play(steps, style, edit=None, *, stream=False):
    """`edit(body, reply, n)` may change the nth request and its answer in place."""
    run, history, news, previous = [], [], [], None
    for n, step in enumerate(steps):
        news += [t.user(step.said)] if isinstance(step.said, str) else step.said or []
        reply, kept, results = (_chat_answer if style == "chat" else _responses_answer)(step.answer)
        body = copy.deepcopy(_body(step, style, history, news, previous)) | {"stream": stream}
        reply = copy.deepcopy(reply)
        if edit:
            edit(body, reply, n)
        if style != "chat":
            reply["tools"] = body.get("tools", [])
        events = t.chat_chunks if style == "chat" else t.response_events
        path = "/chat/completions" if style == "chat" else "/responses"
        run.append(t.exchange(path, json.loads(json.dumps(body)), events(reply) if stream else reply))
        history, news, previous = [*history, *news, *kept], results, reply["id"]
    return run


def _body(step, style, history, news, previous):
    if style == "chat":
        system = [t.system(step.system)] if step.system else []
        return {"model": t.MODEL, "messages": [*system, *history, *news], "store": True} | (
            {"tools": [t.chat_tool(name) for name in step.tools]} if step.tools else {}
        )
    chain = {"input": news, "previous_response_id": previous} if style == "chained" else {"input": [*history, *news]}
    tools = [t.tool(name, strict=False) for name in step.tools]
    return {"model": t.MODEL, "instructions": step.system, "tools": tools, "store": True} | chain


def _chat_answer(answer):
    if isinstance(answer, str):
        return t.completion(answer), [t.assistant(answer)], []
    uses = [use for use in answer if isinstance(use, Use)]
    calls = [t.chat_call(use.name, use.arguments) for use in uses]
    reply = t.completion("".join(text for text in answer if isinstance(text, str)) or None, *calls)
    results = [t.chat_output(call, use.result) for call, use in zip(calls, uses, strict=True)]
    return reply, [reply["choices"][0]["message"]], results


def _responses_answer(answer):
    output, results = [], []
    for part in [answer] if isinstance(answer, str) else answer:
        output.append(t.function_call(part.name, part.arguments) if isinstance(part, Use) else part)
        if isinstance(part, Use):
            results.append(t.function_output(output[-1], part.result))
    reply = t.response(*output)
    return reply, reply["output"], results
