"""Probing under faults that only the operating system can cause."""

import resource

import pytest
from fleet import CountingAgent, metric
from support import card, eventually


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_node_without_a_free_descriptor_leaves_health_as_it_was(start_registry, stack, host):
    node = start_registry(egress="127.0.0.0/8", probe_interval="1s")
    agent = stack.enter_context(CountingAgent("desk"))
    node.register(card("desk", f"http://{host}:{agent.port}/"))
    node.await_health(agent.id, "healthy")
    revision, pid = node.get("/v1/status")["revision"], node.process.pid

    # The connection that this test has open goes on working.
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))

    before = metric(node, "probes_total")
    eventually(lambda: metric(node, "probes_total") >= before + 5, "five probes have failed")
    assert node.log.read_text().count("no free file descriptor") in (1, 2)
    assert node.get("/v1/resolve", agent="desk")["items"][0]["health"] == "healthy"

    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    answered = agent.probes
    eventually(lambda: agent.probes > answered, "probing goes on")
    assert node.get("/v1/status")["revision"] == revision
