"""The DNS zone through dig, dnspython's resolver, the dns-aid client and a forwarding dnsmasq."""

import asyncio
import re
import shutil
import subprocess

import dns.asyncresolver
import dns.resolver
import dns_aid
import pytest
from support import ROOT, card, eventually, free_port, run

DESK = "order-desk.shop.agents.internal"
MANY = "many.skill.agents.internal"


@pytest.fixture
def fleet(start_registry):
    registry = start_registry()
    registry.register(card("Order Desk", "https://127.0.0.1:8443/a2a", "query_order"), namespace="shop")
    registry.register(card("Billing", "https://127.0.0.2:9443/a2a", "invoice", version="2.1.0"), namespace="shop")
    registry.register(card("Vault", "https://127.0.0.3/a2a"), namespace="shop", visibility="private")
    for n in range(60):
        registry.register(card(f"Worker {n}", f"http://127.0.0.1:{2000 + n}/", "many"))
    return registry


def dig(port, *arguments):
    return run("dig", "-r", "@127.0.0.1", "-p", str(port), *arguments)


def resolver_on(port, kind=dns.resolver.Resolver):
    resolver = kind(configure=False)
    resolver.nameservers, resolver.port, resolver.lifetime = ["127.0.0.1"], port, 20
    return resolver


@pytest.mark.parametrize("transport", ["+notcp", "+tcp"])
def test_dig_reads_every_record(fleet, transport):
    target = "7f000001.addr.agents.internal."
    for kind, expected in {
        "A": "127.0.0.1",
        "SRV": f"1 1 8443 {target}",
        "ANY": f"1 1 8443 {target}",
        "SVCB": f'1 {target} mandatory=alpn,port alpn="a2a" port=8443 ipv4hint=127.0.0.1',
        "TXT": '"url=https://127.0.0.1:8443/a2a" "version=1.0.0" "capabilities=query_order"',
    }.items():
        assert dig(fleet.dns_port, transport, "+short", DESK.upper(), kind).strip() == expected
    for name, status in {DESK: "NOERROR", f"x.{DESK}": "NXDOMAIN", "corp.test": "REFUSED"}.items():
        shown = dig(fleet.dns_port, transport, name, "AAAA")
        assert f"status: {status}" in shown and "udp: 1232" in shown and "malformed" not in shown
    assert "Transfer failed" in dig(fleet.dns_port, "agents.internal", "AXFR")


def test_dig_sees_truncation_and_gets_the_rest_over_tcp(fleet):
    assert re.search(r"flags: qr aa tc", dig(fleet.dns_port, "+ignore", MANY, "SRV"))
    assert len(dig(fleet.dns_port, "+short", MANY, "SRV").splitlines()) == 60


def test_a_resolver_library_follows_srv_to_an_address(fleet):
    resolver = resolver_on(fleet.dns_port)
    (service,) = resolver.resolve("_a2a._tcp.billing.shop.agents.internal", "SRV")
    assert (list(resolver.resolve_name(service.target).addresses()), service.port) == (["127.0.0.2"], 9443)
    assert len(resolver.resolve(MANY, "SRV")) == 60
    assert dns.resolver.zone_for_name(DESK, resolver=resolver).to_text() == "agents.internal."
    with pytest.raises(dns.resolver.NXDOMAIN):
        resolver.resolve("vault.shop.agents.internal", "A")


def test_dns_aid_discovers_a_namespace(fleet, monkeypatch):
    # The client has no setting for its resolver.
    resolver = resolver_on(fleet.dns_port, dns.asyncresolver.Resolver)
    monkeypatch.setattr(dns.asyncresolver, "Resolver", lambda *_, **__: resolver)
    found = asyncio.run(dns_aid.discover("shop.agents.internal", enrich_endpoints=False))
    assert {agent.name: (agent.protocol.value, agent.port, agent.capabilities) for agent in found.agents} == {
        "billing": ("a2a", 9443, ["invoice"]),
        "order-desk": ("a2a", 8443, ["query_order"]),
    }


def test_dnsmasq_forwards_the_zone_as_the_manual_says(fleet, stack, tmp_path):
    (documented,) = re.findall(r"```ini\n(server=.*?)```", (ROOT / "docs/dns.md").read_text(), re.DOTALL)
    settings, port = tmp_path / "dnsmasq.conf", free_port()
    settings.write_text(documented.replace("8653", str(fleet.dns_port)))
    command = [shutil.which("dnsmasq") or "/usr/sbin/dnsmasq", "--no-daemon", f"--conf-file={settings}"]
    command += ["--no-resolv", "--no-hosts", "--stop-dns-rebind"]
    command += ["--bind-interfaces", "--listen-address=127.0.0.1", f"--port={port}"]
    dnsmasq = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
    stack.callback(dnsmasq.kill)
    assert "started" in dnsmasq.stderr.readline()

    assert dig(port, "+short", DESK, "A").strip() == "127.0.0.1"
    assert len(dig(port, "+short", MANY, "SRV").splitlines()) == 60
    assert "NXDOMAIN" in dig(port, "late.default.agents.internal", "A")
    fleet.register(card("Late", "http://127.0.0.4/"))
    eventually(lambda: "127.0.0.4" in dig(port, "+short", "late.default.agents.internal"), "the denial expires", 10)
