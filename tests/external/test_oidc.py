"""Single sign-on against a real provider: bearer tokens, key rotation, outages, and the pages."""

import base64
import hmac
import json
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from playwright.sync_api import expect, sync_playwright
from support import bearer, card, eventually, free_port, run, tool
from test_browser import QUIET

AUDIENCE = "https://callsign.example"
SECRET = "s3cret +/:%&="
ROLES = "platform=admin,shop-team=writer:shop,auditors=reader:bank,cn=ops%2Cdc=corp=writer"
DESK = card("Desk", "http://127.0.0.1:1/a2a")


def b64(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class Key:
    def __init__(self, kid):
        self.kid, self.private = kid, rsa.generate_private_key(65537, 2048)

    def jwk(self):
        own = self.private.private_numbers()
        numbers = {"n": own.public_numbers.n, "e": 65537, "d": own.d, "p": own.p, "q": own.q}
        numbers |= {"dp": own.dmp1, "dq": own.dmq1, "qi": own.iqmp}
        encoded = {name: b64(n.to_bytes((n.bit_length() + 7) // 8, "big")) for name, n in numbers.items()}
        return {"kty": "RSA", "kid": self.kid, **encoded}

    def sign(self, message):
        return self.private.sign(message, padding.PKCS1v15(), hashes.SHA256())


OLD, NEW = Key("old"), Key("new")


class Provider:
    """npm's oidc-provider. `registry` is the address whose pages it sends people back to."""

    def __init__(self, log):
        self.port, self.registry, self.log, self.process = free_port(), f"127.0.0.1:{free_port()}", log, None
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self, *keys):
        self.stop()
        back = f"http://{self.registry}/sign-in/callback"
        settings = json.dumps({"port": self.port, "keys": [key.jwk() for key in keys], "redirectUri": back})
        with self.log.open("w") as log:
            command = ["node", Path(__file__).with_name("oidc_provider.mjs"), settings]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        eventually(lambda: "listening" in self.log.read_text() or self.process.poll(), "the provider listens")
        assert self.process.poll() is None, self.log.read_text()

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def fetches(self):
        return self.log.read_text().count("keys fetched")

    def issue(self, audience=AUDIENCE):
        """An access token of the provider's own making, for a member of shop-team."""
        form = {"grant_type": "client_credentials", "resource": audience}
        reply = httpx.post(f"{self.url}/token", data=form, auth=("deployer", "secret"), timeout=40, trust_env=False)
        return reply.raise_for_status().json()["access_token"]

    def craft(self, sign=OLD.sign, header=None, **changes):
        """A token that the provider would not make. A claim of None is left out."""
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": "ada", "exp": time.time() + 600, "groups": ["platform"]}
        claims = {name: value for name, value in (claims | changes).items() if value is not None}
        parts = [{"alg": "RS256", "kid": "old"} | (header or {}), claims]
        message = ".".join(b64(json.dumps(part).encode()) for part in parts)
        return f"{message}.{b64(sign(message.encode()))}"


@pytest.fixture
def provider(tmp_path):
    provider = Provider(tmp_path / "provider.log")
    provider.start(OLD)
    yield provider
    provider.stop()


@pytest.fixture
def start_node(start_registry, provider):
    defaults = {"oidc_issuer": provider.url, "oidc_audience": AUDIENCE, "oidc_roles": ROLES}
    return lambda **settings: start_registry(**defaults | settings)


def ask(node, token, method="GET", path="/v1/agents", body=None):
    return node.http.request(method, path, json=body, headers=bearer(token))


def push(node, token, namespace):
    return ask(node, token, "POST", f"/v1/agents?namespace={namespace}", DESK).status_code


def test_claims_give_roles_and_namespaces(provider, start_node):
    node = start_node(oidc_issuer=provider.url + "/")
    node.register(DESK, namespace="bank", visibility="private")
    deployer = provider.issue()
    assert [push(node, deployer, namespace) for namespace in ("shop", "bank")] == [201, 403]
    assert ask(node, deployer, path="/v1/agents/bank/desk").status_code == 404
    assert ask(node, deployer, path="/v1/tokens").status_code == 403
    assert node.get("/v1/audit")["items"][0]["actor"] == "user deployer (deployer)"

    both = provider.craft(groups=["auditors", "shop-team", 7], aud=["other", AUDIENCE])
    assert [push(node, both, namespace) for namespace in ("shop", "bank")] == [200, 403]
    assert ask(node, both, path="/v1/agents/bank/desk").status_code == 200
    assert ask(node, provider.craft(groups="platform"), path="/v1/tokens").status_code == 200
    assert push(node, provider.craft(groups=["cn=ops,dc=corp"]), "anywhere") == 201
    for groups in (None, [], ["Platform"], "not platform", {"platform": True}):
        reply = ask(node, provider.craft(groups=groups))
        assert (reply.status_code, "`groups`" in reply.text) == (403, True), groups
    assert push(node, node.token("writer"), "api-tokens-still-work") == 201

    push(node, provider.craft(sub="x) (y\n", email="ada\x1b[2J\n@corp.example"), "odd")
    assert node.get("/v1/audit")["items"][0]["actor"] == "user ada[2J@corp.example (x%29 %28y%0A)"


@pytest.mark.parametrize(
    ("path", "claims"),
    [
        ("realm_access.roles", {"realm_access": {"roles": ["deploy"]}}),
        ("https://corp.example/roles", {"https://corp.example/roles": ["deploy"]}),
        ("kubernetes.io.namespace", {"kubernetes": {"io": 1}, "kubernetes.io": {"namespace": "deploy"}}),
        (
            "resource_access.agents.corp.example.roles",
            {"resource_access": {"agents.corp.example": {"roles": "deploy"}}},
        ),
        ("scope", {"scope": "openid deploy"}),
    ],
)
def test_the_claim_can_be_anywhere(provider, start_node, path, claims):
    node = start_node(oidc_claim=path, oidc_roles="*=reader, deploy=writer", anonymous_read="false")
    assert push(node, provider.craft(**claims), "shop") == 201
    assert (ask(node, provider.craft()).status_code, push(node, provider.craft(), "shop")) == (200, 403)


def test_one_rule_gives_each_team_its_namespace(provider, start_node):
    node = start_node(oidc_roles="team-{namespace}=writer:{namespace},cn={namespace}%2Cou=teams=reader:{namespace}")
    node.register(DESK, namespace="bank", visibility="private")
    token = provider.craft(groups=["team-shop", "team-new-1", "cn=bank,ou=teams"])
    assert [push(node, token, place) for place in ("shop", "new-1", "bank", "default")] == [201, 201, 403, 403]
    assert ask(node, token, path="/v1/agents/bank/desk").status_code == 200
    for group in ("team-", "team-*", "team-Shop", "team-a/b", "my-team-shop", "team-{namespace}"):
        assert ask(node, provider.craft(groups=[group])).status_code == 403, group


def test_groups_that_were_left_out_give_no_lesser_role(provider, start_node):
    node, for_all = start_node(oidc_roles="*=reader,platform=admin"), start_node(oidc_roles="*=reader")
    for overage in ({"_claim_names": {"groups": "src1"}}, {"hasgroups": True}):
        token = provider.craft(groups=None, **overage)
        reply = ask(node, token)
        assert (reply.status_code, "group overage" in reply.text) == (403, True)
        assert ask(for_all, token).status_code == 200
    assert ask(node, provider.craft(groups=None, _claim_names={"address": "src1"})).status_code == 200


def test_service_accounts_are_admitted_beside_the_provider(provider, cluster, start_watcher):
    shop, bank = cluster.add_namespace("id-shop"), cluster.add_namespace("id-bank")
    for namespace, name in [(shop, "desk"), (shop, "deployer"), (bank, "deployer"), (bank, "callsign")]:
        cluster.apply(namespace, {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})
    # The node's own account has no role but those that every account has.
    own = cluster.kubeconfig(cluster.account_token(bank, "callsign"))
    company = {"oidc_issuer": provider.url, "oidc_audience": AUDIENCE, "oidc_roles": ROLES, "egress": "none"}
    roles = f"*/deployer=writer,{bank}/deployer=writer:shared,{bank}/callsign=admin:*"
    node = start_watcher(own, kubernetes_audience="callsign", kubernetes_roles=roles, **company)
    for namespace in (shop, bank):
        node.register(DESK, namespace=namespace, visibility="private")

    desk = cluster.account_token(shop, "desk", "callsign")
    assert [it["id"] for it in ask(node, desk).json()["items"]] == [f"{shop}/desk"]
    assert push(node, desk, shop) == 403
    for namespace, expected in [(shop, [200, 403, 403]), (bank, [403, 200, 201])]:
        deployer = cluster.account_token(namespace, "deployer", "other", "callsign")
        assert [push(node, deployer, place) for place in (shop, bank, "shared")] == expected
    assert node.get("/v1/audit")["items"][0]["actor"] == f"service account {bank}/deployer"
    assert ask(node, cluster.account_token(bank, "callsign", "callsign"), path="/v1/audit").status_code == 200
    assert push(node, provider.issue(), "shop") == 201

    header, claims, signature = desk.split(".")
    forged = json.loads(base64.urlsafe_b64decode(claims + "=="))
    forged["kubernetes.io"]["namespace"] = bank
    for token, cause in [
        (
            cluster.account_token(shop, "desk"),
            'for "https://kubernetes.default.svc.cluster.local", and not for callsign',
        ),
        (cluster.account_token(shop, "desk", AUDIENCE), "`aud`"),
        (f"{header}.{b64(json.dumps(forged).encode())}.{signature}", "current keys"),
        # Neither issuer vouches for the other's callers.
        (provider.craft(**forged), "current keys"),
        (provider.craft(**forged | {"iss": provider.url}), "`iss`"),
    ]:
        reply = ask(node, token)
        assert (reply.status_code, cause in reply.json()["detail"]) == (401, True), (cause, reply.text)
    for settings in (company, {}):
        assert ask(start_watcher(kubernetes=shop, **settings), desk).status_code == 401


def test_faulty_tokens_are_refused_with_the_cause(provider, start_node):
    node = start_node(oidc_client_id="pages")
    good = provider.craft()
    assert ask(node, good).status_code == 200
    header, _, signature = good.split(".")
    for token, cause in [
        (provider.issue("https://other.example"), f'meant for "https://other.example", and not for {AUDIENCE} (`aud`)'),
        (provider.craft(aud=None), "`aud`"),
        (provider.craft(aud=["pages", "other"], azp="other"), "`aud`"),
        (provider.craft(iss=provider.url + "/other"), f'by "{provider.url}/other", and not by {provider.url} (`iss`)'),
        (provider.craft(iss="\x1b[2J" + "x" * 3000), 'by "\\u{1b}[2J' + "x" * 196 + '", and'),
        (provider.craft(exp=time.time() - 1), "expired"),
        (provider.craft(exp=None), "`exp`"),
        (provider.craft(exp=1e300), "`exp`"),
        (provider.craft(nbf=time.time() + 300), "`nbf`"),
        (provider.craft(sub=None), "`sub`"),
        (provider.craft(lambda _: b"", {"alg": "none"}), "`alg`"),
        (provider.craft(lambda text: hmac.digest(OLD.jwk()["n"].encode(), text, "sha256"), {"alg": "HS256"}), "`alg`"),
        (provider.craft(header={"crit": ["b64"]}), "`crit`"),
        (provider.craft(NEW.sign), "current keys"),
        (f"{header}.{provider.craft(sub='eve').split('.')[1]}.{signature}", "current keys"),
        ("a.b.c", "no signed JWT"),
    ]:
        reply = ask(node, token)
        assert (reply.status_code, cause in reply.json()["detail"]) == (401, True), (cause, reply.text)
        assert token not in reply.text + node.log.read_text()
    assert provider.fetches() == 1

    brief = provider.craft(exp=time.time() + 4)
    with node.http.stream("GET", "/v1/events", headers=bearer(brief)) as feed:
        assert feed.status_code == 200
        eventually(lambda: ask(node, brief).status_code == 401, "a remembered token expires")
        node.register(DESK)
        assert b"default/desk" not in feed.read()


def test_the_mcp_client_finds_the_provider_and_signs_in(start_node):
    node = start_node(anonymous_read="false")
    for namespace in "shop", "bank":
        node.register(DESK, namespace=namespace, visibility="private")
    client = Path(__file__).with_name("clients") / "mcp_sign_in.py"
    assert run(tool("python", "sdk-1.0"), client, f"{node.url}/mcp").split() == ["shop/desk"]


def test_the_mcp_client_signs_in_when_a_tool_needs_it(start_node):
    node = start_node(gateway="tokens")
    for namespace in "shop", "bank":
        node.register(DESK, namespace=namespace, visibility="private")
    client = Path(__file__).with_name("clients") / "mcp_sign_in.py"
    assert run(tool("python", "sdk-1.0"), client, f"{node.url}/mcp").split() == []
    assert run(tool("python", "sdk-1.0"), client, f"{node.url}/mcp", "get_task").split() == ["shop/desk"]


def test_a_new_key_works_at_once_and_unknown_ones_cost_few_fetches(provider, start_node):
    node = start_node()
    old = provider.issue()
    assert ask(node, old).status_code == 200
    provider.start(NEW, OLD)
    assert [ask(node, token).status_code for token in (provider.issue(), old)] == [200, 200]

    before, began = provider.fetches(), time.monotonic()
    unknown = [provider.craft(header={"kid": f"key-{n}"}) for n in range(60)]
    with ThreadPoolExecutor(30) as pool:
        assert set(pool.map(lambda token: ask(node, token).status_code, unknown)) == {401}
    assert provider.fetches() - before <= (time.monotonic() - began) / 2 + 1


def test_keys_outlast_an_outage_but_not_their_withdrawal(provider, start_node):
    old = provider.issue()
    provider.stop()
    node = start_node(oidc_refresh="1s")
    early = ask(node, old)
    assert (early.status_code, early.headers["retry-after"]) == (503, "1")
    assert push(node, node.token("writer"), "shop") == 201
    provider.start(OLD)
    eventually(lambda: ask(node, old).status_code == 200, "the provider is found")

    provider.stop()
    assert ask(node, provider.craft(NEW.sign, {"kid": "new"})).status_code == 503
    assert [ask(node, token).status_code for token in (old, provider.craft())] == [200, 200]
    provider.start(NEW)
    eventually(lambda: ask(node, old).status_code == 401, "the withdrawn key stops working")
    assert ask(node, provider.issue()).status_code == 200


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"oidc_audience": None}, "not provided:.  --oidc-audience"),
        ({"oidc_roles": None}, "not provided:.  --oidc-roles"),
        ({"oidc_issuer": None}, "not provided:.  --oidc-issuer"),
        ({"oidc_issuer": "http://login.example"}, "https URL"),
        ({"oidc_roles": "a=root"}, "reader, writer, admin"),
        ({"oidc_roles": "a=writer:"}, "invalid value"),
        ({"oidc_roles": "admin"}, "VALUE=ROLE"),
        ({"oidc_roles": "team-*=writer:*"}, "team-{namespace}=writer:{namespace}"),
        ({"oidc_roles": "team-{namespace}=writer"}, "once on each side"),
        ({"oidc_roles": "*=writer:{namespace}"}, "once on each side"),
    ],
)
def test_incomplete_settings_are_refused(start_registry, changes, cause):
    complete = {"oidc_issuer": "https://127.0.0.1:1", "oidc_audience": AUDIENCE, "oidc_roles": ROLES}
    with pytest.raises(AssertionError, match=f"(?s)did not start: .*error: .*{cause}"):
        start_registry(**complete | changes)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET.split())


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()


