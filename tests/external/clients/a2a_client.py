"""Sends a text to the agent at a base URL with the installed official A2A SDK, and prints the reply's parts."""

import asyncio
import json
import sys
from importlib.metadata import version
from typing import Any

import httpx
from a2a import client, types
from google.protobuf.json_format import MessageToDict

SDK = version("a2a-sdk")


async def ask(http: httpx.AsyncClient, url: str, text: str) -> Any:
    card = await client.A2ACardResolver(http, url).get_agent_card()
    if not SDK.startswith("0."):
        message = types.Message(message_id="1", role=types.Role.ROLE_USER, parts=[types.Part(text=text)])
        agent = client.ClientFactory(client.ClientConfig(httpx_client=http)).create(card)
        replies = [reply async for reply in agent.send_message(types.SendMessageRequest(message=message))]
        return MessageToDict(replies[0].message)
    message = types.Message.model_validate(
        {"messageId": "1", "role": "user", "parts": [{"kind": "text", "text": text}]}
    )
    if SDK.startswith("0.2"):
        request = types.SendMessageRequest(id="1", params=types.MessageSendParams(message=message))
        return (await client.A2AClient(http, card).send_message(request)).root.result.model_dump(mode="json")
    agent = client.ClientFactory(client.ClientConfig(httpx_client=http)).create(card)
    replies = [reply async for reply in agent.send_message(message)]
    return replies[0].model_dump(mode="json")


async def main(url: str, text: str) -> None:
    async with httpx.AsyncClient(trust_env=False) as http:
        print(json.dumps((await ask(http, url, text))["parts"]))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
