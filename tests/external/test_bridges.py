"""The bridges between MCP and A2A, with the official SDKs on both sides."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
from support import card, run, tool

CLIENTS = Path(__file__).with_name("clients")
PYTHON = tool("python", "sdk-1.0")


@pytest.fixture
def node(start_registry):
    return start_registry(egress="127.0.0.1", gateway="open", gateway_depth=4)


def use(url, name, arguments, headers=None):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
    headers = {"Accept": "application/json, text/event-stream"} | (headers or {})
    return httpx.post(f"{url}/mcp", json=call, headers=headers, trust_env=False, timeout=60).json()["result"]


@pytest.mark.parametrize("generation", ["0.3", "1.0"])
def test_the_mcp_clients_take_an_agent_through_two_turns(node, start_agent, tmp_path, generation):
    agent = start_agent(generation, journal=tmp_path / "journal")
    node.await_health(node.crawl(agent.url)["agents"][0], "healthy")
    for command in (
        [PYTHON, CLIENTS / "mcp_two_turns.py", f"{node.url}/mcp", "auto" if generation == "1.0" else "legacy"],
        ["node", CLIENTS / "mcp_two_turns.js", f"{node.url}/mcp"],
    ):
        seen = json.loads(run(*command))
        assert [(turn["state"], turn["text"]) for turn in seen["turns"]] == [
            ("input-required", "What follows one?"),
            ("completed", "one two"),
            ("completed", "one two"),
        ]
        assert "working" in seen["progress"]

    handle = use(node.url, "call_agent", {"id": "default/echo", "message": "endless", "wait": 1})["structuredContent"]
    ids = {"id": handle["agent"], "taskId": handle["taskId"]}
    assert use(node.url, "get_task", ids)["structuredContent"]["state"] == "working"


def test_a_real_servers_tool_is_used_by_the_a2a_client_and_in_both_revisions(node, start_agent):
    server = start_agent("1.0", "mcp_server.py")
    [current] = node.crawl(f"{server.url}/mcp")["agents"]
    url = node.get(f"/v1/agents/{current}")["gatewayUrl"]
    assert json.loads(run(PYTHON, CLIENTS / "use_tool.py", url, "three short words"))[1]["data"] == {"result": 3}

    interface = {"url": f"{server.url}/mcp", "protocolBinding": "MCP", "protocolVersion": "2025-06-18"}
    older = node.register(card("older", "", "reverse_text", supportedInterfaces=[interface]))["id"]
    for server_id in current, older:
        result = use(node.url, "call_tool", {"id": server_id, "tool": "reverse_text", "arguments": {"text": "abc"}})
        assert (result["content"][0]["text"], result["structuredContent"]) == ("cba", {"result": "cba"})
    assert use(node.url, "call_tool", {"id": current, "tool": "reverse_text", "arguments": {"text": 5}})["isError"]
    assert server.kill() == ["call"] * 3


class Assistant(BaseHTTPRequestHandler):
    """An A2A agent that hands each message to the registry's `call_tool`, with the chain that it was given."""

    def do_POST(self):
        call = json.loads(self.rfile.read(int(self.headers["content-length"])))
        reply = {"error": {"code": -32001, "message": "Task not found"}}
        if call["method"] == "SendMessage":
            arguments = {"id": "default/delegator", "tool": "delegate", "arguments": {"text": "again"}}
            result = use(
                self.server.registry, "call_tool", arguments, {"Callsign-Chain": self.headers["callsign-chain"]}
            )
            parts = [{"text": result["content"][0]["text"]}]
            reply = {"result": {"message": {"messageId": "r", "role": "ROLE_AGENT", "parts": parts}}}
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": call["id"], **reply}).encode())


def test_a_loop_through_both_bridges_is_cut(node, start_agent, stack):
    assistant = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Assistant))
    assistant.registry = node.url
    threading.Thread(target=assistant.serve_forever, daemon=True).start()
    stack.callback(assistant.shutdown)
    node.register(card("assistant", f"http://127.0.0.1:{assistant.server_port}/"))
    server = start_agent("1.0", "mcp_delegator.py", to=f"{node.url}/gateway/agents/default/assistant")
    node.crawl(f"{server.url}/mcp")

    # Plain text reaches the server's one tool as A2A. From there on the calls alternate between the two bridges.
    answer = use(node.url, "call_agent", {"id": "default/delegator", "message": "go"})["structuredContent"]["text"]
    assert " -> ".join(["default/delegator", "default/assistant"] * 2) + " -> default/delegator." in answer
    assert server.kill() == ["call"] * 2
