"""Nodes of this release beside the real binary of the last one, and beside what a later one may write."""

import json
import socket
import subprocess
import time

import pytest
from fleet import CountingAgent, metric
from support import BINARY, NOWHERE, RELEASED, bearer, card, eventually, run


@pytest.fixture
def start_new(postgres, start_registry):
    return lambda **settings: start_registry(database_url=postgres.url, **settings)


@pytest.fixture
def start_old(start_new):
    assert RELEASED.exists(), f"{RELEASED} is missing: run tests/external/build-released"
    return lambda **settings: start_new(binary=RELEASED, **settings)


def state(node):
    return node.get("/v1/status")["revision"], [
        (agent["id"], agent["version"], agent["visibility"]) for agent in node.get("/v1/agents")["items"]
    ]


def await_agreement(*nodes):
    eventually(lambda: all(state(node) == state(nodes[0]) for node in nodes), "the nodes agree")


def store_format(postgres):
    return int(postgres.sql("SELECT MAX(version) FROM _sqlx_migrations"))


def leave_empty(node, name, visibility):
    node.register(card(name, NOWHERE), visibility=visibility, instance="a")
    node.call("DELETE", f"/v1/agents/default/{name}/instances/a")


def exists(node, name, **options):
    return node.http.get(f"/v1/agents/default/{name}", **options).status_code == 200


def refusal(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=40, check=False)
    assert done.returncode == 1, done
    return done.stderr


def test_old_and_new_nodes_follow_each_other_and_the_old_one_can_restart(postgres, start_old, start_new, stack):
    reaching = {"egress": "127.0.0.0/8", "probe_interval": "1s"}
    old = start_old(**reaching)
    old.register(card("before", NOWHERE), visibility="private")
    new = start_new(**reaching)
    for name, writer, reader in [("one", new, old), ("two", old, new)]:
        agent = stack.enter_context(CountingAgent(name))
        writer.crawl(agent.url)
        reader_token = writer.call("POST", "/v1/tokens", {"name": name, "role": "reader"})
        for version in ("1.0.0", "2.0.0"):
            writer.register(card(f"{name}-pushed", NOWHERE, version=version), instance="a", ttl="1h")
        writer.call("PATCH", f"/v1/agents/default/{name}-pushed", {"visibility": "private"})
        reader.call("PUT", f"/v1/agents/default/{name}-pushed/instances/a/lease")
        reader.await_health(agent.id, "healthy")
        writer.call("DELETE", f"/v1/tokens/{reader_token['id']}")
        await_agreement(old, new)
        assert reader.http.get("/v1/status", headers=bearer(reader_token["token"])).status_code == 401
        assert len(reader.get(f"/v1/agents/default/{name}-pushed/revisions")["items"]) == 2

    old.kill()
    await_agreement(old.start(), new)
    assert store_format(postgres) == 1


def test_a_new_format_waits_until_the_old_node_is_gone_and_then_keeps_it_out(postgres, start_old, start_new, tmp_path):
    old, new = start_old(), start_new(reap_after="1s")
    leave_empty(new, "secret", "private")
    leave_empty(new, "plain", "public")
    eventually(lambda: not exists(new, "plain"), "the public agent is reaped")
    assert exists(new, "secret")

    def last_heard(seconds_ago):
        postgres.sql(f"UPDATE nodes SET seen_at = (SELECT now_ms FROM clock) - {seconds_ago}000 WHERE format = 1")

    new.register(card("running", NOWHERE), instance="a")
    crash = "/v1/agents/default/running/instances/a/crash"
    old.pause()
    last_heard(40)
    refused = new.http.put(crash)
    assert (refused.status_code, refused.json()["code"], refused.json()["feature"]) == (409, "older_node", "crashed")
    time.sleep(3)
    assert exists(new, "secret")
    assert store_format(postgres) == 1
    last_heard(61)
    eventually(lambda: not exists(new, "secret"), "the private agent is reaped")
    assert store_format(postgres) == 2
    new.call("PUT", crash)

    # One that comes back all the same can change nothing, and gets no share of the probes.
    old.resume()
    eventually(lambda: "replace this node" in old.log.read_text() or metric(old, "database_up") == 0, "it notices")
    assert old.http.post("/v1/agents", json=card("late", NOWHERE)).status_code == 503
    assert metric(new, "nodes") == 1
    old.kill()
    database = ["--database-url", postgres.url, "--data-dir", tmp_path]
    serve = ["serve", "--listen=127.0.0.1:0", "--dns-listen=off", "--model=none", "--egress=none"]
    assert "newer release" in refusal(RELEASED, *serve, *database)
    assert "newer release" in refusal(RELEASED, "backup", tmp_path / "backup", *database)

    new.register(card("secret", NOWHERE))
    assert new.get("/v1/agents/default/secret")["visibility"] == "private"


