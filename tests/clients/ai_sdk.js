// node ai_sdk.js URL prints what each of the AI SDK's providers makes of the gateway's answers.
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, jsonSchema, stepCountIs, streamText, tool } from "ai";

const options = { baseURL: `${process.argv[2]}/v1`, apiKey: "none" };
const providers = {
  openai: createOpenAI(options),
  anthropic: createAnthropic(options),
  compatible: createOpenAICompatible({ name: "gateway", ...options }),
};
const messages = [
  { role: "user", content: "one" },
  { role: "assistant", content: "two" },
  { role: "user", content: "three" },
];
const tools = { lookup: tool({ inputSchema: jsonSchema({ type: "object" }), execute: async () => "found" }) };

const results = {};
for (const [name, provider] of Object.entries(providers)) {
  const ask = (model, more) => ({ model: provider(model), messages, maxRetries: 0, ...more });
  let streamError;
  await streamText(ask("refuser", { onError: ({ error }) => (streamError = error) })).consumeStream();
  results[name] = {
    plain: (await generateText(ask("echo"))).text,
    streamed: await streamText(ask("echo")).text,
    tools: (await generateText(ask("tool-user", { tools, stopWhen: stepCountIs(2) }))).text,
    error: await generateText(ask("refuser")).catch((error) => error.message),
    streamError: streamError?.message ?? JSON.stringify(streamError),
  };
}
console.log(JSON.stringify(results));
