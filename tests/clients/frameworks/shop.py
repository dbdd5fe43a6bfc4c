"""What the apps share. API picks the protocol, and LOSE_PROMPT plants a fault: one question loses its instructions."""

import json
import os

MODEL = "gpt-4o-mini"  # some frameworks refuse a name that they do not know
ON_RESPONSES = os.environ["API"] == "responses"


def instructions(question):
    if os.environ.get("LOSE_PROMPT") and "A-1002" in question:
        return None
    return "You are the order assistant of a bookshop. Never promise a delivery date."


def get_order(order_id: str) -> str:
    """Look up an order."""
    return json.dumps({"order_id": order_id, "item": "Moby-Dick", "status": "shipped"})
