"""Lookups, writes and memory: beside Consul and the ceiling, and from 10,000 to 100,000 agents."""

import itertools
import os
import random
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from urllib.parse import quote_plus

import fleet
from load import compare, dnsperf, gets, medians, report, wrk
from processes import Call, Registry, Server, bare, callsign, consul

SMALL, LARGE = 10_000, 100_000
KINDS = {"Resolve by name, a second": "name", "DNS SRV": "dns", "Resolve by skill": "skill", "Keyword search": "text"}
SKILL_IDS = [fleet.skill_id(skill) for skill in fleet.SKILLS]


def names(size: int) -> list[str]:
    """Every agent once, in random order, so that a larger fleet is also a larger working set."""
    return [fleet.name(number) for number in random.Random(2).sample(range(size), size)]


def by_name(size: int) -> list[Call]:
    return gets(f"/v1/resolve?agent={name}" for name in names(size))


def searches(queries: list[str]) -> list[Call]:
    return gets(f"/v1/agents?limit=10&q={quote_plus(query)}" for query in queries)


def lookups(registry: Registry, size: int) -> dict[str, Callable[[], float]]:
    named, by_skill = by_name(size), gets(f"/v1/resolve?skill={skill}" for skill in SKILL_IDS)
    by_text = searches(fleet.queries(5000))
    hosts = [f"{name}.default.agents.internal" for name in names(size)]
    return {
        f"name {size}": lambda: wrk(registry, named).rate,
        f"skill {size}": lambda: wrk(registry, by_skill).rate,
        f"text {size}": lambda: wrk(registry, by_text).rate,
        f"dns {size}": lambda: dnsperf(registry, hosts),
    }


def writes(server: Server, call: Callable[[int], Call], first: int) -> Callable[[], float]:
    """Registers new agents for a second each time, so that the fleet grows little."""
    starts = itertools.count(first, 15_000)

    def measure() -> float:
        start = next(starts)
        calls = [call(number) for number in range(start, start + 15_000)]
        result = wrk(server, calls, seconds=1)
        # Indexing what was written must not slow whatever is measured next.
        if isinstance(server, Registry):
            server.wait_for_index()
        if result.requests > len(calls):
            raise SystemExit("the writes went round their list, and a repeated one is no write")
        return result.rate

    return measure


def push(number: int) -> Call:
    return "POST", "/v1/agents", fleet.card(number)


def consul_entry(number: int, service: str | None = None) -> Call:
    """Consul finds by tag only within one service, so each agent is also an entry of the service `agents`."""
    card, name = fleet.card(number), fleet.name(number)
    meta = {"url": card["supportedInterfaces"][0]["url"], "version": card["version"]}
    entry = {"Service": service or name, "Port": fleet.PORT, "Tags": [s["id"] for s in card["skills"]], "Meta": meta}
    return "PUT", "/v1/catalog/register", {"Node": name, "Address": fleet.host(number), "Service": entry}


@contextmanager
def writing(registry: Registry, per_second: int) -> Iterator[None]:
    """New versions of existing cards, at a steady rate."""
    done, began, count = threading.Event(), time.monotonic(), itertools.count()

    def work() -> None:
        with closing(registry.connect()) as connection:
            while not done.wait(max(0, began + (at := next(count)) / per_second - time.monotonic())):
                registry.send(connection, "POST", "/v1/agents", fleet.card(at % SMALL, f"1.0.{time.time_ns()}"))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    yield
    done.set()
    for thread in threads:
        thread.join()
    if next(count) < 0.95 * per_second * (time.monotonic() - began):
        raise SystemExit(f"the writes fell behind {per_second} a second")


def beside_consul() -> None:
    with callsign() as registry, consul() as peer, bare() as ceiling:
        registry.load(range(SMALL))
        registry.wait_for_index()
        peer.call_all(consul_entry(number, service) for number in range(SMALL) for service in (None, "agents"))
        named = by_name(SMALL)
        services = gets(f"/v1/health/service/{name}?passing" for name in names(SMALL))
        tags = gets(f"/v1/health/service/agents?passing&tag={skill}" for skill in SKILL_IDS)
        hosts = [f"{name}.service.consul" for name in names(SMALL)]
        peers: dict[str, Callable[[], float]] = {
            "ceiling": lambda: wrk(ceiling, named).rate,
            "name": lambda: wrk(peer, services).rate,
            "tag": lambda: wrk(peer, tags).rate,
            "dns": lambda: dnsperf(peer, hosts),
        }
        rate = medians(lookups(registry, SMALL) | peers)
        compare("Resolve by name, a second; Consul by name", rate[f"name {SMALL}"], rate["name"], "≥ 3")
        compare("Resolve by name; the ceiling", rate[f"name {SMALL}"], rate["ceiling"], "≥ 0.6")
        compare("Resolve by skill; Consul by tag", rate[f"skill {SMALL}"], rate["tag"], "≥ 50")
        compare("Keyword search; Consul by name", rate[f"text {SMALL}"], rate["name"], "≥ 0.6")
        compare("DNS SRV; Consul", rate[f"dns {SMALL}"], rate["dns"], "≥ 3")
        compare("Resident MB; Consul", registry.megabytes(), peer.megabytes(), "≤ 0.25")

        def busy() -> float:
            with writing(registry, 200):
                return wrk(registry, named).p99_ms

        p99 = medians({"idle": lambda: wrk(registry, named).p99_ms, "busy": busy})
        compare("Lookup p99 in ms during 200 writes a second; idle", p99["busy"], p99["idle"], "≤ 2")
        # The disk's speed swings more than the processor's, hence more rounds.
        rate = medians({"own": writes(registry, push, LARGE), "peer": writes(peer, consul_entry, LARGE)}, 9)
        compare("Durable registrations a second; Consul", rate["own"], rate["peer"], "≥ 1.5")


