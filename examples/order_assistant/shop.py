"""What every version of the order assistant shares: its prompt, its customer and its two tools."""

import json
from collections.abc import Callable

MODEL = "scripted-model"
SYSTEM_PROMPT = "You are the order assistant of a bookshop. Be brief. Never promise a delivery date."
QUESTIONS = [
    "Where is my order A-1001?",
    "And what about A-1002 and A-1003?",
    "Thanks, that is all.",
]

ORDERS = {
    "A-1001": {"item": "Les Misérables", "status": "shipped", "tracking_number": "PX-4471"},
    "A-1002": {"item": "Moby-Dick", "status": "being packed"},
    "A-1003": {"item": "Middlemarch", "status": "waiting for stock"},
}
PARCELS = {"PX-4471": {"location": "the Leeds depot"}}

ORDER_SCHEMA: dict[str, object] = {
    "type": "object",
    "properties": {"order_id": {"type": "string"}},
    "required": ["order_id"],
}
PARCEL_SCHEMA: dict[str, object] = {
    "type": "object",
    "properties": {"tracking_number": {"type": "string"}},
    "required": ["tracking_number"],
}
TOOL_SPECS = [
    ("get_order", "Look up an order's item and status.", ORDER_SCHEMA),
    ("track_parcel", "Find where a shipped parcel is now.", PARCEL_SCHEMA),
]


def get_order(order_id: str) -> dict[str, str]:
    return {"order_id": order_id, **ORDERS.get(order_id, {"status": "unknown"})}


def track_parcel(tracking_number: str) -> dict[str, str]:
    return PARCELS.get(tracking_number, {"location": "an unknown place"})


def run_tool(name: str, arguments: str) -> str:
    tools: dict[str, Callable[..., dict[str, str]]] = {"get_order": get_order, "track_parcel": track_parcel}
    return json.dumps(tools[name](**json.loads(arguments)), ensure_ascii=False)


def converse(answer: Callable[[str], str]) -> None:
    for question in QUESTIONS:
        # One write for each turn, so that a recorder's lines on the same terminal never land inside it.
        print(f"customer:  {question}\nassistant: {answer(question)}", flush=True)
