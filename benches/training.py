"""The load from which pgo.py learns what runs often. It needs nothing but Python, and measures nothing."""

import json
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import fleet
from load import gets, srv_question
from lookups import SKILL_IDS, SMALL, by_name, names, searches
from processes import Registry, callsign

from gateway import HEADERS, MESSAGE, OLD_MESSAGE, TEXT, agent_card, rpc

CALLS = 5000
"""Of each kind, through the gateway."""


class Agent(BaseHTTPRequestHandler):
    """Answers every call with a finished task."""

    protocol_version, wbufsize = "HTTP/1.1", -1

    def do_POST(self) -> None:
        call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = {"state": "TASK_STATE_COMPLETED", "timestamp": "2026-01-01T00:00:00Z"}
        artifacts = [{"artifactId": "answer", "parts": [{"text": TEXT * 5}]}]
        task = {"id": str(uuid4()), "contextId": str(uuid4()), "status": status, "artifacts": artifacts}
        body = json.dumps({"jsonrpc": "2.0", "id": call["id"], "result": {"task": task}}).encode()
        self.send_response_only(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class AgentServer(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def counting(program: str, folder: str | None = None, **settings: str) -> Iterator[Registry]:
    """A node writes its counts only if it ends in order."""
    with callsign(folder, None, program, **settings) as registry:
        yield registry
        registry.process.terminate()
        registry.process.wait()


def ask_dns(registry: Registry) -> None:
    with socket.socket(type=socket.SOCK_DGRAM) as dns:
        dns.settimeout(60)
        dns.connect(("127.0.0.1", registry.dns_port))
        for name in names(SMALL) * 3:
            dns.send(srv_question(name))
            dns.recv(4096)


def call_through(registry: Registry, port: int) -> None:
    registry.call("POST", "/v1/agents", agent_card("constant", f"http://127.0.0.1:{port}/"))
    agent, send = "/gateway/agents/default/constant", rpc("SendMessage", MESSAGE)
    for path, body, headers in (
        (agent, send, HEADERS | registry.headers),
        (agent, send, HEADERS),
        ("/gateway/skills/default/constant", send, HEADERS),
        (agent, rpc("message/send", OLD_MESSAGE), {"Content-Type": "application/json"}),
        (f"{agent}/message:send", {"message": MESSAGE}, HEADERS),
    ):
        registry.headers = headers
        registry.call_all([("POST", path, body)] * CALLS)


def train(program: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        with counting(program, folder) as registry:
            registry.load(range(SMALL))
            registry.call_all(("POST", "/v1/agents", fleet.card(number, "1.0.1")) for number in range(SMALL // 10))
        with counting(program, folder) as registry:
            registry.headers = {}
            registry.call_all(by_name(SMALL) * 3 + gets(f"/v1/resolve?skill={skill}" for skill in SKILL_IDS) * 10)
            registry.call_all(searches(fleet.queries(4000) + fleet.narrow_queries(1000)))
            registry.call_all(gets(f"{path}?tag={tag}" for path in ("/", "/v1/agents") for tag in fleet.NOUNS) * 5)
            ask_dns(registry)
    with AgentServer(("127.0.0.1", 0), Agent) as agent:
        threading.Thread(target=agent.serve_forever, daemon=True).start()
        with counting(program, gateway="open", egress="127.0.0.1") as registry:
            call_through(registry, agent.server_port)
        agent.shutdown()
