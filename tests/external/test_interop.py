"""Existing ARD, MCP and A2A clients against the running server, and a crawl of a real MCP server."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support import ADMIN, BINARY, ROOT, card, run, tool

CLIENTS = Path(__file__).parent / "clients"
ENDPOINT = "https://translator.example/a2a"


@pytest.fixture
def fleet(start_registry):
    registry = start_registry()
    registry.register(card("Translator", ENDPOINT, "translate"))
    registry.register(card("Order Desk", "https://orders.example/a2a", "orders"))
    registry.await_index()
    return registry


def discover(*arguments):
    return json.loads(run(tool("hf-discover"), *arguments, "--json"))


def test_hf_discover_searches_and_navigates(fleet):
    found = discover("search", "translate", "--registry-url", f"{fleet.url}/ard")
    assert [result["identifier"] for result in found["results"]] == ["urn:air:callsign.internal:default.translator"]
    walked = discover("navigate", fleet.url, "translate")
    assert [(step["kind"], step["status"]) for step in walked["discovered"]] == [("catalog", "ok"), ("registry", "ok")]
    assert [result["displayName"] for result in walked["results"]] == ["Translator"]


@pytest.mark.parametrize(("mode", "revision"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
def test_the_mcp_client_uses_every_tool(start_registry, mode, revision):
    registry = start_registry(anonymous_read="false")
    registry.register(card("Translator", ENDPOINT, "translate"), visibility="private")
    registry.await_index()
    seen = json.loads(run(tool("python", "sdk-1.0"), CLIENTS / "mcp_client.py", f"{registry.url}/mcp", mode, ADMIN))
    assert seen["revision"] == revision
    assert seen["readOnly"] == ["search_agents", "get_agent", "resolve_agent"]
    assert seen["agent"]["skills"][0]["id"] == "translate"
    assert [(it["id"], it["url"]) for it in seen["resolved"]["endpoints"]] == [("default/translator", ENDPOINT)]
    assert seen["confirmed"] == {"id": "default/translator", "skill": "translate", "repeat": False}
    assert seen["missingIsError"]


@pytest.mark.parametrize("sdk", ["0.2", "0.3", "1.0"])
def test_each_a2a_sdk_gets_text_and_data(fleet, sdk):
    question = "who can translate contracts?"
    text, data = json.loads(run(tool("python", f"sdk-{sdk}"), CLIENTS / "a2a_client.py", fleet.url, question))
    assert "Translator" in text["text"]
    assert [agent["id"] for agent in data["data"]["agents"]] == ["default/translator"]


@pytest.mark.parametrize("package", ["a2a-js-0.3", "@a2a-js/sdk"])
def test_each_javascript_sdk_gets_text_and_data(fleet, package):
    text, data = json.loads(run("node", CLIENTS / "a2a_client.mjs", package, fleet.url, "who can translate?"))
    assert "Translator" in text
    assert [agent["id"] for agent in data["agents"]] == ["default/translator"]


def test_an_mcp_server_is_catalogued_and_mirrored_without_a_tool_call(registry, start_registry, start_agent):
    server = start_agent("1.0", "mcp_server.py")
    [agent] = registry.crawl(f"{server.url}/mcp")["agents"]
    mirror = start_registry(egress="127.0.0.0/8", probe_interval="1s")
    mirror.crawl(registry.url)
    for node in registry, mirror:
        node.await_health(agent, "healthy")
        detail = node.get(f"/v1/agents/{agent}")
        assert (detail["kind"], [skill["id"] for skill in detail["skills"]]) == ("mcp", ["count_words", "reverse_text"])
        offer = detail["card"]["capabilities"]["extensions"][0]["params"]
        assert (offer["resources"][0]["uri"], offer["prompts"][0]["name"]) == ("text://style-guide", "proofread")
        assert node.http.get("/v1/resolve", params={"skill": "count_words"}).status_code == 404
        assert node.get("/v1/resolve", skill="count_words", kind="mcp")["items"][0]["url"] == f"{server.url}/mcp"
    registry.await_index()
    found = discover("search", "count words", "--kind", "mcp", "--registry-url", f"{registry.url}/ard")
    assert registry.get(found["results"][0]["url"])["remotes"][0]["url"] == f"{server.url}/mcp"
    assert server.kill() == []
    registry.await_health(agent, "down")


@pytest.fixture
def site(tmp_path):
    """The address of a web server for the files in `tmp_path`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("page", "robots"), [('<link rel="ard" href="root.json">', ""), ("<p>Welcome", "Agentmap: {site}/root.json")]
)
def test_a_sites_catalogue_is_followed_past_cycles_and_bad_entries(registry, site, tmp_path, page, robots):
    def entry(name, kind="a2a-agent-card"):
        return {"identifier": f"urn:air:site.example:{name}", "type": f"application/{kind}+json", "url": f"{name}.json"}

    def publish(name, *entries):
        (tmp_path / f"{name}.json").write_text(json.dumps({"entries": entries}))

    (tmp_path / "index.html").write_text(page)
    (tmp_path / "robots.txt").write_text(f"User-agent: *\nDisallow: /shy\n{robots.format(site=site)}\n")
    for name in "one", "two", "shy":
        (tmp_path / f"{name}.json").write_text(json.dumps(card(name, f"{site}/{name}")))
    publish("root", entry("one"), 7, entry("missing"), entry("nested", "ai-catalog"))
    publish("nested", entry("two"), entry("shy"), entry("root", "ai-catalog"))
    source = registry.crawl(site)
    assert source["agents"] == ["default/one", "default/two"]
    assert len(source["problems"]) == 3
    assert any("robots.txt" in problem for problem in source["problems"])

    publish("nested")
    assert registry.call("POST", f"/v1/sources/{source['id']}/crawl")["agents"] == ["default/one"]


def test_a_signature_still_verifies_after_export_and_import(start_registry, tmp_path):
    signed = ROOT / "src/card/tests/signed/python-1.4.1.json"
    first, second = start_registry(), start_registry(trusted_keys=signed)
    agent = first.register(json.loads(signed.read_text())["cards"][0])["id"]
    for command, registry in ("export", first), ("import", second):
        run(BINARY, command, tmp_path / "all.jsonl", "--url", registry.url, "--token", ADMIN)
    assert second.get(f"/v1/agents/{agent}")["verified"]
