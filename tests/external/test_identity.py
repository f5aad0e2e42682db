"""`Callsign-Identity`, as PyJWT, jose and both clients verify it."""

import json
import time

import httpx
import jwt
import pytest
from client_support import CLIENTS, Driver, message
from cryptography.hazmat.primitives.asymmetric import ec
from guarded import GuardedAgent, Server, entry
from support import ADMIN, BINARY, bearer, card, eventually, run

JWKS = "/.well-known/jwks.json"


@pytest.fixture
def node(start_registry, stack):
    node = start_registry(egress="127.0.0.1", gateway="open")
    node.agent = GuardedAgent(stack)
    for name in ("desk", "till"):
        node.register(node.agent.card, name=name)
    return node


def assertion(node, token=ADMIN, name="desk"):
    """The one that the agent gets with a call."""
    headers = (bearer(token) if token else {}) | {"Callsign-Identity": "forged"}
    httpx.post(f"{node.url}/gateway/agents/default/{name}", json=message(), headers=headers, trust_env=False)
    [only] = node.agent.sends.pop().get_all("Callsign-Identity")
    return only


def with_pyjwt(node, assertion):
    key = jwt.PyJWKClient(node.url + JWKS).get_signing_key_from_jwt(assertion)
    return jwt.decode(assertion, key, ["ES256"], audience="default/desk", issuer=node.url)


def key_ids(node):
    return [key["kid"] for key in node.get(JWKS)["keys"]]


def test_pyjwt_and_jose_read_who_calls(node):
    token = node.call("POST", "/v1/tokens", {"name": "Zoë's bot", "role": "reader", "namespace": "sales"})
    for secret, expected in [
        (token["token"], {"kind": "token", "sub": token["id"], "name": "Zoë's bot", "namespaces": ["sales"]}),
        (None, {"kind": "anonymous", "sub": "anonymous", "namespaces": []}),
        (ADMIN, {"kind": "admin", "sub": "admin", "namespaces": ["*"]}),
    ]:
        sent = assertion(node, secret)
        claims = with_pyjwt(node, sent)
        assert json.loads(run("node", CLIENTS / "verify_with_jose.mjs", node.url, "default/desk", sent)) == claims
        assert time.time() + 120 < claims["exp"] <= claims.pop("iat") + 300
        assert claims == expected | {"iss": node.url, "aud": "default/desk", "exp": claims["exp"]}
        assert assertion(node, secret) == sent != assertion(node, secret, "till")
        assert node.http.get("/v1/status", headers=bearer(sent)).status_code == 401
    assert with_pyjwt(node, assertion(node, node.token("reader")))["namespaces"] == []


def test_an_mcp_server_gets_the_identity_and_its_stored_credential(start_registry, stack, tmp_path):
    server, seen = Server(stack), []

    def answer(_, headers, body):
        seen.append(headers)
        result = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "desk", "version": "1"}}
        return 200, {"jsonrpc": "2.0", "id": json.loads(body).get("id"), "result": result}

    server.answer = answer
    (tmp_path / "file").write_text(json.dumps([entry(headers={"X-Api-Key": "stored"})]))
    node = start_registry(egress="127.0.0.1", gateway="open", gateway_credentials_file=tmp_path / "file")
    interface = {"url": f"{server.url}/mcp", "protocolBinding": "MCP", "protocolVersion": "2025-06-18"}
    node.register(card("Desk", "", supportedInterfaces=[interface]), probe="off")
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    headers = {"Accept": "application/json, text/event-stream", "Callsign-Identity": "forged"}
    node.http.post("/gateway/agents/default/desk/mcp", json=body, headers=headers).raise_for_status()
    assert (seen[0]["X-Api-Key"], with_pyjwt(node, seen[0]["Callsign-Identity"])["kind"]) == ("stored", "admin")


def test_a_person_is_named_by_sub_with_the_roles_of_the_present_token(start_registry, stack):
    provider, key = Server(stack), ec.generate_private_key(ec.SECP256R1())
    keys = [jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True)]
    provider.answer = lambda *_: (200, {"issuer": provider.url, "jwks_uri": provider.url, "keys": keys})
    oidc = {"oidc_issuer": provider.url, "oidc_audience": "callsign", "oidc_claim": "groups"}
    node = start_registry(egress="127.0.0.1", gateway="open", oidc_roles="a=reader:a,b=writer:b", **oidc)
    node.agent = GuardedAgent(stack)
    node.register(node.agent.card)
    person = {"iss": provider.url, "aud": "callsign", "sub": "auth0|Zoë (1%)", "email": "zoe@corp.example"}
    for groups in (["a", "b"], ["a"]):
        sent = assertion(node, jwt.encode(person | {"groups": groups, "exp": time.time() + 600}, key, "ES256"))
        claims = with_pyjwt(node, sent)
        assert (claims["kind"], claims["sub"], claims["namespaces"]) == ("user", person["sub"], groups)
        assert person["email"] not in claims.values() and "name" not in claims
        assert node.http.get("/v1/status", headers=bearer(sent)).status_code == 401


