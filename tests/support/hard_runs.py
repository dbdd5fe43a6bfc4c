"""Two runs of one made-up app with every trouble that pairing must cope with. The model is a seeded script."""

import json
import random
import uuid
from datetime import datetime, timedelta

from tests.support import traffic as t

WORDS = [
    "refund",
    "parcel",
    "invoice",
    "address",
    "coupon",
    "size",
    "colour",
    "warranty",
    "battery",
    "cable",
    "delay",
    "damage",
    "gift",
    "receipt",
]
TOOLS = ["lookup", "search", "stock"]


def _scripts(rng, count):
    def sentence():
        return f"My {' '.join(rng.sample(WORDS, 4))} question is number {rng.randrange(10**5)}."

    for _ in range(count):
        opening = rng.choice(
            ["Hello, I need help.", f"Trace ticket {rng.getrandbits(48):012x}a1.", sentence(), sentence()]
        )
        follow_ups = [rng.choice(["Yes.", "Thanks.", sentence(), sentence()]) for _ in range(rng.randrange(4))]
        script = [(text, rng.sample(TOOLS, rng.randrange(3))) for text in (opening, *follow_ups)]
        yield from [(script, rng.random() < 0.4)] * rng.choice([1, 1, 1, 1, 3])


class _Conversation:
    """Yields each exchange with its label. Two calls are rightly paired when their labels are equal."""

    def __init__(self, rng, style, stamped):
        self.rng, self.style, self.stamped = rng, style, stamped
        self.history, self.previous = [], None
        now = datetime(2026, 3, 1) + timedelta(seconds=rng.randrange(3000))
        self.prompt = f"You are a shop's assistant. It is {now.isoformat()}Z."

    def run(self, script):
        said = ()
        for text, tools in script:
            said += (text,)
            stamp = f" [request {uuid.UUID(int=self.rng.getrandbits(128))}]" if self.stamped else ""
            if self.rng.random() < 0.15:  # the model takes another way
                tools = [tool for tool in tools if self.rng.random() < 0.7] + ["ponder"] * self.rng.randrange(2)
            news, label = [t.user(text + stamp)], (said, None)
            for tool in [*tools, None]:
                news = yield from self._call(news, tool, label)
                label = (said, tool)

    def _call(self, news, tool, label):
        arguments = json.dumps({"id": self.rng.choice(["7", "7", "7", "seven"])})
        words = "Well, " + " ".join(self.rng.sample(WORDS, 5))
        self.history += news
        if self.style == "chat":
            call = t.chat_call(tool, arguments)
            reply = t.completion(None, call) if tool else t.completion(words)
            request = {
                "asked": [t.system(self.prompt), *self.history],
                "tools": [t.chat_tool(n) for n in [*TOOLS, "ponder"]],
            }
            send, output, result = t.on_chat, [reply["choices"][0]["message"]], t.chat_output(call, arguments)
        else:
            call = t.function_call(tool, arguments)
            reply = t.response(call if tool else words)
            request = {"asked": list(self.history), "instructions": self.prompt}
            request["tools"] = [t.tool(name, strict=False) for name in [*TOOLS, "ponder"]]
            if self.style == "chained":
                request |= {"asked": news, "previous_response_id": self.previous}
            send, output, result = t.on_responses, reply["output"], t.function_output(call, arguments)
        retries = self.rng.choice([0] * 18 + [1, 2])
        for attempt in range(retries + 1):
            wire = {"request_headers": [("x-stainless-retry-count", str(attempt))]}
            if attempt < retries:
                yield send(reply=t.api_error(), wire=wire | {"status": 503}, **request), None
            else:
                yield send(reply=reply, wire=wire, **request), label
        self.history += output
        self.previous = reply["id"]
        return [result]


def _run(rng, scripts, styles):
    waiting = []
    for script, stamped in rng.sample(scripts, len(scripts)):
        if rng.random() < 0.04:
            continue
        cut = script[:-1] if len(script) > 1 and rng.random() < 0.05 else script
        waiting.append(_Conversation(rng, rng.choice(styles), stamped).run(cut))
    exchanges, labels = [], {}
    while waiting:  # eight conversations at once
        conversation = rng.choice(waiting[:8])
        if step := next(conversation, None):
            exchanges.append(step[0])
            labels[step[0].id] = step[1]
        else:
            waiting.remove(conversation)
    return exchanges, labels


def hard_runs(seed, conversations):
    rng = random.Random(seed)
    scripts = list(_scripts(rng, conversations))
    return _run(rng, scripts, ["chat"]), _run(rng, scripts, ["chained", "replayed"])
