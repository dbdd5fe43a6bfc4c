// The app of shop.py on the Vercel AI SDK. It names its tests with the header.
import assert from "node:assert";
import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const PROMPT = "You are the order assistant of a bookshop. Never promise a delivery date.";

const getOrder = tool({
  description: "Look up an order.",
  inputSchema: z.object({ order_id: z.string() }),
  execute: async ({ order_id }) => ({ order_id, item: "Moby-Dick", status: "shipped" }),
});

function request(test, question) {
  return {
    model: openai[process.env.API]("gpt-4o-mini"),
    system: process.env.LOSE_PROMPT && question.includes("A-1002") ? undefined : PROMPT,
    prompt: question,
    tools: { get_order: getOrder },
    stopWhen: stepCountIs(3),
    headers: { "x-tapdiff-test": test },
  };
}

assert.match((await generateText(request("test_plain", "Where is order A-1001?"))).text, /shipped/);
assert.match(await streamText(request("test_async", "Where is order A-1002?")).text, /shipped/);
