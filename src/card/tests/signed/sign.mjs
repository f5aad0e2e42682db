// Signs card.json with @a2a-js/sdk 1.3.0 and a fresh key, first as plain JSON and then as a typed card.
// Run it with that package installed in this folder or above. Only the public key is written.
import { generateKeyPairSync } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { AgentCard, generateAgentCardSignature } from "@a2a-js/sdk";

const card = JSON.parse(readFileSync(new URL("card.json", import.meta.url), "utf8"));
const { publicKey, privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
const sign = generateAgentCardSignature(privateKey, { alg: "ES256", kid: "ES256", typ: "JOSE" });
const fixture = {
  keys: [{ ...publicKey.export({ format: "jwk" }), kid: "ES256" }],
  cards: [await sign(structuredClone(card)), AgentCard.toJSON(await sign(AgentCard.fromJSON(card)))],
};
writeFileSync(new URL("js-1.3.0.json", import.meta.url), JSON.stringify(fixture) + "\n");
