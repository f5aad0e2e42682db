"""The gateway beside nginx, in front of the same constant agent, and the memory that streams cost it."""

import json
import os
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from load import compare, medians, report, wrk
from processes import Registry, Server, bare, callsign, free_port, running

STREAMS = 5000
ROUNDS = 5
TEXT = "Translate this sentence into French, and keep its tone."
MESSAGE = {"messageId": "m-1", "role": "ROLE_USER", "parts": [{"text": TEXT}]}
OLD_MESSAGE = {"kind": "message", "messageId": "m-1", "role": "user", "parts": [{"kind": "text", "text": TEXT}]}
HEADERS = {"Content-Type": "application/json", "A2A-Version": "1.0"}

# As the gateway does, it has a worker for each core, keeps its connections to the agent, and logs each call to a file.
NGINX = """
daemon off; worker_processes auto; pid {folder}/pid; error_log stderr;
events {{ worker_connections 1024; }}
http {{
  access_log {folder}/access.log; client_body_temp_path {folder}; proxy_temp_path {folder};
  fastcgi_temp_path {folder}; uwsgi_temp_path {folder}; scgi_temp_path {folder};
  keepalive_requests 10000000;
  upstream agent {{ server 127.0.0.1:{upstream}; keepalive 64; keepalive_requests 10000000; }}
  server {{
    listen 127.0.0.1:{port} reuseport;
    location / {{ proxy_pass http://agent; proxy_http_version 1.1; proxy_set_header Connection ""; }}
  }}
}}
"""


def rpc(method: str, message: dict[str, Any]) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message}}


@contextmanager
def nginx(upstream: Server) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        port, config = free_port(), Path(folder) / "nginx.conf"
        config.write_text(NGINX.format(folder=folder, port=port, upstream=upstream.port))
        with running([os.environ.get("NGINX_BIN", "nginx"), "-e", "stderr", "-c", str(config)]) as (process, log):
            try:
                server = Server(process, log, port, 0)
                server.wait_until("nginx answers", lambda: server.call("GET", "/v1/resolve?agent=agent-0"))
                yield server
            finally:
                # Only a master that is asked to stop takes its workers along.
                process.terminate()
                process.wait()


@contextmanager
def gateway_to(upstream: Server, *behaviours: str) -> Iterator[Registry]:
    """With an agent for each behaviour of servers/agent.rs. Its further requests carry no token."""
    with callsign(gateway="open", egress="127.0.0.1") as registry:
        for name in behaviours:
            url = f"http://127.0.0.1:{upstream.port}/agent/{name}"
            card = {
                "name": name,
                "version": "1.0.0",
                "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
                "capabilities": {"streaming": True},
                "skills": [{"id": name, "name": name}],
            }
            registry.call("POST", "/v1/agents", card)
            registry.call("POST", f"/v1/agents/default/{name}/check")
        registry.headers = HEADERS
        yield registry


def rate(server: Server, path: str, body: dict[str, Any], headers: dict[str, str]) -> float:
    server.headers = headers
    # JSON-RPC's errors come with the status 200, which wrk takes for success.
    if b"completed" not in (reply := server.call("POST", path, body)).lower():
        raise SystemExit(f"{path} did not answer with the finished task: {reply[:300]!r}")
    return wrk(server, [("POST", path, body)]).rate


def gateway() -> None:
    agent, send = "/gateway/agents/default/constant", rpc("SendMessage", MESSAGE)
    old = {"Content-Type": "application/json"}
    with bare() as upstream, nginx(upstream) as proxy, gateway_to(upstream, "constant") as registry:
        rates = medians(
            {
                "direct": lambda: rate(upstream, "/agent/constant", send, HEADERS),
                "nginx": lambda: rate(proxy, "/agent/constant", send, HEADERS),
                "same": lambda: rate(registry, agent, send, HEADERS),
                "skill": lambda: rate(registry, "/gateway/skills/default/constant", send, HEADERS),
                "old": lambda: rate(registry, agent, rpc("message/send", OLD_MESSAGE), old),
                "rest": lambda: rate(registry, f"{agent}/message:send", {"message": MESSAGE}, HEADERS),
            },
            ROUNDS,
        )
    compare("JSON-RPC 1.0 on both sides, calls a second", rates["same"], rates["nginx"], "≥ 0.7")
    compare("The same by skill", rates["skill"], rates["nginx"], "≥ 0.7")
    compare("From JSON-RPC 0.3", rates["old"], rates["nginx"], "≥ 0.6")
    compare("From HTTP+JSON", rates["rest"], rates["nginx"], "≥ 0.6")
    report("The agent called directly", rates["direct"])


def open_stream(registry: Registry, agent: str) -> socket.socket:
    """Returns once the first event has come."""
    body = json.dumps(rpc("SendStreamingMessage", MESSAGE))
    headers = {**HEADERS, "Host": "127.0.0.1", "Content-Length": str(len(body))}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    connection = socket.create_connection(("127.0.0.1", registry.port), timeout=30)
    connection.sendall(f"POST /gateway/agents/default/{agent} HTTP/1.1\r\n{head}\r\n{body}".encode())
    received = b""
    while b"TASK_STATE_WORKING" not in received:
        if not (more := connection.recv(4096)):
            raise SystemExit(f"a stream ended before its first event: {received[:500]!r}")
        received += more
    return connection


def gateway_streams() -> None:
    with bare() as upstream, gateway_to(upstream, "quiet", "flood") as registry, ExitStack() as streams:
        streams.enter_context(open_stream(registry, "flood"))
        time.sleep(2)
        stalled = registry.megabytes()
        time.sleep(20)
        before = registry.megabytes()
        for _ in range(STREAMS):
            streams.enter_context(open_stream(registry, "quiet"))
        time.sleep(2)
        report(f"MB added by {STREAMS:,} open streams (target: 250)", registry.megabytes() - before)
        report("MB added in 20 s by a flooding agent whose caller reads nothing", f"{before - stalled:.1f}")
