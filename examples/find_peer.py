"""An agent's start-up: wait for a peer that has a skill, then call it. Needs a2a-sdk 1.x.

python examples/find_peer.py translate "Translate thank you into French"
"""

import asyncio
import os
import sys

import httpx
from a2a.client import A2ACardResolver, create_client
from a2a.helpers.proto_helpers import get_stream_response_text, new_text_message
from a2a.types import AgentCard, Role, SendMessageRequest

REGISTRY: str = os.environ.get("CALLSIGN_URL", "http://127.0.0.1:8650")
TOKEN: str | None = os.environ.get("CALLSIGN_TOKEN")


async def find_peer(skill: str) -> AgentCard:
    """The card of a live agent with the skill, which may start up to 30 s after this one."""
    # The token goes to the registry alone. The peer is called through another client.
    headers = {"Authorization": f"Bearer {TOKEN}"} if TOKEN else {}
    async with httpx.AsyncClient(headers=headers, timeout=40) as registry:
        reply = await registry.get(f"{REGISTRY}/v1/resolve", params={"skill": skill, "wait": "30s", "limit": 1})
        if reply.is_error:
            sys.exit(reply.json()["detail"])
        base, _, path = reply.json()["items"][0]["cardUrl"].partition("/.well-known/")
        return await A2ACardResolver(registry, base, f"/.well-known/{path}").get_agent_card()


async def main(skill: str, text: str) -> None:
    async with await create_client(await find_peer(skill)) as peer:
        request = SendMessageRequest(message=new_text_message(text, role=Role.ROLE_USER))
        async for response in peer.send_message(request):
            print(get_stream_response_text(response))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: find_peer.py SKILL TEXT")
    asyncio.run(main(sys.argv[1], sys.argv[2]))
