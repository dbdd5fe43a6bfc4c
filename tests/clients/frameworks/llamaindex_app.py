import asyncio

import shop
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.openai import OpenAI, OpenAIResponses


def agent(question, streaming):
    model = (OpenAIResponses if shop.ON_RESPONSES else OpenAI)(model=shop.MODEL)
    prompt = shop.instructions(question)
    return FunctionAgent(llm=model, tools=[shop.get_order], system_prompt=prompt, streaming=streaming)


def ask(question):
    async def run():
        return str(await agent(question, streaming=False).run(question))  # call site of test_plain

    return asyncio.run(run())


async def ask_async(question):
    handler = agent(question, streaming=True).run(question)  # call site of test_async
    async for _ in handler.stream_events():
        pass
    return str(await handler)
