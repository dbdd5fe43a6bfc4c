"""One streamed question through a Python client: python_app.py CLIENT. The base URL comes from the environment."""

import asyncio
import sys

MODEL, QUESTION = "test-model", "Say hello."


def sdk():
    from openai import OpenAI

    with OpenAI().responses.stream(model=MODEL, input=QUESTION) as stream:
        print(stream.get_final_response().output_text)
    chunks = OpenAI().chat.completions.create(
        model=MODEL, messages=[{"role": "user", "content": QUESTION}], stream=True
    )
    print("".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices))


def sdk_websocket():
    from openai import OpenAI

    with OpenAI().responses.connect() as socket:
        socket.response.create(model=MODEL, input=QUESTION)
        print(next(event for event in socket if event.type == "response.completed").response.output_text)


def agents():
    from agents import Agent, Runner

    async def run():
        result = Runner.run_streamed(Agent(name="greeter", model=MODEL), QUESTION)
        async for _ in result.stream_events():
            pass
        print(result.final_output)

    asyncio.run(run())


def langchain():
    from langchain_openai import ChatOpenAI

    for on_responses in (True, False):
        print("".join(chunk.text for chunk in ChatOpenAI(model=MODEL, use_responses_api=on_responses).stream(QUESTION)))


{client.__name__: client for client in (sdk, sdk_websocket, agents, langchain)}[sys.argv[1]]()
