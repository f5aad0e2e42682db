"""Takes an agent through a two-turn task with the official MCP client, and prints what it saw as JSON.

Arguments: the endpoint, and the client's mode (`auto` or `legacy`).
"""

import asyncio
import json
import sys

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


async def main(url: str, mode: str) -> None:
    progress: list[str | None] = []

    async def note(_done: float, _total: float | None, message: str | None) -> None:
        progress.append(message)

    async with (
        httpx2.AsyncClient(trust_env=False, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode) as client,
    ):
        first = {"namespace": "default", "skill": "echo", "message": "one"}
        asked = (await client.call_tool("call_agent", first, progress_callback=note)).structured_content
        ids = {"id": asked["agent"], "taskId": asked["taskId"]}
        done = (await client.call_tool("call_agent", ids | {"message": "two"})).structured_content
        stored = (await client.call_tool("get_task", ids)).structured_content
    print(json.dumps({"turns": [asked, done, stored], "progress": progress}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
