"""Discovering 1,000 Services of three endpoints each from a real API server, and draining pods among them."""

import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import fleet
from control_plane import ControlPlane, endpoint, endpoint_slice, service
from load import report
from processes import Registry, bare, callsign

SERVICES = int(os.environ.get("BENCH_SERVICES", "1000"))
REPLICAS, NAMESPACES, DRAINS = 3, 10, 20


def namespace(number: int) -> str:
    return f"team-{number % NAMESPACES}"


def card(number: int) -> fleet.Json:
    """As in a container, it says `localhost`."""
    interface = {"url": f"http://localhost:8000/up/{number}", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    return fleet.card(number) | {"supportedInterfaces": [interface]}


def pods(number: int, first_state: str = "ready") -> fleet.Json:
    name, states = fleet.name(number), [first_state] + ["ready"] * (REPLICAS - 1)
    hosts = [fleet.HOSTS[(number * REPLICAS + replica) % len(fleet.HOSTS)] for replica in range(REPLICAS)]
    endpoints = [endpoint(f"{name}-{replica}", hosts[replica], state) for replica, state in enumerate(states)]
    return endpoint_slice(name, name, {"http": fleet.PORT}, endpoints)


def seconds_until_in_sync(registry: Registry) -> float:
    registry.wait_until("all are in sync", lambda: registry.get("/v1/status")["kubernetes"]["synced"] == SERVICES, 0.1)
    return time.monotonic() - registry.started


def milliseconds_to_drain(cluster: ControlPlane, registry: Registry, number: int) -> float:
    """From before the API server is told that the pod terminates."""
    path, began = f"/v1/agents/{namespace(number)}/{fleet.name(number)}", time.monotonic()
    cluster.apply(namespace(number), pods(number, "terminating"))
    registry.wait_until("it is drained", lambda: any(it["drained"] for it in registry.get(path)["instances"]), 0.002)
    return 1000 * (time.monotonic() - began)


def kubernetes() -> None:
    with bare(*(f"{host}:{fleet.PORT}" for host in fleet.HOSTS)) as agents, ControlPlane() as cluster:
        agents.call_all(("PUT", f"/pod/{number}", card(number)) for number in range(SERVICES))
        for number in range(NAMESPACES):
            cluster.add_namespace(namespace(number))

        def deploy(number: int) -> None:
            marked = service(fleet.name(number), {"callsign/kind": "a2a", "callsign/path": f"/pod/{number}"})
            cluster.apply(namespace(number), marked, pods(number))

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(deploy, range(SERVICES)))
        with (
            patch.dict(os.environ, KUBECONFIG=cluster.admin_config),
            callsign(kubernetes="all", egress="127.0.1.0/24") as registry,
        ):
            report(f"Seconds from start until {SERVICES:,} Services are in sync", seconds_until_in_sync(registry))
            healthy = 'instances{health="healthy"}'
            registry.wait_until("all are healthy", lambda: registry.metric(healthy) == SERVICES * REPLICAS, 0.1)
            report(f"Until their {SERVICES * REPLICAS:,} instances are healthy", time.monotonic() - registry.started)
            report("Seconds of processor time until then", registry.cpu_seconds())
            drains = [milliseconds_to_drain(cluster, registry, number) for number in range(min(DRAINS, SERVICES))]
            report("Median ms until a terminating pod is drained", statistics.median(drains))
            report("Longest", max(drains))
            report("Resident MB", registry.megabytes())
