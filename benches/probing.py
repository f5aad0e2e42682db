"""Probing 10,000 endpoints every 30 s, with a tenth of them hanging."""

import time

import fleet
from load import report
from processes import bare, callsign

AGENTS, INTERVAL = 10_000, 30


def probing() -> None:
    addresses = [f"{host}:{fleet.PORT}" for host in fleet.HOSTS]
    with bare(*addresses), callsign(egress="127.0.1.0/24") as registry:
        registry.load(range(AGENTS))
        registry.wait_until("all are probed", lambda: registry.metric('agents{health="unknown"}') == 0)
        probes, cpu, began, delays = registry.metric("probes_total"), registry.cpu_seconds(), time.monotonic(), []
        while (took := time.monotonic() - began) < 2 * INTERVAL:
            delays.append(registry.metric("probe_delay_seconds"))
            time.sleep(0.5)
        report("Cores used", (registry.cpu_seconds() - cpu) / took)
        report("Probes of each endpoint in 30 s", (registry.metric("probes_total") - probes) / AGENTS / took * INTERVAL)
        report("Longest delay of a probe, sampled twice a second, in ms", 1000 * max(delays))
        counts = [registry.metric(f'agents{{health="{health}"}}') for health in ("healthy", "down")]
        report("Healthy; down", f"{counts[0]:,.0f}; {counts[1]:,.0f}")
        report("Resident MB", registry.megabytes())
