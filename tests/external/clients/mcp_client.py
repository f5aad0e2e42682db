"""Uses each of the registry's tools through the official MCP client, and prints the results as JSON.

Arguments: the endpoint, the client's mode (`auto` or `legacy`), and a bearer token.
"""

import asyncio
import json
import sys

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


async def main(url: str, mode: str, token: str) -> None:
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode) as client,
    ):
        tools = (await client.list_tools()).tools
        found = (await client.call_tool("search_agents", {"query": "translate"})).structured_content
        first = {"id": found["agents"][0]["id"]}
        seen = {
            "revision": client.protocol_version,
            "readOnly": [tool.name for tool in tools if tool.annotations.read_only_hint],
            "agent": (await client.call_tool("get_agent", first)).structured_content,
            "resolved": (await client.call_tool("resolve_agent", first)).structured_content,
            "confirmed": (await client.call_tool("give_feedback", {**first, "query": "in French"})).structured_content,
            "missingIsError": (await client.call_tool("get_agent", {"id": "no/one"})).is_error,
        }
    print(json.dumps(seen))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