def sign_in(page, node, login):
    """Returns the address to which the provider sent the browser back."""
    page.goto(f"{node.url}/sign-in")
    page.get_by_role("link", name="Sign in with single sign-on").click()
    page.fill("[name=login]", login)
    page.fill("[name=password]", "any")
    page.get_by_role("button", name="Sign-in").click()
    with page.expect_request(f"{node.url}/sign-in/callback?*") as callback:
        page.get_by_role("button", name="Continue").click()
    page.wait_for_url(f"{node.url}/**")
    return callback.value.url


@pytest.mark.parametrize(("client", "secret"), [("pages", SECRET), ("public-pages", None)])
def test_a_person_signs_in_on_the_pages_of_every_node(provider, start_node, page, client, secret):
    settings = {"oidc_client_id": client, "oidc_client_secret": secret, "anonymous_read": "false", "log": "debug"}
    nodes = [start_node(listen=provider.registry, **settings), start_node(**settings)]
    for node in nodes:
        for namespace in ("shop", "bank"):
            node.register(DESK, namespace=namespace, visibility="private")
    assert not page.goto(f"{nodes[1].url}/agents/shop/desk").ok or "/sign-in" in page.url

    callback = sign_in(page, nodes[0], "ada")
    expect(page.locator("body")).to_contain_text("ada@corp.example")
    for node in nodes:
        assert [page.goto(f"{node.url}/agents/{name}/desk").status for name in ("shop", "bank")] == [200, 404]
    log = nodes[0].log.read_text()
    assert SECRET not in log and httpx.URL(callback).params["code"] not in log


