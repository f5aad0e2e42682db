"""Several nodes on one PostgreSQL, outages of it, and a node that seems to have lost its network."""

import shutil
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from fleet import DEGRADED, HEALTHY, CountingAgent, addresses, metric, resolved
from link import Link
from support import BINARY, NOWHERE, bearer, card, eventually

PROBING = {"egress": "127.0.0.0/8", "probe_interval": "1s", "crawl_interval": "1s"}


@pytest.fixture
def start_node(postgres, start_registry):
    return lambda **settings: start_registry(**{"database_url": postgres.url, **settings})


@pytest.fixture
def link(postgres, stack):
    return stack.enter_context(Link(postgres))


def status(node, path, **options):
    return node.http.get(path, **options).status_code


def revision(node):
    return node.get("/v1/status")["revision"]


def names(node):
    return {item["id"].removeprefix("default/") for item in node.get("/v1/agents", limit=200)["items"]}


def instances(node, name):
    return node.get(f"/v1/agents/default/{name}")["instances"]


def post(node, name, **query):
    return node.http.post("/v1/agents", json=card(name, NOWHERE), params=query)


def await_writes(node):
    eventually(lambda: post(node, "recovered").is_success, "writes work again")


def test_nodes_start_and_migrate_at_the_same_moment(start_node):
    with ThreadPoolExecutor(4) as pool:
        nodes = list(pool.map(lambda _: start_node(), range(4)))
    written = nodes[0].register(card("first", NOWHERE))["revision"]
    for node in nodes:
        eventually(lambda node=node: revision(node) == written and metric(node, "nodes") == 4, "all nodes are one")


def test_feedback_and_its_deletion_reach_every_node(start_node):
    first, second = start_node(), start_node()
    first.register(card("desk", NOWHERE))
    first.call("POST", "/v1/feedback", {"agent": "desk", "query": "my parcel is late"})
    eventually(lambda: second.get("/v1/agents", q="parcel")["total"] == 1, "the other node has learned", 10)
    second.call("DELETE", "/v1/feedback", agent="desk")
    eventually(lambda: first.get("/v1/agents", q="parcel")["total"] == 0, "the first node has forgotten", 10)


def test_a_second_process_on_one_sqlite_folder_is_refused(start_registry):
    first = start_registry()
    flags = ["--data-dir", first.folder.name, "--listen", "127.0.0.1:0", "--model", "none"]
    second = subprocess.run([BINARY, "serve", *flags], capture_output=True, text=True, timeout=40, check=False)
    assert second.returncode == 1
    assert "in use by another Callsign process" in second.stderr
    assert post(first, "unharmed").status_code == 201


def test_a_write_a_token_and_a_revocation_hold_on_the_others_within_a_second(start_node):
    nodes = [start_node() for _ in range(3)]
    delays = {"write": [], "token": [], "revocation": []}

    def spreads(kind, others, path, wanted, **options):
        began = time.monotonic()
        eventually(lambda: all(status(node, path, **options) == wanted for node in others), f"a {kind} spreads")
        delays[kind].append(time.monotonic() - began)

    for turn in range(6):
        node = nodes[turn % 3]
        others = [other for other in nodes if other is not node]
        agent = node.register(card(f"agent-{turn}", NOWHERE))["id"]
        spreads("write", others, f"/v1/agents/{agent}", 200)
        token = node.call("POST", "/v1/tokens", {"name": "reader", "role": "reader"})
        spreads("token", others, "/v1/status", 200, headers=bearer(token["token"]))
        node.call("DELETE", f"/v1/tokens/{token['id']}")
        spreads("revocation", others, "/v1/status", 401, headers=bearer(token["token"]))
    print({kind: f"median {statistics.median(all):.3f} s, most {max(all):.3f} s" for kind, all in delays.items()})
    assert max(max(all) for all in delays.values()) < 1


def test_a_lease_renews_on_any_node_and_ends_on_all(start_node):
    nodes = [start_node() for _ in range(3)]
    nodes[0].register(card("leased", NOWHERE), instance="one", ttl="3s")
    nodes.pop(0).kill()
    for turn in range(10):
        nodes[turn % 2].call("PUT", "/v1/agents/default/leased/instances/one/lease")
        time.sleep(0.5)
    eventually(lambda: not any(instances(node, "leased") for node in nodes), "the lease ends")


