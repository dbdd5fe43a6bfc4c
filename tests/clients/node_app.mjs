// One streamed question on each protocol through the Node SDK. The base URL comes from the environment.
import OpenAI from "openai";

const client = new OpenAI();
const [model, question] = ["test-model", "Say hello."];

const response = await client.responses.stream({ model, input: question }).finalResponse();
console.log(response.output[0].content[0].text);
const messages = [{ role: "user", content: question }];
console.log(await client.chat.completions.stream({ model, messages }).finalContent());
