// An agent's start-up: wait for a peer that has a skill, then call it. Needs @a2a-js/sdk 1.x.
//
//     npx tsx examples/find-peer.ts translate "Translate thank you into French"

import { randomUUID } from "node:crypto";
import { AgentCard, SendMessageRequest, type Part } from "@a2a-js/sdk";
import { ClientFactory } from "@a2a-js/sdk/client";

const registry: string = process.env.CALLSIGN_URL ?? "http://127.0.0.1:8650";
const token: string | undefined = process.env.CALLSIGN_TOKEN;

/** The token goes to the registry alone, never to the peer. */
async function ask(url: string): Promise<unknown> {
  const headers = { "A2A-Version": "1.0", ...(token ? { Authorization: `Bearer ${token}` } : {}) };
  const reply = await fetch(url, { headers });
  if (!reply.ok) throw new Error(((await reply.json()) as { detail: string }).detail);
  return reply.json();
}

/** The card of a live agent with the skill, which may start up to 30 s after this one. */
async function findPeer(skill: string): Promise<AgentCard> {
  const query = new URLSearchParams({ skill, wait: "30s", limit: "1" });
  const found = (await ask(`${registry}/v1/resolve?${query}`)) as { items: [{ cardUrl: string }] };
  return AgentCard.fromJSON(await ask(found.items[0].cardUrl));
}

const [skill, text] = process.argv.slice(2);
if (!skill || !text) throw new Error("usage: find-peer.ts SKILL TEXT");

const peer = await new ClientFactory().createFromAgentCard(await findPeer(skill));
const message = { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }] };
const answer = await peer.sendMessage(SendMessageRequest.fromJSON({ message }));
const parts: Part[] = "parts" in answer ? answer.parts : answer.artifacts.flatMap((artifact) => artifact.parts);
for (const { content } of parts) {
  if (content?.$case === "text") console.log(content.value);
}
