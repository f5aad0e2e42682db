"""The gateway beside other proxies, in front of the same constant agent, and the memory that streams cost it."""

import json
import socket
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

from load import compare, medians, number, report, wrk
from processes import Registry, Server, bare, callsign
from proxies import LITELLM_KEY, haproxy, litellm, nginx

STREAMS = 5000
ROUNDS = 5
PACE, SLOW_PACE = 1000, 50
"""Calls a second at which latency is measured. LiteLLM does not reach the first."""
TEXT = "Translate this sentence into French, and keep its tone."
MESSAGE = {"messageId": "m-1", "role": "ROLE_USER", "parts": [{"text": TEXT}]}
OLD_MESSAGE = {"kind": "message", "messageId": "m-1", "role": "user", "parts": [{"kind": "text", "text": TEXT}]}
HEADERS = {"Content-Type": "application/json", "A2A-Version": "1.0"}


def rpc(method: str, message: dict[str, Any]) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message}}


def agent_card(name: str, url: str) -> dict[str, Any]:
    return {
        "name": name,
        "version": "1.0.0",
        "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {"streaming": True},
        "skills": [{"id": name, "name": name}],
    }


@contextmanager
def gateway_to(upstream: Server, *behaviours: str) -> Iterator[Registry]:
    """With an agent for each behaviour of servers/agent.rs. Its further requests carry no token."""
    with callsign(gateway="open", egress="127.0.0.1") as registry:
        for name in behaviours:
            registry.call("POST", "/v1/agents", agent_card(name, f"http://127.0.0.1:{upstream.port}/agent/{name}"))
            registry.call("POST", f"/v1/agents/default/{name}/check")
        registry.headers = HEADERS
        yield registry


@dataclass
class Route:
    """One way to send the constant agent a message."""

    server: Server
    path: str
    body: dict[str, Any]
    headers: dict[str, str]

    def check(self) -> None:
        self.server.headers = self.headers
        # JSON-RPC's errors come with the status 200, which wrk takes for success.
        if b"completed" not in (reply := self.server.call("POST", self.path, self.body)).lower():
            raise SystemExit(f"{self.path} did not answer with the finished task: {reply[:300]!r}")

    def rate(self) -> float:
        self.check()
        return wrk(self.server, [("POST", self.path, self.body)]).rate

    def milliseconds(self, pace: int) -> list[float]:
        """Of each call in a second, sent one at a time."""
        self.check()
        began, times = time.perf_counter(), []
        with closing(self.server.connect()) as connection:
            for at in range(pace):
                time.sleep(max(0, began + at / pace - time.perf_counter()))
                sent = time.perf_counter()
                self.server.send(connection, "POST", self.path, self.body)
                times.append(1000 * (time.perf_counter() - sent))
        if time.perf_counter() - began > 1.25:
            raise SystemExit(f"{self.path} fell behind {pace} calls a second")
        return times


def report_latency(direct: Route, routes: dict[str, Route], pace: int) -> None:
    times: dict[str, list[float]] = {}
    for _ in range(ROUNDS):
        for name, route in {"direct": direct, **routes}.items():
            times.setdefault(name, []).extend(route.milliseconds(pace))
    percentiles = {name: statistics.quantiles(own, n=100) for name, own in times.items()}
    for name in routes:
        added = (number(percentiles[name][at] - percentiles["direct"][at]) for at in (49, 98))
        report(f"{name}: ms added to the median and to p99, at {pace:,} calls a second", "; ".join(added))


def gateway() -> None:
    agent, send = "/gateway/agents/default/constant", rpc("SendMessage", MESSAGE)
    with ExitStack() as stack:
        upstream = stack.enter_context(bare())
        registry = stack.enter_context(gateway_to(upstream, "constant"))
        direct = Route(upstream, "/agent/constant", send, HEADERS)
        proxies = {
            "nginx": Route(stack.enter_context(nginx(upstream)), direct.path, send, HEADERS),
            "HAProxy": Route(stack.enter_context(haproxy(upstream)), direct.path, send, HEADERS),
            "The ceiling": Route(stack.enter_context(bare()), f"/relay/{upstream.port}", send, HEADERS),
            "Callsign": Route(registry, agent, send, HEADERS),
        }
        with_key = HEADERS | {"Authorization": f"Bearer {LITELLM_KEY}"}
        peer = {"LiteLLM": Route(stack.enter_context(litellm(upstream)), "/a2a/constant", send, with_key)}
        by_skill = {"Callsign by skill": Route(registry, "/gateway/skills/default/constant", send, HEADERS)}
        old = Route(registry, agent, rpc("message/send", OLD_MESSAGE), {"Content-Type": "application/json"})
        rest = Route(registry, f"{agent}/message:send", {"message": MESSAGE}, HEADERS)
        translating = {"Callsign from JSON-RPC 0.3": old, "Callsign from HTTP+JSON": rest}
        routes = peer | {"The agent called directly": direct} | proxies | by_skill | translating
        rates = medians({name: route.rate for name, route in routes.items()}, ROUNDS)
        for name, rate in rates.items():
            target = "≥ 0.6" if name in translating else "≥ 0.7" if name.startswith("Callsign") else "none"
            compare(f"{name}, calls a second; nginx", rate, rates["nginx"], target)
        report_latency(direct, proxies, PACE)
        report_latency(direct, peer | proxies, SLOW_PACE)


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