def test_downtime_ends_no_lease(postgres, start_node):
    nodes = [start_node() for _ in range(2)]
    for name in ("held", "abandoned"):
        nodes[0].register(card(name, NOWHERE), instance="one", ttl="3s")
    renew = "/v1/agents/default/held/instances/one/lease"
    postgres.stop()
    time.sleep(3.5)
    postgres.start()
    await_writes(nodes[0])
    time.sleep(0.7)
    assert nodes[0].http.put(renew).status_code == 200
    for node in nodes:
        node.kill()
    time.sleep(3.5)
    node = nodes[0].start()
    time.sleep(0.7)
    eventually(lambda: node.call("PUT", renew) and not instances(node, "abandoned"), "the other lease ends")


def test_three_nodes_cause_the_traffic_of_one_and_take_over_a_dead_nodes_share(start_node, stack):
    agents = [stack.enter_context(CountingAgent(f"agent-{n}", f"127.0.0.{n + 2}")) for n in range(9)]
    nodes = [start_node(**PROBING)]
    for agent in agents:
        nodes[0].crawl(agent.url)

    def traffic():
        time.sleep(1.5)
        for agent in agents:
            agent.probes = agent.crawls = 0
        time.sleep(5)
        return [agent.probes for agent in agents], [agent.crawls for agent in agents]

    alone = traffic()
    nodes += [start_node(**PROBING) for _ in range(2)]
    eventually(lambda: all(metric(node, "nodes") == 3 for node in nodes), "the nodes know each other")
    together = traffic()
    print(f"probes and crawls from one node: {[sum(n) for n in alone]}, from three: {[sum(n) for n in together]}")
    for one, three in zip(alone, together, strict=True):
        assert 0.75 < sum(three) / sum(one) < 1.3
        assert min(three) > 0
        assert max(three) <= max(one) + 2

    before = [metric(node, "probes_total") for node in nodes]
    time.sleep(2)
    shares = [metric(node, "probes_total") - earlier for node, earlier in zip(nodes, before, strict=True)]
    nodes.pop(shares.index(max(shares))).kill()
    for agent in agents:
        agent.probes = agent.crawls = 0
    eventually(lambda: all(agent.probes > 1 and agent.crawls > 1 for agent in agents), "all are visited again", 20)
    assert metric(nodes[0], "nodes") == 2


@pytest.mark.parametrize("outage", ["stopped", "frozen"])
def test_lookups_outlive_the_database_and_writes_come_back(postgres, link, start_node, outage):
    node = start_node(database_url=link.url)
    node.register(card("open", NOWHERE), ttl="1h")
    node.register(card("ledger", NOWHERE, skill="bookkeeping"), namespace="finance", visibility="private")
    reader = bearer(node.token("reader", "finance"))
    node.await_index()

    postgres.stop() if outage == "stopped" else link.freeze()
    for _ in range(2):
        began = time.monotonic()
        refusal = post(node, "refused")
        print(f"503 after {time.monotonic() - began:.1f} s")
        assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "1")
        assert time.monotonic() - began < 7
    assert metric(node, "database_up") == 0
    assert status(node, "/readyz") == 200
    assert (
        node.http.get("/v1/resolve?skill=bookkeeping", headers=reader).json()["items"][0]["agent"] == "finance/ledger"
    )
    assert node.http.get("/v1/agents?q=bookkeeping", headers=reader).json()["items"][0]["id"] == "finance/ledger"
    assert status(node, "/v1/agents/finance/ledger/.well-known/agent-card.json", headers=reader) == 200
    assert addresses("open", node.dns_port) == ["127.0.0.1"]

    postgres.start() if outage == "stopped" else link.thaw()
    await_writes(node)
    assert names(node) == {"open", "finance/ledger", "recovered"}


def test_silent_connections_do_not_use_up_the_pool(postgres, link, start_node):
    node = start_node(database_url=link.url)
    node.register(card("first", NOWHERE))
    with ThreadPoolExecutor(5) as pool:
        # A lock keeps all four connections for reading in use at the moment when they go silent.
        pool.submit(postgres.sql, "LOCK revisions; SELECT pg_sleep(3)")
        locks = "SELECT COUNT(*) FROM pg_locks WHERE relation = 'revisions'::regclass"
        eventually(lambda: postgres.sql(locks) == "1", "the table is locked")
        for _ in range(4):
            pool.submit(status, node, "/v1/agents/default/first/revisions")
        eventually(lambda: postgres.sql(locks) == "5", "the reads wait")
        link.freeze()
        link.thaw()
    eventually(lambda: status(node, "/v1/agents/default/first/revisions") == 200, "reads work again")
    written = start_node().register(card("second", NOWHERE))["revision"]
    eventually(lambda: revision(node) == written, "the node follows again")


