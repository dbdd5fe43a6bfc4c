// Runs the Node SDK's stream helper once for each line of input, and prints its final answer or what it threw.
// Arguments: the folder that the SDK is installed in, and the server's base URL.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [folder, baseURL] = process.argv.slice(2);
const { OpenAI } = createRequire(`${folder}/`)("openai");
const client = new OpenAI({ baseURL, apiKey: "none", maxRetries: 0, logLevel: "off" });

for await (const protocol of createInterface({ input: process.stdin })) {
  const chat = protocol === "chat";
  const stream = chat
    ? client.chat.completions.stream({ model: "m", messages: [] })
    : client.responses.stream({ model: "m", input: "" });
  try {
    for await (const _ of stream);
    console.log(JSON.stringify({ answer: await (chat ? stream.finalChatCompletion() : stream.finalResponse()) }));
  } catch (error) {
    console.log(JSON.stringify({ error: String(error) }));
  }
}
