"""An Agents SDK app, which runs on either protocol: `agents_app.py chat|responses plain|streamed [chained]`."""

import asyncio
import json
import sys

from agents import Agent, ModelSettings, Runner, function_tool, set_default_openai_api, set_tracing_disabled


@function_tool
def get_order(order_id: str) -> str:
    """Look up an order's item and status."""
    return json.dumps({"order_id": order_id, "item": "Moby-Dick", "status": "being packed"})


async def main(protocol, delivery, chained=None):
    set_tracing_disabled(True)
    set_default_openai_api("chat_completions" if protocol == "chat" else "responses")
    settings = ModelSettings(include_usage=True)
    agent = Agent(
        "orders", instructions="Be brief.", model="scripted-model", tools=[get_order], model_settings=settings
    )
    history, previous = [], None
    for question in ("Where are A-1001 and A-1002?", "Thanks, that is all."):
        asked = [*history, {"role": "user", "content": question}]
        if delivery == "streamed":
            result = Runner.run_streamed(agent, asked, previous_response_id=previous)
            async for _ in result.stream_events():
                pass
        else:
            result = await Runner.run(agent, asked, previous_response_id=previous)
        history, previous = ([], result.last_response_id) if chained else (result.to_input_list(), None)
        print(result.final_output, result.context_wrapper.usage.total_tokens)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
