// Resolves a card from a base URL with an official JavaScript SDK, sends the agent a message, and prints the reply.
const [generation, base, text] = process.argv.slice(2);
const isCurrent = generation === "1.0";

const { ClientFactory } = await import(isCurrent ? "@a2a-js/sdk/client" : "a2a-js-0.3/client");
const { Message } = await import("@a2a-js/sdk");
const message = isCurrent
  ? Message.fromJSON({ messageId: "m1", role: "ROLE_USER", parts: [{ text }] })
  : { kind: "message", messageId: "m1", role: "user", parts: [{ kind: "text", text }] };

const client = await new ClientFactory().createFromUrl(base);
console.log(JSON.stringify(await client.sendMessage({ message })));
