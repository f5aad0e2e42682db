"""Agents and clients on the official A2A SDKs."""

from pathlib import Path

import pytest
from support import eventually, run, tool

CLIENTS = Path(__file__).parent / "clients"


@pytest.mark.parametrize(
    ("generation", "binding", "claim", "works"),
    [
        ("0.2", "JSONRPC", None, "0.2"),
        ("0.3", "JSONRPC", None, "0.3"),
        ("0.3", "HTTP+JSON", None, "0.3"),
        ("0.3", "GRPC", None, "0.3"),
        ("1.0", "JSONRPC", None, "1.0"),
        ("1.0", "HTTP+JSON", None, "1.0"),
        ("1.0", "GRPC", None, "1.0"),
        ("0.3", "JSONRPC", "1.0", "0.3"),
        ("1.0", "GRPC", "0.3.0", "1.0"),
    ],
)
def test_an_agent_is_handed_out_while_it_lives_and_runs_no_task(
    registry, start_agent, generation, binding, claim, works
):
    agent = start_agent(generation, name="Echo", skill="echo", binding=binding, **({"claim": claim} if claim else {}))
    registry.crawl(agent.url)
    [found] = registry.get("/v1/resolve", skill="echo", health="healthy", wait="30s")["items"]
    assert (found["binding"], found["protocolVersion"]) == (binding, works)
    assert registry.get("/v1/agents/default/echo")["check"]["confirmed"]

    assert agent.kill() == []
    eventually(lambda: registry.http.get("/v1/resolve?skill=echo").status_code == 404, "it is withheld")


@pytest.mark.parametrize(
    ("generation", "binding", "clients"),
    [
        ("0.2", "JSONRPC", ["python 0.2", "python 0.3", "python 1.0", "js 0.3"]),
        ("0.3", "JSONRPC", ["python 0.2", "python 0.3", "python 1.0", "js 0.3"]),
        ("1.0", "JSONRPC", ["python 1.0", "js 1.0"]),
        ("1.0", "HTTP+JSON", ["python 1.0", "js 1.0"]),
    ],
)
def test_clients_get_the_card_from_the_registry_and_call_the_agent(registry, start_agent, generation, binding, clients):
    agent = start_agent(generation, name="Echo", skill="echo", binding=binding)
    registry.crawl(agent.url)
    [found] = registry.get("/v1/resolve", skill="echo", health="healthy", wait="30s")["items"]
    base = found["cardUrl"].removesuffix(".well-known/agent-card.json")
    for client in clients:
        language, version = client.split()
        python = [tool("python", f"sdk-{version}"), CLIENTS / "send.py"]
        command = python if language == "python" else ["node", CLIENTS / "send.js", version]
        assert f"echo: from {client}" in run(*command, base, f"from {client}")
    assert agent.kill() == ["task"] * len(clients)
