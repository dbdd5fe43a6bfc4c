import shop
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI


def graph(question):
    model = ChatOpenAI(model=shop.MODEL, use_responses_api=shop.ON_RESPONSES)
    return create_agent(model, [shop.get_order], system_prompt=shop.instructions(question))


def ask(question):
    return graph(question).invoke({"messages": [question]})["messages"][-1].text  # call site of test_plain


async def ask_async(question):
    chunks = graph(question).astream({"messages": [question]}, stream_mode="messages")
    return "".join([chunk.text async for chunk, _ in chunks if chunk.type != "tool"])  # call site of test_async