def test_a_commit_whose_answer_is_lost_is_a_503_and_shows_up_everywhere(link, start_node):
    node, other = start_node(database_url=link.url), start_node()
    link.at_commit = "lose the answer"
    assert post(node, "in-doubt").status_code == 503
    eventually(lambda: names(node) == names(other) == {"in-doubt"}, "both nodes have it")
    assert post(node, "in-doubt").status_code == 200


def test_a_node_that_hangs_inside_a_write_does_not_stop_the_others(link, start_node):
    node, other = start_node(database_url=link.url), start_node()
    link.at_commit = "freeze"
    with ThreadPoolExecutor() as pool:
        hanging = pool.submit(post, node, "never")
        eventually(lambda: link.frozen, "the write hangs")
        await_writes(other)
        assert hanging.result().status_code == 503
    assert names(other) == {"recovered"}

    # A watcher that comes over from the other node is told to try again, not that its place is gone.
    assert status(node, "/v1/events", params={"since": revision(other)}) == 503


def test_a_node_that_fell_behind_the_kept_log_loads_everything(postgres, link, start_node):
    behind, other = start_node(database_url=link.url, history=10), start_node(history=10)
    behind.register(card("deleted", NOWHERE))
    revoked = behind.call("POST", "/v1/tokens", {"name": "reader", "role": "reader"})
    old = revision(behind)
    link.freeze()
    other.call("DELETE", "/v1/agents/default/deleted")
    other.call("DELETE", f"/v1/tokens/{revoked['id']}")
    for n in range(30):
        other.register(card(f"agent-{n}", NOWHERE, skill=f"skill{n}"))
    eventually(lambda: postgres.sql("SELECT COUNT(*) FROM changes") == "20", "the log is cut to twice the history")
    link.thaw()

    eventually(lambda: revision(behind) == revision(other), "the node catches up")
    assert names(behind) == {f"agent-{n}" for n in range(30)}
    assert status(behind, "/v1/status", headers=bearer(revoked["token"])) == 401
    assert status(behind, "/v1/events", params={"since": old}) == 410
    behind.await_index()
    assert behind.get("/v1/agents", q="skill7")["items"][0]["id"] == "default/agent-7"


def test_nodes_agree_again_after_the_database_has_lost_commits(postgres, link, start_node):
    away, node = start_node(database_url=link.url), start_node()
    node.register(card("kept", NOWHERE))
    data, copy = postgres.folder / "data", postgres.folder / "copy"
    postgres.stop("fast")
    subprocess.run(["cp", "-a", data, copy], check=True)
    postgres.start()
    eventually(lambda: post(node, "lost").is_success and "lost" in names(away), "both nodes have the write")
    lost = revision(away)

    # As in a failover to a standby that lagged. By the time that one node is back, the log has passed its place.
    link.freeze()
    postgres.stop()
    shutil.rmtree(data)
    copy.rename(data)
    postgres.start()
    await_writes(node)
    node.register(card("later", NOWHERE))
    link.thaw()
    eventually(lambda: revision(away) == revision(node), "the node catches up")
    assert names(away) == names(node) == {"kept", "recovered", "later"}
    assert status(node, "/v1/events", params={"since": lost}) == 410


def test_an_agents_history_is_bounded(postgres, start_node):
    node = start_node()
    for n in range(55):
        node.register(card("busy", NOWHERE, version=f"1.0.{n}"))
    assert postgres.sql("SELECT COUNT(*) FROM revisions") == "50"
    assert node.get("/v1/agents/default/busy/revisions")["items"][0]["version"] == "1.0.54"


