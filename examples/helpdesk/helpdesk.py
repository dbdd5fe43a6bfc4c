"""A bookshop's help desk, on Responses. It knows nothing of tapdiff."""

import json

from openai import OpenAI
from openai.types.responses import FunctionToolParam, ResponseInputParam

INSTRUCTIONS = """\
You are the help desk of a bookshop.
Be brief.
Answer in British English.
Never promise a delivery date.
"""
GET_ORDER: FunctionToolParam = {
    "type": "function",
    "name": "get_order",
    "description": "Look up an order's item and status.",
    "parameters": {
        "type": "object",
        "properties": {"order_id": {"type": "string"}},
        "required": ["order_id"],
        "additionalProperties": False,
    },
    "strict": True,
}
ORDERS = {
    "A-1001": {"item": "Middlemarch", "status": "shipped"},
    "A-1002": {"item": "Moby-Dick", "status": "being packed"},
}


def get_order(order_id: str) -> dict[str, str]:
    return {"order_id": order_id, **ORDERS.get(order_id, {"status": "unknown"})}


def answer(question: str) -> str:
    client = OpenAI()
    history: ResponseInputParam = [{"role": "user", "content": question}]
    while True:
        response = client.responses.create(
            model="scripted-model", instructions=INSTRUCTIONS, input=history, tools=[GET_ORDER], store=False
        )
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            return response.output_text
        for call in calls:
            order = get_order(**json.loads(call.arguments))
            history += [
                {"type": "function_call", "call_id": call.call_id, "name": call.name, "arguments": call.arguments},
                {"type": "function_call_output", "call_id": call.call_id, "output": json.dumps(order)},
            ]
