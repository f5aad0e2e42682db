"""Ten minutes of mixed load on 10,000 probed agents, to see whether memory is flat."""

import random
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import quote_plus

import fleet
from load import report
from processes import Call, Registry, bare, callsign

AGENTS, MINUTES = 10_000, 10


def read(rng: random.Random) -> list[Call]:
    name = fleet.name(rng.randrange(AGENTS) | 1)
    text = quote_plus(fleet.queries(1, rng.getrandbits(32))[0])
    paths = [f"/v1/agents/default/{name}", f"/v1/agents?q={text}", f"/?q={text}", f"/agents/default/{name}"]
    paths += [f"/v1/resolve?skill={fleet.skill_id(rng.choice(fleet.SKILLS))}" for _ in range(6)]
    return [("GET", path, None) for path in paths]


def write(rng: random.Random) -> list[Call]:
    """A new version, an agent that comes and goes, and a lease that is left to expire."""
    number, passing = rng.randrange(AGENTS), AGENTS + rng.randrange(1_000_000)
    return [
        ("POST", "/v1/agents", fleet.card(number, f"1.0.{rng.getrandbits(30)}")),
        ("POST", "/v1/agents", fleet.card(passing)),
        ("DELETE", f"/v1/agents/default/{fleet.name(passing)}", None),
        ("POST", f"/v1/agents?instance=brief-{passing}&ttl=2s", fleet.card(number)),
    ]


def repeat(
    registry: Registry, calls: Callable[[random.Random], list[Call]], per_second: int, done: threading.Event
) -> int:
    """Returns how many requests it made."""
    rng, began, count = random.Random(4), time.monotonic(), 0
    with closing(registry.connect()) as connection:
        while not done.wait(max(0, began + count / per_second - time.monotonic())):
            for call in calls(rng):
                registry.send(connection, *call)
                count += 1
    return count


def visit(registry: Registry, done: threading.Event) -> None:
    """Watchers and waiting callers that hang up, and DNS queries."""
    question = b"".join(bytes([len(label)]) + label for label in (b"agent-1", b"default", b"agents", b"internal", b""))
    while not done.wait(0.1):
        for path in ("/v1/events", "/v1/resolve?skill=never&wait=5m"):
            with socket.create_connection(("127.0.0.1", registry.port)) as connection:
                connection.sendall(f"GET {path} HTTP/1.1\r\nHost: bench\r\n\r\n".encode())
                time.sleep(0.02)
        with socket.socket(type=socket.SOCK_DGRAM) as dns:
            dns.settimeout(10)
            dns.sendto(
                bytes.fromhex("000100000001000000000000") + question + b"\0\x21\0\1", ("127.0.0.1", registry.dns_port)
            )
            dns.recv(2048)


def soak() -> None:
    addresses = [f"{host}:{fleet.PORT}" for host in fleet.HOSTS]
    with bare(*addresses), callsign(egress="127.0.1.0/24") as registry, ThreadPoolExecutor() as pool:
        registry.load(range(AGENTS))
        done = threading.Event()
        loads = [pool.submit(repeat, registry, calls, rate, done) for calls, rate in ((read, 300), (write, 100))]
        visits, sizes = pool.submit(visit, registry, done), []
        try:
            for _ in range(MINUTES):
                time.sleep(60)
                sizes.append(f"{registry.megabytes():.0f}")
        finally:
            done.set()
        visits.result()
        report("Reads; writes", "; ".join(f"{load.result():,}" for load in loads))
        report("Resident MB after each minute", ", ".join(sizes))