def test_an_instances_health_history_is_bounded(postgres, start_node, stack):
    node, agent = start_node(egress="127.0.0.0/8"), stack.enter_context(CountingAgent("flapping"))
    node.register(agent.card)
    for error, health in [(DEGRADED, "degraded"), (HEALTHY, "healthy")] * 28:
        agent.error = error
        node.call("POST", f"/v1/agents/{agent.id}/check")
        node.await_health(agent.id, health)
    assert postgres.sql("SELECT COUNT(*) FROM transitions") == "50"
    assert node.get(f"/v1/agents/{agent.id}/transitions")["items"][0]["health"] == "healthy"


def test_every_node_withholds_an_endpoint_that_dies_while_the_database_is_away(postgres, start_node, stack):
    nodes = [start_node(**PROBING) for _ in range(2)]
    steady, dead, back = agents = [stack.enter_context(CountingAgent(name)) for name in ("steady", "dead", "back")]
    for agent in agents:
        nodes[0].register(agent.card)
        nodes[0].await_health(agent.id, "healthy")
    eventually(lambda: all(metric(node, "nodes") == 2 for node in nodes), "the nodes share the probes")
    postgres.stop()
    dead.stop()
    back.stop()
    eventually(lambda: all(resolved(node) == {steady.id} for node in nodes), "both are withheld")
    assert [addresses("dead", node.dns_port) for node in nodes] == [[], []]
    back.start()
    eventually(lambda: all(resolved(node) == {steady.id, back.id} for node in nodes), "one is handed out again")
    postgres.start()
    for node in nodes:
        node.await_health(dead.id, "down")


def healthy_fleet(node, stack, hosts):
    agents = [stack.enter_context(CountingAgent(f"agent-{n}", host)) for n, host in enumerate(hosts)]
    for agent in agents:
        node.register(agent.card)
    for agent in agents:
        node.await_health(agent.id, "healthy")
    return agents


def stop_at_once(agents):
    with ThreadPoolExecutor(len(agents)) as pool:
        list(pool.map(CountingAgent.stop, agents))


DOZEN_HOSTS = [f"127.0.0.{n}" for n in range(2, 14)]


def test_a_fleet_that_goes_silent_at_once_keeps_its_state_and_is_marked_stale(registry, stack):
    agents = healthy_fleet(registry, stack, DOZEN_HOSTS)

    def checks():
        return [registry.get(f"/v1/agents/{agent.id}")["check"] for agent in agents]

    assert metric(registry, "health_stale") == 0
    stop_at_once(agents)
    eventually(lambda: all(check.get("stale") and check["failures"] > 4 for check in checks()), "all stay stale")
    assert metric(registry, "health_stale") == 1
    assert resolved(registry, health="healthy") == {agent.id for agent in agents}

    for agent in agents[1:]:
        agent.start()
    registry.await_health(agents[0].id, "down")
    eventually(lambda: not any(check.get("stale") for check in checks()), "none is stale")
    assert metric(registry, "health_stale") == 0


@pytest.mark.parametrize(
    ("hosts", "stopping"), [(DOZEN_HOSTS, 5), (["127.0.0.1"] * 12, 12)], ids=["a minority", "many ports of one host"]
)
def test_other_failures_go_down_as_usual(registry, stack, hosts, stopping):
    agents = healthy_fleet(registry, stack, hosts)
    stop_at_once(agents[:stopping])
    for agent in agents[:stopping]:
        registry.await_health(agent.id, "down")
    assert metric(registry, "health_stale") == 0
    assert resolved(registry) == {agent.id for agent in agents[stopping:]}


def test_a_card_that_another_node_crawled_does_not_outstay_the_agents_own(start_node, stack):
    nodes = [start_node(**PROBING), start_node(**PROBING)]
    eventually(lambda: all(metric(node, "nodes") == 2 for node in nodes), "the nodes know each other")
    agent = stack.enter_context(CountingAgent("desk"))
    source = nodes[0].crawl(agent.url)["id"]
    released = agent.card
    # One of the two nodes is not the one that crawls on schedule.
    for node in nodes:
        crawls = agent.crawls
        eventually(lambda crawls=crawls: agent.crawls > crawls, "a scheduled crawl has just run")
        agent.card = released | {"version": "9.0.0"}
        node.http.post(f"/v1/sources/{source}/crawl").raise_for_status()
        agent.card, crawls = released, agent.crawls
        eventually(lambda node=node: instances(node, "desk")[0]["version"] == "1.0.0", "the rollback shows")
        assert agent.crawls - crawls <= 3
