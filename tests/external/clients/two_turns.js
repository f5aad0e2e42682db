// Takes a task through two turns with an official JavaScript SDK, given only a base URL, in each binding, with and
// without streaming. Prints one JSON line for each task: the states that each turn showed, the question, and the result.
const [generation, base] = process.argv.slice(2);
const isCurrent = generation === "1.0";

const { ClientFactory, ClientFactoryOptions } = await import(isCurrent ? "@a2a-js/sdk/client" : "a2a-js-0.3/client");
const { Message, taskStateToJSON } = await import("@a2a-js/sdk");

function message(text, ids) {
  const messageId = crypto.randomUUID();
  return isCurrent
    ? Message.fromJSON({ messageId, role: "ROLE_USER", parts: [{ text }], ...ids })
    : { kind: "message", messageId, role: "user", parts: [{ kind: "text", text }], ...ids };
}

const textOf = (holder) => holder.parts.map((part) => part.content?.value ?? part.text).join("");
const stateOf = ({ state }) =>
  isCurrent ? taskStateToJSON(state).replace("TASK_STATE_", "").replace("_", "-").toLowerCase() : state;

async function turn(client, streams, text, ids) {
  const request = { message: message(text, ids) };
  const seen = { states: [] };
  for await (const reply of streams ? client.sendMessageStream(request) : [await client.sendMessage(request)]) {
    const event = reply.payload?.value ?? reply;
    seen.ids = { taskId: event.taskId ?? event.id, contextId: event.contextId };
    if (event.status) seen.states.push(stateOf(event.status));
    if (event.status?.message) seen.question = textOf(event.status.message);
    for (const artifact of event.artifact ? [event.artifact] : (event.artifacts ?? [])) seen.result = textOf(artifact);
  }
  return seen;
}

for (const binding of ["JSONRPC", "HTTP+JSON"]) {
  const options = ClientFactoryOptions.createFrom(ClientFactoryOptions.default, { preferredTransports: [binding] });
  // Without its final slash, the SDK would look for the card one level up.
  const client = await new ClientFactory(options).createFromUrl(`${base}/`);
  for (const streams of [false, true]) {
    const name = `js-${generation}-${binding}-${streams}`;
    const first = await turn(client, streams, `${name}:1`);
    const second = await turn(client, streams, `${name}:2`, first.ids);
    const stored = stateOf((await client.getTask({ id: first.ids.taskId })).status);
    console.log(JSON.stringify({ name, transport: client.transport.constructor.name, streams, first, second, stored }));
  }
}
