"""What an operator relies on: expiring tokens, the audit trail, rate limits, metrics and logs."""

import json
import re
import time

import httpx
from support import ADMIN, bearer, card, eventually

DESK = card("Desk", "http://127.0.0.1:1/a2a")


def test_a_token_expires_also_on_an_open_feed_and_after_a_restart(start_registry):
    node = start_registry()
    made = node.call("POST", "/v1/tokens", {"name": "brief", "role": "reader", "namespace": "shop", "ttl": "4s"})
    headers = bearer(made["token"])
    with node.http.stream("GET", "/v1/events", headers=headers) as feed:
        assert feed.status_code == 200
        eventually(lambda: node.http.get("/v1/agents", headers=headers).status_code == 401, "the token expires")
        node.register(DESK, namespace="shop", visibility="private")
        assert b"shop/desk" not in feed.read()
    node.kill()
    node.start()
    assert "expired" in node.http.get("/v1/agents", headers=headers).json()["detail"]
    assert node.get("/v1/tokens")["items"][0]["expiresAt"] == made["expiresAt"]
    for ttl in ("0s", "2y", "soon"):
        assert node.http.post("/v1/tokens", json={"name": "n", "role": "reader", "ttl": ttl}).json()["field"] == "ttl"


def test_the_audit_trail_says_who_changed_what(start_registry):
    node = start_registry()
    made = node.call("POST", "/v1/tokens", {"name": "deploy", "role": "writer", "namespace": "shop"})
    push, agent = "/v1/agents?namespace=shop&instance=a&ttl=1h", "/v1/agents/shop/desk"
    for method, path, body, status in [
        ("POST", push, DESK, 201),
        ("POST", push, DESK, 200),
        ("PUT", f"{agent}/instances/a/lease", None, 200),
        ("POST", "/v1/agents?namespace=bank", DESK, 403),
        ("POST", push, DESK | {"version": "2.0.0"}, 200),
        ("PUT", f"{agent}/instances/a/drain", None, 204),
        ("PATCH", agent, {"visibility": "private"}, 200),
        ("DELETE", agent, None, 204),
    ]:
        assert node.http.request(method, path, json=body, headers=bearer(made["token"])).status_code == status
    node.call("DELETE", f"/v1/tokens/{made['id']}")
    node.kill()
    node.start()

    trail = node.get("/v1/audit")["items"]
    deploy, token = f"token deploy ({made['id']})", f"token {made['id']} deploy"
    actions = ["registered", "updated", "drained", "visibility", "deleted"]
    assert [(entry["actor"], entry["action"], entry["subject"]) for entry in reversed(trail)] == [
        ("admin token", "registered", token),
        *[(deploy, action, "agent shop/desk") for action in actions],
        ("admin token", "deleted", token),
    ]
    first = node.get("/v1/audit", limit=4)
    rest = node.get("/v1/audit", cursor=first["nextCursor"])
    assert (first["items"] + rest["items"], rest["nextCursor"]) == (trail, None)

    node.register(DESK, namespace="bank")
    own = node.http.get("/v1/audit?namespace=shop", headers=bearer(node.token("admin", "shop"))).json()["items"]
    assert own[1:] == trail
    assert not any(made["token"].encode() in file.read_bytes() for file in node.log.parent.iterdir())


def refusals(node, headers):
    """The 429s among 30 quick requests. `headers` gives those of each."""
    with httpx.Client(base_url=node.url, timeout=40, trust_env=False) as client:
        replies = [client.get("/v1/status", headers=headers(number)) for number in range(30)]
    return [reply for reply in replies if reply.status_code == 429]


def test_each_caller_has_a_rate_of_its_own(start_registry):
    node = start_registry(rate_limit=3)
    noisy, quiet = bearer(node.token("reader")), bearer(node.token("reader"))
    refused = refusals(node, lambda _: noisy)
    assert 0 < len(refused) <= 27
    assert (refused[0].json()["code"], refused[0].headers["retry-after"]) == ("rate_limited", "1")
    # Guessed tokens count against the address, and so does an address that the client only claims.
    assert refusals(node, lambda number: bearer(f"guess-{number}"))
    assert refusals(node, lambda number: {"X-Forwarded-For": f"192.0.2.{number}"})
    assert node.http.get("/v1/status", headers=quiet).status_code == 200
    assert {node.http.get(path).status_code for path in ["/healthz", "/readyz"] * 10} == {200}
    time.sleep(1)
    assert node.http.get("/v1/status", headers=noisy).status_code == 200


def test_a_trusted_proxy_names_the_client(start_registry):
    node = start_registry(rate_limit=3, trusted_proxies="127.0.0.1, 198.51.100.0/24")
    assert not refusals(node, lambda number: {"X-Forwarded-For": f"192.0.2.{number}"})
    assert not refusals(node, lambda number: {"X-Forwarded-For": f"203.0.113.{number}, 198.51.100.7"})
    assert refusals(node, lambda number: {"X-Forwarded-For": f"192.0.2.{number}, 192.0.2.200"})


def samples(node):
    text = node.http.get("/metrics").raise_for_status().text
    assert text.endswith("# EOF\n")
    lines = [re.fullmatch(r"(callsign_\w+(?:\{.*\})?) (\S+)", line) for line in text.splitlines() if line[0] != "#"]
    return {line[1]: float(line[2]) for line in lines}


def test_metrics_count_and_their_labels_are_bounded(start_registry):
    node = start_registry()

    def traffic(numbers):
        for number in numbers:
            node.register(DESK, namespace=f"team-{number}")
            node.http.get(f"/v1/agents/team-{number}/missing")
            node.http.request(f"VERB{number}", f"/no/such/path/{number}")
        samples(node)
        return samples(node)

    few, many = traffic(range(1)), traffic(range(1, 30))
    assert few.keys() == many.keys()
    assert many['callsign_agents{health="unknown"}'] == many["callsign_changes_total"] == 30
    for route, status in [("/v1/agents", "2xx"), ("/v1/agents/{namespace}/{name}", "4xx"), ("other", "4xx")]:
        assert many[f'callsign_http_requests_total{{route="{route}",status="{status}"}}'] == 30
    assert many["callsign_database_up"] == 1


def test_json_logs_carry_request_ids_and_no_token(start_registry):
    node = start_registry(log_format="json", log="debug")
    token = node.token("writer")
    given = node.http.post("/v1/agents", json=DESK, headers=bearer(token) | {"X-Request-Id": "from-the-proxy"})
    made = node.http.get("/v1/agents?q=confidential", headers={"X-Request-Id": 'not "plain"'})
    assert given.headers["x-request-id"] == "from-the-proxy"
    assert made.headers["x-request-id"].isdigit()
    node.stop()

    log = node.log.read_text()
    lines = {line.get("request_id"): line for line in map(json.loads, log.splitlines())}
    for reply in (given, made):
        line = lines[reply.headers["x-request-id"]]
        assert (line["method"], line["path"], line["status"]) == (reply.request.method, "/v1/agents", reply.status_code)
        assert {"timestamp", "level", "ms"} <= line.keys()
    assert not any(secret in log for secret in (token, ADMIN, "confidential"))
