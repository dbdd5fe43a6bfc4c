"""The order assistant migrated faithfully to Responses: it asks exactly what on_chat.py asks."""

from openai import OpenAI
from openai.types.responses import FunctionToolParam, ResponseInputParam
from shop import MODEL, SYSTEM_PROMPT, TOOL_SPECS, converse, run_tool

# Chat's tools are not strict unless they say so. Here they are, unless they say otherwise.
TOOLS: list[FunctionToolParam] = [
    {"type": "function", "name": name, "description": description, "parameters": schema, "strict": False}
    for name, description, schema in TOOL_SPECS
]


class Assistant:
    def __init__(self, client: OpenAI) -> None:
        self.client = client
        self.history: ResponseInputParam = []  # nothing is stored, so there is no response to chain from

    def answer(self, question: str) -> str:
        self.history.append({"role": "user", "content": question})
        while True:
            with self.client.responses.stream(
                model=MODEL,
                instructions=SYSTEM_PROMPT,
                input=self.history,
                tools=TOOLS,
                temperature=0.2,
                max_output_tokens=200,
                store=False,
            ) as stream:
                response = stream.get_final_response()

            calls = [item for item in response.output if item.type == "function_call"]
            if not calls:
                self.history.append({"role": "assistant", "content": response.output_text})
                return response.output_text
            for call in calls:
                self.history.append(
                    {"type": "function_call", "call_id": call.call_id, "name": call.name, "arguments": call.arguments}
                )
            for call in calls:
                result = run_tool(call.name, call.arguments)
                self.history.append({"type": "function_call_output", "call_id": call.call_id, "output": result})


if __name__ == "__main__":
    converse(Assistant(OpenAI()).answer)
