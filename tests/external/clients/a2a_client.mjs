// Sends a text to the agent at a base URL with one of the official A2A packages, and prints the reply's parts.

import process from "node:process";

const [sdk, url, text] = process.argv.slice(2);
const { ClientFactory } = await import(`${sdk}/client`);
const { Message } = await import(sdk);

// Only 1.0 has classes made from the protobuf.
const message = Message
  ? Message.fromJSON({ messageId: "1", role: "ROLE_USER", parts: [{ text }] })
  : { kind: "message", messageId: "1", role: "user", parts: [{ kind: "text", text }] };
const client = await new ClientFactory().createFromUrl(url);
const reply = await client.sendMessage({ message });
process.stdout.write(JSON.stringify(reply.parts.map((part) => part.content?.value ?? part.text ?? part.data)));