def test_a_new_key_is_published_before_it_signs_and_the_old_one_outlasts_it(node):
    [old], before = key_ids(node), assertion(node)
    printed = run(BINARY, "signing-key", "rotate", "--overlap", "6s", "--url", node.url, "--token", ADMIN)
    [_, new] = key_ids(node)
    assert new in printed and assertion(node) == before
    eventually(lambda: jwt.get_unverified_header(assertion(node))["kid"] == new, "the new key signs")
    assert key_ids(node) == [old, new] and with_pyjwt(node, before) and with_pyjwt(node, assertion(node))
    eventually(lambda: key_ids(node) == [new], "the old key ends")
    assert node.get("/v1/audit", limit=1)["items"][0]["subject"] == "signing-keys identity"
    assert set(node.get(JWKS)["keys"][0]) == {"kid", "kty", "crv", "alg", "use", "x", "y"}


def test_a_backup_carries_the_key_before_and_after_a_rotation(node, start_registry, tmp_path):
    for stage in ("first", "rotated"):
        run(BINARY, "backup", tmp_path / f"{stage}.backup", "--data-dir", node.folder.name)
        run(BINARY, "restore", tmp_path / f"{stage}.backup", "--data-dir", tmp_path / stage)
        restored = start_registry(egress="127.0.0.1", gateway="open", data_dir=tmp_path / stage, public_url=node.url)
        restored.agent = node.agent
        assert with_pyjwt(node, assertion(restored))["kind"] == "admin"
        node.call("POST", "/v1/signing-key/rotate", {"overlap": "0s"})


def test_a_running_node_takes_up_the_keys_of_a_restored_backup(node, start_registry, postgres, tmp_path):
    running = start_registry(egress="127.0.0.1", gateway="open", database_url=postgres.url, public_url=node.url)
    running.agent = node.agent

    def send(to, **ids):
        return httpx.post(f"{to.url}/gateway/agents/default/desk", json=message(**ids), trust_env=False).json()

    task = send(node)["result"]["task"]["id"]
    run(BINARY, "backup", tmp_path / "backup", "--data-dir", node.folder.name)
    run(BINARY, "restore", "--force", tmp_path / "backup", "--database-url", postgres.url, "--data-dir", tmp_path)
    eventually(lambda: key_ids(running) == key_ids(node), "the restored key is published")
    assert with_pyjwt(node, assertion(running))["kind"] == "admin"
    context = send(node)["result"]["task"]["contextId"]
    eventually(lambda: send(running)["result"]["task"]["contextId"] == context, "both nodes wrap an id alike")
    assert send(running, taskId=task)["result"]["task"]["status"]["state"] == "TASK_STATE_COMPLETED"


@pytest.mark.parametrize("language", ["httpx", "typescript"])
def test_the_clients_helper_takes_only_what_the_registry_signed_for_this_agent(node, stack, language):
    driver = Driver(stack, language, node.url)

    def verify(assertion, **options):
        return driver.ask("verify", {"agent": "default/desk"} | options, assertion=assertion)

    good = assertion(node, node.token("writer", "sales"))
    claims, header = with_pyjwt(node, good), jwt.get_unverified_header(good)
    expected = {"kind": "token", "subject": claims["sub"], "name": "writer", "isSales": True}
    assert verify(good) == verify(good, agent="desk", issuer=node.url + "/") == expected
    assert not verify(assertion(node, None))["isSales"] and verify(assertion(node))["isSales"]

    head, _, signature = good.split(".")
    foreign = ec.generate_private_key(ec.SECP256R1())
    wrong = [None, "", "junk", "a.b.c", "ü", assertion(node, name="till")]
    wrong += [f"{head}.{assertion(node).split('.')[1]}.{signature}", f"{good}, {good}"]
    wrong += [jwt.encode(claims, foreign, "ES256", {"kid": kid}) for kid in (header["kid"], "unknown")]
    wrong += [
        jwt.encode(claims, key, alg, {"kid": header["kid"]}) for key, alg in [(None, "none"), ("k" * 32, "HS256")]
    ]
    assert {verify(it)["error"] for it in wrong} == {"invalid_identity"}
    assert verify(good, issuer="https://other.example")["error"] == "invalid_identity"

    node.call("POST", "/v1/signing-key/rotate", {"overlap": "0s"})
    fresh = assertion(node)
    assert verify(fresh)["kind"] == "admin" and verify(good)["error"] == "invalid_identity"
    node.kill()
    driver.ask("skip", {"seconds": 100})
    assert verify(fresh)["kind"] == "admin"
    assert verify(good)["error"] == "unreachable"
