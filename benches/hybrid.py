"""Search with a model: the default one at 10,000 agents, and synthetic vectors at 100,000."""

import statistics
import tempfile
import time
from contextlib import closing
from urllib.parse import quote_plus

import fleet
from load import compare, report
from processes import Registry, bare, callsign

QUERIES = sorted(set(fleet.queries(200, seed=3)))


def median_ms(registry: Registry) -> float:
    """The first call on a server finds no query in its cache, and the second finds all."""
    times = []
    with closing(registry.connect()) as connection:
        for query in QUERIES:
            began = time.perf_counter()
            registry.send(connection, "GET", f"/v1/agents?limit=10&q={quote_plus(query)}")
            times.append(1000 * (time.perf_counter() - began))
    return statistics.median(times)


def inference_ms() -> float:
    """What an uncached query takes more than a cached one, in a registry of one agent."""
    with callsign(model=None) as registry:
        registry.load(range(1))
        registry.wait_for_index("hybrid")
        return median_ms(registry) - median_ms(registry)


def hybrid() -> None:
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        with callsign(first) as plain, callsign(second, model=None) as registry:
            for each, mode in ((plain, "keyword"), (registry, "hybrid")):
                each.load(range(10_000))
                each.wait_for_index(mode)
            median_ms(plain)
            compare("Uncached hybrid query in ms at 10,000; inference", median_ms(registry), inference_ms(), "≤ 3")
            report("MB that the default model adds", registry.megabytes() - plain.megabytes())
        with callsign(second, model=None) as registry:
            registry.wait_for_index("hybrid")
            report("Seconds from a restart to hybrid search over all cards", time.monotonic() - registry.started)


def vectors() -> None:
    with bare() as server, callsign(model="synthetic", embeddings_url=f"http://127.0.0.1:{server.port}/v1") as registry:
        registry.load(range(100_000))
        registry.wait_for_index("hybrid")
        compare("Query in ms at 100,000, synthetic vectors; inference", median_ms(registry), inference_ms(), "≤ 5")
        report("Resident MB", registry.megabytes())
