"""A tool loop on Anthropic's SDK, with its default settings: one plain call, then a streamed one."""

import anthropic

client = anthropic.Anthropic()
request = {"model": "claude-test", "max_tokens": 2048, "tools": [{"name": "find", "input_schema": {"type": "object"}}]}
history = [{"role": "user", "content": "Where is order 7?"}]

first = client.messages.create(messages=history, **request)
result = {"type": "tool_result", "tool_use_id": first.content[-1].id, "content": "In Leeds."}
history += [{"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
with client.messages.stream(messages=history, **request) as stream:
    print(stream.get_final_text())
