"""One Agents SDK app. The variant says which protocol it speaks, and which mistake it makes."""

import json

from agents import Agent, ModelSettings, OpenAIProvider, RunConfig, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

set_tracing_disabled(True)


@function_tool
def get_order(order_id: str) -> str:
    """Look up an order."""
    return json.dumps({"order_id": order_id, "item": "a lamp", "status": "shipped", "tracking_number": "PX-1"})


@function_tool
def track_parcel(tracking_number: str) -> str:
    """Find a parcel."""
    return json.dumps({"location": "the depot"})


async def converse(variant, base_url):
    direct = DefaultAsyncHttpxClient(trust_env=False)
    async with AsyncOpenAI(base_url=base_url, api_key="no-key-needed", http_client=direct) as client:
        provider = OpenAIProvider(openai_client=client, use_responses=variant != "chat")
        await _ask_three_questions(variant, RunConfig(model_provider=provider))


async def _ask_three_questions(variant, config):
    history, previous = [], None
    for turn, question in enumerate(["Where is order A-1001?", "And A-1002?", "Thanks!"]):
        agent = Agent(
            name="Clerk",
            model="scripted-model",
            instructions=None if variant == "no-instructions" and turn else "Be brief. Never promise a date.",
            tools=[get_order] if variant == "no-tool" else [get_order, track_parcel],
            model_settings=ModelSettings(max_tokens=None if variant == "no-limit" else 300, store=True),
        )
        news = [{"role": "user", "content": question}]
        result = Runner.run_streamed(agent, history + news, previous_response_id=previous, run_config=config)
        async for _ in result.stream_events():
            pass
        if variant in ("chained", "doubled", "no-instructions"):
            previous = result.last_response_id
        if variant not in ("chained", "no-history", "no-instructions"):
            history = result.to_input_list()
