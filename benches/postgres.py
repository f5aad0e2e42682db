"""Writes on PostgreSQL: on this machine, and through a relay that makes each round trip 20 ms longer."""

import asyncio
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from isolation import meanwhile
from load import medians, report, wrk
from lookups import push
from processes import Registry, callsign, free_port

ROUND_TRIP = 0.02
CALLS_PER_ROUND = 30_000


@contextmanager
def database() -> Iterator[int]:
    """A server with PostgreSQL's defaults, which wait for the disk at each commit. Gives its port."""
    pg_ctl = shutil.which("pg_ctl") or max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
    # PostgreSQL refuses to run as root.
    user, port = "postgres" if os.geteuid() == 0 else None, free_port()
    with tempfile.TemporaryDirectory() as folder:

        def control(*arguments: str) -> None:
            subprocess.run([pg_ctl, "--silent", "-D", "data", *arguments], user=user, cwd=folder, check=True)

        if user:
            shutil.chown(folder, user)
        control("initdb", "-o", "-U postgres -A trust -E UTF8 --no-locale")
        control("start", "-l", "log", "-o", f"-p {port} -k {folder} -c listen_addresses=127.0.0.1")
        try:
            yield port
        finally:
            control("stop", "-m", "immediate")


async def pass_on(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    loop = asyncio.get_running_loop()
    while data := await source.read(1 << 16):
        loop.call_later(ROUND_TRIP / 2, sink.write, data)
    loop.call_later(ROUND_TRIP / 2, sink.close)


async def relay(port: int, target: int) -> None:
    async def serve(from_node: asyncio.StreamReader, to_node: asyncio.StreamWriter) -> None:
        from_database, to_database = await asyncio.open_connection("127.0.0.1", target)
        await asyncio.gather(pass_on(from_node, to_database), pass_on(from_database, to_node), return_exceptions=True)

    await (await asyncio.start_server(serve, "127.0.0.1", port)).serve_forever()


def writes_a_second(registry: Registry, numbers: Iterator[int], writers: int) -> float:
    return wrk(registry, [push(next(numbers)) for _ in range(CALLS_PER_ROUND)], connections=writers).rate


def measure(place: str, port: int) -> None:
    with callsign(database_url=f"postgres://postgres@127.0.0.1:{port}/postgres") as registry:
        numbers = iter(range(10**7))
        rates = medians({str(n): partial(writes_a_second, registry, numbers, n) for n in (1, 16)})
        report(f"{place}: registrations a second by 1 writer", rates["1"])
        report(f"{place}: by 16 writers", rates["16"])


def postgres() -> None:
    with database() as port:
        measure("Local", port)
    distant = free_port()
    with database() as port, meanwhile(lambda: asyncio.run(relay(distant, port))):
        # Until the relay listens.
        time.sleep(1)
        measure("At 20 ms (target for 16 writers: 150)", distant)
