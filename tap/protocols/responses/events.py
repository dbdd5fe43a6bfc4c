"""What each Responses stream event is, and which fields it must carry."""

from typing import Literal, NamedTuple

from tapdiff.tap.model import Channel, StepKind
from tapdiff.tap.protocols.sse import DONE

type Role = Literal["open", "end", "item_added", "item_done", "part_added", "part_done", "delta", "done", "progress"]


class EventKind(NamedTuple):
    role: Role
    required: tuple[str, ...]
    channel: Channel | None = None
    index_field: str | None = None  # which of the item's parts it is about
    text_field: str | None = None


_ITEM = ("output_index", "item_id")
_PROGRESS = {
    "code_interpreter_call": "in_progress interpreting completed",
    "web_search_call": "in_progress searching completed",
    "file_search_call": "in_progress searching completed",
    "image_generation_call": "in_progress generating partial_image completed",
    "mcp_call": "in_progress completed failed",
    "mcp_list_tools": "in_progress completed failed",
    "compaction": "compacting",
    "shell_call_output_content": "delta done",
    "apply_patch_call_operation_diff": "delta done",  # OpenAI sends these, though its SDKs have no type for them
}


def _text(name: str, channel: Channel, index_field: str | None, text_field: str) -> dict[str, EventKind]:
    place = (*_ITEM, index_field) if index_field else _ITEM
    return {
        f"{name}.delta": EventKind("delta", (*place, "delta"), channel, index_field, "delta"),
        f"{name}.done": EventKind("done", (*place, text_field), channel, index_field, text_field),
    }


def _part(name: str, index_field: str) -> dict[str, EventKind]:
    required = (*_ITEM, index_field, "part")
    return {
        f"{name}.added": EventKind("part_added", required, index_field=index_field),
        f"{name}.done": EventKind("part_done", required, index_field=index_field),
    }


EVENTS = {
    f"response.{name}": kind
    for name, kind in {
        **dict.fromkeys(("created", "queued", "in_progress"), EventKind("open", ("response",))),
        **dict.fromkeys(("completed", "incomplete", "failed"), EventKind("end", ("response",))),
        "output_item.added": EventKind("item_added", ("output_index", "item")),
        "output_item.done": EventKind("item_done", ("output_index", "item")),
        **_part("content_part", "content_index"),
        **_part("reasoning_summary_part", "summary_index"),
        **_text("output_text", "text", "content_index", "text"),
        **_text("refusal", "refusal", "content_index", "refusal"),
        **_text("reasoning_text", "reasoning", "content_index", "text"),
        **_text("reasoning", "reasoning", "content_index", "text"),  # Open Responses' name
        **_text("reasoning_summary_text", "summary", "summary_index", "text"),
        **_text("function_call_arguments", "arguments", None, "arguments"),
        **_text("mcp_call_arguments", "arguments", None, "arguments"),
        **_text("custom_tool_call_input", "arguments", None, "input"),
        **_text("code_interpreter_call_code", "arguments", None, "code"),
        "output_text.annotation.added": EventKind("progress", (*_ITEM, "content_index"), index_field="content_index"),
        **{f"{name}.{s}": EventKind("progress", _ITEM) for name, stages in _PROGRESS.items() for s in stages.split()},
        **{f"shell_call_command.{s}": EventKind("progress", ("output_index",)) for s in ("added", "delta", "done")},
    }.items()
}

# Known to the SDKs, but tied to no item.
UNPLACED = frozenset(
    {
        "error",
        "keepalive",
        *(f"response.audio.{name}" for name in ("delta", "done", "transcript.delta", "transcript.done")),
    }
)
TERMINAL = frozenset(name for name, kind in EVENTS.items() if kind.role == "end")

_STEP_KINDS: dict[str, StepKind] = {
    **{name: kind.channel for name, kind in EVENTS.items() if kind.role == "delta" and kind.channel},
    **dict.fromkeys(TERMINAL, "end"),
    DONE: "done",
    "error": "error",
    "response.error": "error",
    "unreadable": "unreadable",
}


def step_kind(event_type: str) -> StepKind:
    return _STEP_KINDS.get(event_type) or ("other_delta" if event_type.endswith(".delta") else "other")
