// Runs each line of its input as JavaScript with a real client at hand, and prints the value as JSON.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

/** Makes `chat`, which is what `useChat` wraps, as a page would. */
async function openChat(name, api, id) {
  const ai = await import(name);
  const stored = await fetch(`${api}/${id}/messages`);
  const messages = stored.ok ? await ai.validateUIMessages({ messages: await stored.json() }) : [];
  const state = {
    status: "ready",
    messages,
    pushMessage: (message) => state.messages.push(structuredClone(message)),
    popMessage: () => state.messages.pop(),
    replaceMessage: (index, message) => (state.messages[index] = structuredClone(message)),
    snapshot: structuredClone,
  };
  const transport = new ai.DefaultChatTransport({ api });
  const heard = { calls: [], data: [] };
  const chat = new (class extends ai.AbstractChat {})({
    id,
    state,
    transport,
    onToolCall: ({ toolCall }) => void heard.calls.push(toolCall.toolName),
    onData: (part) => heard.data.push(part.data),
    sendAutomaticallyWhen: (options) =>
      ai.lastAssistantMessageIsCompleteWithApprovalResponses(options) ||
      ai.lastAssistantMessageIsCompleteWithToolCalls(options),
  });
  globalThis.chat = Object.assign(chat, { heard, moveTo: (url) => (transport.api = url) });
}

Object.assign(globalThis, { openChat, HttpAgent, warnings: [] });
console.warn = (...words) => warnings.push(words.join(" "));
console.error = () => {};
for await (const line of createInterface({ input: process.stdin })) {
  try {
    console.log(JSON.stringify({ value: await (0, eval)(JSON.parse(line)) }));
  } catch (error) {
    console.log(JSON.stringify({ error: String(error) }));
  }
}
