"""aisuite speaks only Chat Completions to OpenAI, and does not stream a tool loop."""

import asyncio
import json

import aisuite
import shop


def get_order(order_id: str) -> dict:
    """Look up an order."""
    return json.loads(shop.get_order(order_id))  # aisuite encodes a tool's result itself


def request(question):
    prompt = shop.instructions(question)
    messages = [{"role": "system", "content": prompt}] if prompt else []
    messages.append({"role": "user", "content": question})
    return {"model": f"openai:{shop.MODEL}", "messages": messages, "tools": [get_order], "max_turns": 3}


def ask(question):
    response = aisuite.Client().chat.completions.create(**request(question))  # call site of test_plain
    return response.choices[0].message.content


async def ask_async(question):
    create = aisuite.Client().chat.completions.create
    response = await asyncio.to_thread(create, **request(question))  # call site of test_async
    return response.choices[0].message.content
