// Sends each input to the support agent. It prints a question, waits for a line, and approves at the second URL.
import { once } from "node:events";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const [first, second, ...inputs] = process.argv.slice(2);
let replica = first;

const client = new Client({ name: "test", version: "1" }, { capabilities: { elicitation: {} } });
client.setRequestHandler(ElicitRequestSchema, async ({ params }) => {
  console.log(JSON.stringify(params.message));
  await once(process.stdin, "data");
  replica = second;
  return { action: "accept", content: { approve: true } };
});
const balance = (_, options) => fetch(`${replica}/mcp`, options);
await client.connect(new StreamableHTTPClientTransport(new URL(`${first}/mcp`), { fetch: balance }));

const answers = [];
for (const input of inputs) {
  const result = await client.callTool({ name: "support", arguments: { input, conversation: "c" } });
  answers.push(...result.content.map((part) => part.text));
}
console.log(JSON.stringify(answers));
await client.close();
