"""Calls the first skill of an MCP server's gateway URL with the official A2A client, as that skill's example shows.

Arguments: the URL, and the value of each of the tool's arguments. Prints the reply's parts.
"""

import asyncio
import json
import sys

import httpx
from a2a import client, types
from google.protobuf.json_format import MessageToDict, ParseDict


async def main(url: str, value: str) -> None:
    async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
        card = await client.A2ACardResolver(http, url).get_agent_card()
        call = json.loads(card.skills[0].examples[0])
        call["arguments"] = dict.fromkeys(call["arguments"], value)
        message = ParseDict({"messageId": "1", "role": "ROLE_USER", "parts": [{"data": call}]}, types.Message())
        agent = client.ClientFactory(client.ClientConfig(httpx_client=http)).create(card)
        replies = [reply async for reply in agent.send_message(types.SendMessageRequest(message=message))]
    print(json.dumps(MessageToDict(replies[0].message)["parts"]))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
