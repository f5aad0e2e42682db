// Takes an agent through a two-turn task with the official TypeScript MCP client, and prints what it saw as JSON.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const client = new Client({ name: "assistant", version: "1.0.0" });
await client.connect(new StreamableHTTPClientTransport(new URL(process.argv[2])));
const progress = [];
const options = { onprogress: ({ message }) => progress.push(message) };
const call = async (name, given) => (await client.callTool({ name, arguments: given }, options)).structuredContent;

const asked = await call("call_agent", { namespace: "default", skill: "echo", message: "one" });
const ids = { id: asked.agent, taskId: asked.taskId };
const turns = [asked, await call("call_agent", { ...ids, message: "two" }), await call("get_task", ids)];
await client.close();
console.log(JSON.stringify({ turns, progress }));
