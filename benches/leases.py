"""10,000 leases of 30 s, renewed for two periods while 2,000 callers wait."""

import asyncio
import time

import fleet
from load import report
from processes import TOKEN, Registry, callsign

LEASES, WAITERS, TTL = 10_000, 2000, 30
RENEWERS = 50


async def status_of(reader: asyncio.StreamReader) -> int:
    head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
    await reader.readexactly(int(head.partition("content-length:")[2].split()[0]))
    return int(head.split()[1])


async def renew(port: int, numbers: range, until: float) -> list[int]:
    """Renews each lease three times a period, evenly spread. Returns the statuses."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    statuses: list[int] = []
    began, gap = time.monotonic(), TTL / 3 / len(numbers)
    while time.monotonic() < until:
        path = f"/v1/agents/default/{fleet.name(numbers[len(statuses) % len(numbers)])}/instances/a/lease"
        writer.write(f"PUT {path} HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {TOKEN}\r\n\r\n".encode())
        statuses.append(await status_of(reader))
        await asyncio.sleep(began + len(statuses) * gap - time.monotonic())
    writer.close()
    return statuses


async def wait(port: int) -> tuple[int, float]:
    """Returns the status of the answer, and when it came."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"GET /v1/resolve?agent=latecomer&wait=5m HTTP/1.1\r\nHost: bench\r\n\r\n")
    answer = await status_of(reader), time.monotonic()
    writer.close()
    return answer


async def hold(registry: Registry) -> None:
    revision, cpu, began = registry.get("/v1/status")["revision"], registry.cpu_seconds(), time.monotonic()
    waiters = [asyncio.create_task(wait(registry.port)) for _ in range(WAITERS)]
    shares = [range(first, LEASES, RENEWERS) for first in range(RENEWERS)]
    renewals = asyncio.gather(*(renew(registry.port, share, began + 2 * TTL + 5) for share in shares))
    await asyncio.sleep(2 * TTL)
    report("Cores used", (registry.cpu_seconds() - cpu) / (2 * TTL))
    report("Resident MB", registry.megabytes())
    report("The log stayed as it was", str(registry.get("/v1/status")["revision"] == revision).lower())

    sent = time.monotonic()
    await asyncio.to_thread(registry.call, "POST", "/v1/agents?name=latecomer", fleet.card(LEASES))
    answers = await asyncio.gather(*waiters)
    report("Waiting callers that got the agent", sum(status == 200 and at > sent for status, at in answers))
    report("From sending its registration to the last answer, in ms", 1000 * (max(at for _, at in answers) - sent))
    statuses = [status for share in await renewals for status in share]
    report("Renewals; refused", f"{len(statuses):,}; {sum(status != 200 for status in statuses)}")
    report("Expired leases", registry.get("/v1/agents?health=down")["total"])


def leases() -> None:
    with callsign() as registry:
        registry.load(range(LEASES), f"instance=a&ttl={TTL}s")
        asyncio.run(hold(registry))
