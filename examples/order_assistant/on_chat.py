"""The order assistant before its migration, on Chat Completions."""

from openai import OpenAI
from openai.types.chat import ChatCompletionFunctionToolParam, ChatCompletionMessageParam
from shop import MODEL, SYSTEM_PROMPT, TOOL_SPECS, converse, run_tool

TOOLS: list[ChatCompletionFunctionToolParam] = [
    {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}
    for name, description, schema in TOOL_SPECS
]


class Assistant:
    def __init__(self, client: OpenAI) -> None:
        self.client = client
        self.history: list[ChatCompletionMessageParam] = [{"role": "system", "content": SYSTEM_PROMPT}]

    def answer(self, question: str) -> str:
        self.history.append({"role": "user", "content": question})
        while True:
            with self.client.chat.completions.stream(
                model=MODEL,
                messages=self.history,
                tools=TOOLS,
                temperature=0.2,
                max_completion_tokens=200,
                store=False,
                stream_options={"include_usage": True},
            ) as stream:
                message = stream.get_final_completion().choices[0].message

            if not message.tool_calls:
                self.history.append({"role": "assistant", "content": message.content})
                return message.content or ""
            self.history.append(
                {
                    "role": "assistant",
                    "tool_calls": [
                        {
                            "id": call.id,
                            "type": "function",
                            "function": {"name": call.function.name, "arguments": call.function.arguments},
                        }
                        for call in message.tool_calls
                    ],
                }
            )
            for call in message.tool_calls:
                result = run_tool(call.function.name, call.function.arguments)
                self.history.append({"role": "tool", "tool_call_id": call.id, "content": result})


if __name__ == "__main__":
    converse(Assistant(OpenAI()).answer)
