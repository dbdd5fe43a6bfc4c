import shop
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel


def agent(question):
    model = (OpenAIResponsesModel if shop.ON_RESPONSES else OpenAIChatModel)(shop.MODEL)
    return Agent(model, instructions=shop.instructions(question), tools=[shop.get_order])


def ask(question):
    return agent(question).run_sync(question).output  # call site of test_plain


async def ask_async(question):
    async with agent(question).run_stream(question) as result:  # call site of test_async
        return await result.get_output()
