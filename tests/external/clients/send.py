"""Resolves a card from a base URL with the installed official SDK, sends the agent a message, and prints the reply."""

import asyncio
import sys
from importlib.metadata import version

import httpx
from a2a.client import A2ACardResolver


async def send(base, text):
    async with httpx.AsyncClient(trust_env=False) as http:
        card = await A2ACardResolver(http, base).get_agent_card()
        generation = version("a2a-sdk")[:3]
        message = {"messageId": "m1", "role": "user", "parts": [{"kind": "text", "text": text}]}
        if generation == "0.2":
            from a2a.client import A2AClient
            from a2a.types import SendMessageRequest

            print(await A2AClient(http, card).send_message(SendMessageRequest(id="1", params={"message": message})))
            return

        from a2a.client import ClientConfig, ClientFactory

        bindings = ["JSONRPC", "HTTP+JSON"]
        if generation == "0.3":
            from a2a.types import Message

            config = ClientConfig(httpx_client=http, supported_transports=bindings)
            request = Message.model_validate(message)
        else:
            from a2a.types import Message, Part, Role, SendMessageRequest

            config = ClientConfig(httpx_client=http, supported_protocol_bindings=bindings)
            request = SendMessageRequest(message=Message(message_id="m1", role=Role.ROLE_USER, parts=[Part(text=text)]))
        async for reply in ClientFactory(config).create(card).send_message(request):
            print(reply)


asyncio.run(send(*sys.argv[1:]))
