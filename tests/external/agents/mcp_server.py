"""A server on the official MCP SDK, at /mcp, with two tools, a resource and a prompt.

Prints `listening` once it accepts connections, and `call` whenever a tool is called.
"""

import argparse
import socket

import uvicorn
from mcp.server import MCPServer

server = MCPServer("Text Tools", instructions="Counts and reverses text.", version="1.2.0", log_level="CRITICAL")


@server.tool()
def count_words(text: str) -> int:
    """Count the words in a text."""
    print("call", flush=True)
    return len(text.split())


@server.tool()
def reverse_text(text: str) -> str:
    """Write a text backwards."""
    print("call", flush=True)
    return text[::-1]


@server.resource("text://style-guide")
def style_guide() -> str:
    """Advice on writing clearly."""
    return "Prefer short sentences."


@server.prompt()
def proofread(text: str) -> str:
    """Ask for a text to be proofread."""
    return f"Correct the spelling of this text: {text}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    listener = socket.create_server(("127.0.0.1", parser.parse_args().port))
    config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
    print("listening", flush=True)
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
