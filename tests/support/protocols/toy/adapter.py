"""A protocol unlike OpenAI's: the model is in the URL, usage leaves out the cache, and there is no writer.

Request:  POST /models/MODEL:talk  {"brief": TEXT, "turns": [{"from", "blocks"}], "skills": [...], "cap", "heat"}
Response: {"ref", "engine", "blocks": [...], "why", "meter": {"fresh", "reused", "made"}}
Stream:   {"ref", "piece": TEXT} for each piece of text, then the whole response
A block is {"say": TEXT}, {"use": NAME, "tag", "with": OBJECT} or {"got": TEXT, "tag"}.
"""

import re

from msgspec.structs import replace

from tapdiff.tap.model import Item, Part, Request, Response, Setting, Step, Tool
from tapdiff.tap.protocols import wire
from tapdiff.tap.protocols.base import Adapter, Feature, Field, RoutePattern, StreamContent, WirePaths
from tapdiff.tap.protocols.fields import common, own
from tapdiff.tap.protocols.streamed_text import TextBuilder
from tapdiff.tap.protocols.usage import read_usage

_ROUTE = "/models/(?P<model>[^/:]+):talk"
_ROLES = {"person": "user", "model": "assistant"}
_FINISHES = {"stop": "DONE", "tool_calls": "DONE", "length": "CAP"}
_USAGE = {"input": "fresh", "cached": "reused", "output": "made"}


class ToyAdapter(Adapter):
    name = "toy"
    title = full_title = "Toy"
    endpoint = ":talk"
    routes = (RoutePattern("POST", _ROUTE, "create"),)
    paths = WirePaths(
        history="turns",
        system="brief",
        tools="skills",
        answers="blocks",
        output="blocks",
        text="blocks[0].say",
        tool_calls="blocks",
        call_id="tag",
        result_call_id="tag",
        finish="why",
        logprobs="odds",
        usage="meter",
        terminal_event="end",
    )
    features = frozenset([Feature.SYSTEM_FIELD])
    wire_fields = (
        common("model", "url"),
        common("output_limit", "cap"),
        common("temperature", "heat", default=1),
        common("stream", default=False),
        own(Field("variety", "behaviour")),
    )
    structure = frozenset(["brief", "turns", "skills"])
    usage_fields = _USAGE
    wire_finishes = _FINISHES
    finish_values = frozenset(_FINISHES.values())

    def normalise_usage(self, usage):
        return replace(usage, input=usage.input and usage.input + (usage.cached or 0))

    def recognises_request(self, body):
        return "turns" in body

    def read_request(self, body, url="", operation="create"):
        model = re.search(_ROUTE, url)
        values = ({"url": model["model"]} if model else {}) | body
        settings = [self._read_setting(path, value) for path, value in values.items() if path not in self.structure]
        tools = [_read_tool(skill, f"skills[{n}]") for n, skill in enumerate(body.get("skills", ()))]
        items = []
        if brief := body.get("brief"):
            parts = (Part("text", "brief", brief),)
            items.append(Item("message", "brief", role="system", parts=parts, outside_history=True))
        for n, turn in enumerate(body.get("turns", ())):
            items += _read_blocks(turn["blocks"], f"turns[{n}].blocks", _ROLES[turn["from"]])
        return Request(tuple(settings), tuple(tools), tuple(items))

    def _read_setting(self, path, value):
        field = self.fields_by_path.get(path)
        return Setting(field and field.name, path, wire.to_json(value))

    def read_response(self, body, *, failed):
        if "blocks" not in body:
            return None
        items = _read_blocks(body["blocks"], "blocks", "assistant")
        normal = "tool_calls" if any(item.kind == "tool_call" for item in items) else "stop"
        return Response(
            "answer",
            self.name,
            id=body.get("ref"),
            model=body.get("engine"),
            finish={"DONE": normal, "CAP": "length"}.get(body.get("why")),
            wire_finish=body.get("why"),
            items=tuple(items),
            usage=read_usage(body.get("meter"), self.name),
            keys=wire.keys(body),
        )

    def recognises_event(self, event):
        return "ref" in wire.mapping(event.payload)

    def read_stream(self, events):
        text, steps, body = TextBuilder("text", "blocks[0].say"), [], {}
        for position, event in enumerate(events):
            body |= wire.mapping(event.payload)
            event.type, kind = ("end", "end") if "why" in body else ("piece", "text")
            if kind == "text":
                text.add_delta(position, body.get("piece", ""))
            steps.append(Step(event.type, position, kind=kind, first_ms=event.ms, last_ms=event.ms))
        response = self.read_response({"blocks": [{"say": text.text}]} | body, failed=False)
        return StreamContent(response, steps, [text.build()] if text.deltas else [])


def _read_tool(skill, path):
    return Tool("function", path, skill["name"], skill.get("about"), wire.to_json(skill["takes"]))


def _read_blocks(blocks, path, role):
    return [_read_block(block, f"{path}[{n}]", role) for n, block in enumerate(blocks)]


def _read_block(block, path, role):
    if "use" in block:
        return Item("tool_call", path, call_id=block["tag"], name=block["use"], arguments=wire.to_json(block["with"]))
    if "got" in block:
        return Item("tool_result", path, call_id=block["tag"], parts=(Part("text", f"{path}.got", block["got"]),))
    return Item("message", path, role=role, parts=(Part("text", f"{path}.say", block["say"]),))


ADAPTER = ToyAdapter()
