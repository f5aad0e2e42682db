"""At 100,000 agents: how much heavy callers delay everyone's lookups, and what replicas and watchers cost."""

import itertools
import multiprocessing
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import fleet
from load import compare, report, srv_question
from lookups import LARGE, writing
from processes import Call, Registry, callsign

SECONDS, GAP = 5, 0.005
REPLICAS = 2000
LEASE = 40
"""Seconds, and enough to register all replicas before the first lease ends."""
SRV_QUESTION = srv_question("agent-7")


def p99_ms(ask: Callable[[], object]) -> float:
    """Of a question every 5 ms. One that comes late is timed from when it was due, so a stall counts in full."""
    began, waits = time.monotonic(), []
    for number in range(int(SECONDS / GAP)):
        due = began + number * GAP
        time.sleep(max(0, due - time.monotonic()))
        ask()
        waits.append(time.monotonic() - due)
    return 1000 * sorted(waits)[len(waits) * 99 // 100]


@contextmanager
def meanwhile(load: Callable[[], object]) -> Iterator[None]:
    """In a process of its own, so that it shares no interpreter lock with the measurement."""
    process = multiprocessing.get_context("fork").Process(target=load)
    process.start()
    try:
        yield
        if process.exitcode:
            raise SystemExit("a heavy caller failed")
    finally:
        process.kill()
        process.join()


def worst_p99_ms(registry: Registry, load: Callable[[], object]) -> float:
    """The worse of lookups by name and of DNS, beside `load` and 20 writes a second."""

    def write() -> None:
        with writing(registry, 20):
            time.sleep(10 * SECONDS)

    with (
        meanwhile(write),
        meanwhile(load),
        closing(registry.connect()) as http,
        ThreadPoolExecutor(2) as pool,
        socket.socket(type=socket.SOCK_DGRAM) as dns,
    ):
        dns.settimeout(60)
        dns.connect(("127.0.0.1", registry.dns_port))
        questions: list[Callable[[], object]] = [
            lambda: registry.send(http, "GET", "/v1/resolve?agent=agent-7"),
            lambda: (dns.send(SRV_QUESTION), dns.recv(4096)),
        ]
        return max(pool.map(p99_ms, questions))


def repeating(registry: Registry, *call: *Call) -> Callable[[], None]:
    def load() -> None:
        with closing(registry.connect()) as connection:
            while True:
                registry.send(connection, *call)

    return load


@contextmanager
def asking(registry: Registry, path: str, callers: int) -> Iterator[list[socket.socket]]:
    """Connections that have each sent a request."""
    with ExitStack() as stack:
        address = ("127.0.0.1", registry.port)
        connections = [stack.enter_context(socket.create_connection(address)) for _ in range(callers)]
        for connection in connections:
            connection.sendall(f"GET {path} HTTP/1.1\r\nHost: bench\r\n\r\n".encode())
        yield connections


def burn() -> None:
    for _ in itertools.count():
        pass


def replicas(name: str, numbers: range, query: str = "") -> list[Call]:
    return [("POST", f"/v1/agents?name={name}&instance=r{n}&{query}", fleet.card(LARGE + n)) for n in numbers]


def heavy_callers(registry: Registry) -> None:
    def wait() -> None:
        with asking(registry, "/v1/resolve?label=env=staging&wait=5m", 1000):
            time.sleep(10 * SECONDS)

    search = {"query": {"text": "reconcile invoices", "filter": {"tags": ["invoices"]}}}
    control = worst_p99_ms(registry, burn)
    for what, load in {
        "1,000 callers who wait for a label": wait,
        "The skill map": repeating(registry, "GET", "/v1/skills?limit=1", None),
        "An ARD search with a tag": repeating(registry, "POST", "/ard/search", search),
        "A text query": repeating(registry, "GET", "/v1/resolve?q=helps+the+team", None),
        "The catalogue": repeating(registry, "GET", "/", None),
        "Metrics": repeating(registry, "GET", "/metrics", None),
    }.items():
        compare(f"{what}: p99 in ms; beside a busy core", worst_p99_ms(registry, load), control, "≤ 5")

    began = time.monotonic()
    registry.call_all(replicas("leased", range(REPLICAS), f"ttl={LEASE}s"))
    time.sleep(began + LEASE - 0.5 - time.monotonic())
    expiring = worst_p99_ms(registry, lambda: None)
    if registry.get("/v1/agents/default/leased")["instances"]:
        raise SystemExit("the leases did not all end during the measurement")
    compare(f"The leases of {REPLICAS:,} replicas ending; the same", expiring, control, "≤ 5")


def write_cost(registry: Registry) -> None:
    """The server's processor time, which the disk does not blur."""

    def microseconds(name: str, count: int) -> float:
        registry.call_all(replicas(name, range(count)))
        registry.wait_for_index()
        writes = [call for turn in range(80) for call in replicas(name, range(50), f"label=turn={turn}")]
        before = registry.cpu_seconds()
        registry.call_all(writes)
        return 1e6 * (registry.cpu_seconds() - before) / len(writes)

    many, few = microseconds("many", REPLICAS), microseconds("few", 50)
    compare(f"Processor microseconds a write at {REPLICAS:,} replicas; at 50", many, few, "≤ 1.5")


def resuming_watchers() -> None:
    with callsign() as registry:
        since = registry.get("/v1/status")["revision"]
        large = fleet.card(0)
        large["skills"] = [{**large["skills"][0], "id": f"s{n}", "description": "word " * 180} for n in range(1000)]
        for turn in range(256):
            registry.call("POST", f"/v1/agents?label=turn={turn}", large)
        registry.wait_for_index()
        before = peak = registry.megabytes()
        with asking(registry, f"/v1/events?since={since}", 6) as watchers:
            for watcher in watchers * 200:
                if not watcher.recv(100_000):
                    raise SystemExit("a feed ended early")
                peak = max(peak, registry.megabytes())
        report("Resident MB before six watchers resume over 256 changes of a 1 MB card", before)
        report("The most while they read", peak)


def isolation() -> None:
    with callsign() as registry:
        registry.load(range(LARGE), "label=env=prod")
        registry.wait_for_index()
        heavy_callers(registry)
        write_cost(registry)
    resuming_watchers()