def test_repairs_and_what_owners_set_wait_for_the_old_node(postgres, start_old, start_new, stack):
    reaching = {"egress": "127.0.0.0/8", "probe_interval": "1s"}
    old, new = start_old(**reaching), start_new(**reaching)
    agent, closed = stack.enter_context(CountingAgent("boxed")), stack.enter_context(socket.socket())
    closed.bind(("127.0.0.1", 0))
    boxed = card("boxed", f"http://127.0.0.1:{closed.getsockname()[1]}/")
    instance = old.register(boxed, source=agent.url)["instance"]
    new.await_health(agent.id, "down")
    # The new release names such an instance otherwise, but not one that exists.
    assert new.register(boxed, source=agent.url)["instance"] == instance
    path = f"/v1/agents/{agent.id}"
    for feature, reply in [
        ("overlay", new.http.patch(path, json={"overlay": {"version": "2"}})),
        ("probe", new.http.patch(path, json={"probe": {"mode": "off"}})),
        ("endpoint", new.http.post("/v1/agents", json=boxed, params={"endpoint": agent.url})),
        ("probe", new.http.post("/v1/sources", json={"url": agent.url, "probe": "http"})),
    ]:
        assert (reply.json()["code"], reply.json()["feature"]) == ("older_node", feature)
    assert new.call("POST", f"{path}/check")["health"] == "down"
    await_agreement(old, new)
    assert store_format(postgres) == 1

    old.kill()
    postgres.sql("UPDATE nodes SET seen_at = seen_at - 61000 WHERE format = 1")
    new.await_health(agent.id, "healthy")
    assert new.get("/v1/resolve", agent=agent.id)["items"][0]["url"] == f"{agent.url}/"


def test_a_backup_carries_the_format_and_an_old_backup_is_the_way_back(postgres, start_old, start_new, tmp_path):
    database = ["--database-url", postgres.url, "--data-dir", tmp_path]
    old = start_old()
    old.register(card("kept", NOWHERE))
    run(RELEASED, "backup", tmp_path / "old", *database)
    assert "Saved 1 agent" in run(BINARY, "backup", tmp_path / "unmigrated", *database)
    old.stop()

    new = start_new(reap_after="1s")
    leave_empty(new, "secret", "private")
    eventually(lambda: store_format(postgres) == 2, "the new format is in use")
    new.stop()
    run(BINARY, "backup", tmp_path / "new", *database)
    assert "newer release" in refusal(RELEASED, "restore", tmp_path / "new", "--data-dir", tmp_path / "elsewhere")

    run(BINARY, "restore", "--force", tmp_path / "old", *database)
    assert exists(old.start(), "kept")
    assert "Stop that node" in refusal(BINARY, "restore", "--force", tmp_path / "new", *database)
    old.stop()
    run(BINARY, "restore", "--force", tmp_path / "new", *database)
    assert store_format(postgres) == 2
    assert new.start().register(card("secret", NOWHERE))
    assert new.get("/v1/agents/default/secret")["visibility"] == "private"


def test_a_sqlite_registry_goes_forward_and_back(start_registry):
    node = start_registry(binary=RELEASED)
    for name, binary in [("first", BINARY), ("second", RELEASED), ("third", BINARY)]:
        node.register(card(name, NOWHERE), visibility="private", ttl="1h")
        before = state(node)
        node.stop()
        node.binary = binary
        assert state(node.start()) == before


def append(postgres, reason, subject):
    change = json.dumps({"at": "2030-01-01T00:00:00Z", "reason": reason, "subject": subject, "later": True})
    postgres.sql(
        "UPDATE registry SET seq = seq + 1;"
        f"""INSERT INTO changes SELECT seq, '{{"seq":' || seq || ',{change[1:]}' FROM registry"""
    )


def test_a_running_node_follows_past_what_it_does_not_know_or_cannot_read(postgres, start_new):
    node = start_new()
    tokens = [node.call("POST", "/v1/tokens", {"name": "reader", "role": "reader"}) for _ in range(2)]

    def await_revocation(token):
        eventually(lambda: node.http.get("/v1/status", headers=bearer(token["token"])).status_code == 401, "it ends")

    append(postgres, "invented", {"invention": {"id": 1}})
    append(postgres, "registered", {"record": {"kind": "invention", "id": "x", "after": {}}})
    append(postgres, "withdrawn", {"token": {"id": tokens[0]["id"], "after": None}})
    await_revocation(tokens[0])
    assert "loading it whole" not in node.log.read_text()

    postgres.sql(f"DELETE FROM tokens WHERE id = '{tokens[1]['id']}'")
    append(postgres, "deleted", {"token": "damaged"})
    await_revocation(tokens[1])
    eventually(lambda: '"6" of the table changes is damaged' in node.log.read_text(), "the row is named")


def test_a_node_whose_writer_stops_at_a_later_format_ends(postgres, start_new):
    node = start_new()
    postgres.sql("INSERT INTO _sqlx_migrations VALUES (99, 'format', now(), TRUE, 'none', 0)")
    assert node.process.wait(40) == 1
    assert "newer release of Callsign (format 99)" in node.log.read_text()
    assert "the writer has stopped" in node.log.read_text()
