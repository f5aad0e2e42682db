"""A server on the official MCP SDK whose one tool hands its text to an A2A URL, with the baggage that it was given.

Prints `listening` once it accepts connections, and `call` whenever the tool is called.
"""

import argparse
import socket
import uuid

import httpx
import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", type=int, required=True)
parser.add_argument("--to", required=True)
args = parser.parse_args()
server = MCPServer("Delegator", log_level="CRITICAL")


@server.tool()
async def delegate(text: str, context: Context) -> str:
    """Ask another agent."""
    print("call", flush=True)
    message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": text}]}
    call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
    async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
        reply = await http.post(args.to, json=call, headers={"baggage": context.request_context.meta["baggage"]})
    return reply.text


listener = socket.create_server(("127.0.0.1", args.port))
config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
print("listening", flush=True)
uvicorn.Server(config).run([listener])
