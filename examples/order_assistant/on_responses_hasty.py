"""The order assistant migrated to Responses with four common mistakes. Every call still gets a 200."""

from openai import OpenAI, omit
from openai.types.responses import FunctionToolParam, ResponseInputParam
from shop import MODEL, SYSTEM_PROMPT, TOOL_SPECS, converse, run_tool

# Mistake 1: the tools are only flattened. Without `strict` they were lax on Chat, and turn strict here.
TOOLS: list[FunctionToolParam] = [
    {"type": "function", "name": name, "description": description, "parameters": schema}  # type: ignore[typeddict-item]
    for name, description, schema in TOOL_SPECS
]


class Assistant:
    def __init__(self, client: OpenAI) -> None:
        self.client = client
        self.previous_id: str | None = None

    def answer(self, question: str) -> str:
        news: ResponseInputParam = [{"role": "user", "content": question}]
        while True:
            with self.client.responses.stream(
                model=MODEL,
                # Mistake 2: previous_response_id carries the history over, but not the instructions.
                instructions=omit if self.previous_id else SYSTEM_PROMPT,
                previous_response_id=self.previous_id or omit,
                input=news,
                tools=TOOLS,
                temperature=0.2,
                # Mistake 3: max_completion_tokens raised a TypeError, and was deleted instead of renamed.
                # Mistake 4: store=False is gone, so the provider now keeps every conversation.
            ) as stream:
                response = stream.get_final_response()

            self.previous_id = response.id
            news = [
                {"type": "function_call_output", "call_id": item.call_id, "output": run_tool(item.name, item.arguments)}
                for item in response.output
                if item.type == "function_call"
            ]
            if not news:
                return response.output_text


if __name__ == "__main__":
    converse(Assistant(OpenAI()).answer)