def beside_build() -> None:
    """Beside the build of another commit, which OTHER_BIN names."""
    with callsign() as own, callsign(program=os.environ["OTHER_BIN"]) as other:
        measures: dict[str, Callable[[], float]] = {}
        for side, registry in {"own": own, "other": other}.items():
            registry.load(range(SMALL))
            registry.wait_for_index()
            measures |= {f"{kind} {side}": measure for kind, measure in lookups(registry, SMALL).items()}
        rate = medians(dict(sorted(measures.items())), 5)
        for what, kind in KINDS.items():
            compare(what, rate[f"{kind} {SMALL} own"], rate[f"{kind} {SMALL} other"], "≥ 1")


def pages() -> None:
    """One request at a time, so that the inverse of the rate is the time of one."""
    with callsign() as registry:
        registry.load(range(SMALL))
        registry.wait_for_index()
        for what, queries in {
            "no filter": [""],
            "a tag": [f"tag={noun}" for noun in fleet.NOUNS],
            "a search": [f"q={quote_plus(query)}" for query in fleet.queries(5000)],
        }.items():

            def taking(path: str, queries: list[str] = queries) -> Callable[[], float]:
                calls = gets(f"{path}?{query}" for query in queries)
                return lambda: 1000 / wrk(registry, calls, seconds=1, connections=1).rate

            took = medians({"page": taking("/"), "api": taking("/v1/agents")})
            compare(f"Catalogue page in ms with {what}; `GET /v1/agents`", took["page"], took["api"], "≤ 3")

        def after_a_write(path: str) -> float:
            times = []
            with closing(registry.connect()) as connection:
                for number in range(100):
                    registry.send(connection, "POST", "/v1/agents", fleet.card(number, f"1.0.{time.time_ns()}"))
                    began = time.perf_counter()
                    registry.send(connection, "GET", path)
                    times.append(1000 * (time.perf_counter() - began))
            return statistics.median(times)

        compare("The first with no filter after a write", after_a_write("/"), after_a_write("/v1/agents"), "none")


def scale() -> None:
    with tempfile.TemporaryDirectory() as small_folder, tempfile.TemporaryDirectory() as large_folder:
        ready = {}
        for size, folder in ((SMALL, small_folder), (LARGE, large_folder)):
            with callsign(folder) as registry:
                registry.load(range(size))
            times = []
            for _ in range(3):
                with callsign(folder) as registry:
                    times.append(registry.ready_seconds)
            ready[size] = statistics.median(times)

        with callsign(small_folder) as small, callsign(large_folder) as large:
            large.wait_for_index()
            rate = medians(lookups(small, SMALL) | lookups(large, LARGE))
            for (what, kind), target in zip(KINDS.items(), ("≥ 0.8", "≥ 0.8", "≥ 0.5", "≥ 0.33"), strict=True):
                compare(what, rate[f"{kind} {LARGE}"], rate[f"{kind} {SMALL}"], target)
            compare("Resident MB", large.megabytes(), small.megabytes(), "≤ 10")
            compare("Seconds from start to ready", ready[LARGE], ready[SMALL], "≤ 10")
            rate = medians({"large": writes(large, push, LARGE), "small": writes(small, push, LARGE)})
            compare("Microseconds a write", 1e6 / rate["large"], 1e6 / rate["small"], "≤ 1.5")
            report(
                "Agents after the writes",
                f"{large.get('/v1/status')['agents']:,}; {small.get('/v1/status')['agents']:,}",
            )


def narrow_fleet() -> None:
    """Search where each query matches a quarter of the fleet, and hundreds of cards score alike."""
    calls = searches(fleet.narrow_queries(5000))
    with callsign() as small, callsign() as large:
        for registry, size in ((small, SMALL), (large, LARGE)):
            registry.call_all(("POST", "/v1/agents", fleet.narrow_card(number)) for number in range(size))
            registry.wait_for_index()
        rate = medians({"large": lambda: wrk(large, calls).rate, "small": lambda: wrk(small, calls).rate})
        compare("Keyword search among 500 skills from 45 words", rate["large"], rate["small"], "≥ 0.33")