@pytest.mark.parametrize(
    ("login", "secret", "cause"),
    [
        ("stranger", SECRET, "has no role here"),
        ("crowded", SECRET, "a cookie holds"),
        ("ada", "wrong", "client-secret"),
    ],
)
def test_a_failed_sign_in_says_why(provider, start_node, page, login, secret, cause):
    node = start_node(listen=provider.registry, oidc_client_id="pages", oidc_client_secret=secret)
    node.register(DESK, namespace="shop", visibility="private")
    sign_in(page, node, login)
    expect(page.locator("body")).to_contain_text(cause)
    assert page.goto(f"{node.url}/agents/shop/desk").status == 404


def test_a_callback_counts_only_in_the_browser_that_began_it(provider, start_node):
    node = start_node(listen=provider.registry, oidc_client_id="pages", oidc_client_secret=SECRET)
    node.register(DESK, namespace="shop", visibility="private")

    def begin(client, **changes):
        """Goes through the provider's forms, and stops short of the callback."""
        url = httpx.URL(client.get(f"{node.url}/sign-in/oidc").headers["location"]).copy_merge_params(changes)
        forms = iter([{"prompt": "login", "login": "ada", "password": "any"}, {"prompt": "consent"}])
        while url.path != "/sign-in/callback":
            reply = client.post(url, data=next(forms)) if "/interaction/" in url.path else client.get(url)
            url = url.join(reply.headers["location"])
        return url

    def is_signed_in(client, callback):
        client.get(callback)
        return client.get(f"{node.url}/agents/shop/desk").status_code == 200

    clients = [httpx.Client(timeout=40, trust_env=False) for _ in range(5)]
    own, fresh, other, swapped, renonced = clients
    callback = begin(own)
    assert not is_signed_in(fresh, callback)
    assert not is_signed_in(other, begin(other).copy_set_param("state", callback.params["state"]))
    assert not is_signed_in(renonced, begin(renonced, nonce="another"))
    assert is_signed_in(own, callback)
    assert not is_signed_in(swapped, begin(swapped).copy_set_param("code", callback.params["code"]))
    for client in clients:
        client.close()


def test_the_mcp_client_signs_in_at_a_private_servers_own_url(start_node, start_agent):
    node, server = start_node(gateway="open", egress="127.0.0.1"), start_agent("1.0", "mcp_server.py")
    [name] = node.crawl(f"{server.url}/mcp", namespace="shop", visibility="private")["agents"]
    client, url = Path(__file__).with_name("clients") / "mcp_sign_in.py", node.get(f"/v1/agents/{name}")["mcpUrl"]
    assert run(tool("python", "sdk-1.0"), client, url).split() == ["count_words", "reverse_text"]
