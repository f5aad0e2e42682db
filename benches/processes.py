"""The servers under test, each on loopback and ended when its block ends."""

import json
import os
import resource
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import fleet

RELEASE = Path(__file__).resolve().parents[1] / "target/release"
CALLSIGN = os.environ.get("CALLSIGN_BIN", str(RELEASE / "callsign"))
BENCH_SERVERS = Path(CALLSIGN).parent / "examples/bench-servers"
TOKEN = "admin-token-of-the-benchmarks"
HEADERS = {"Authorization": f"Bearer {TOKEN}"}

Call = tuple[str, str, fleet.Json | None]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Server:
    def __init__(self, process: "subprocess.Popen[bytes]", log: Path, port: int, dns_port: int) -> None:
        self.process, self.log, self.port, self.dns_port = process, log, port, dns_port
        self.started = time.monotonic()
        self.headers: dict[str, str] = {}

    def connect(self) -> HTTPConnection:
        return HTTPConnection("127.0.0.1", self.port, timeout=120)

    def send(self, connection: HTTPConnection, method: str, path: str, body: fleet.Json | None = None) -> bytes:
        connection.request(method, path, None if body is None else json.dumps(body).encode(), self.headers)
        reply = connection.getresponse()
        content = reply.read()
        if reply.status >= 300:
            raise OSError(f"{method} {path[:80]} answered {reply.status}: {content[:300]!r}")
        return content

    def call(self, method: str, path: str, body: fleet.Json | None = None) -> bytes:
        with closing(self.connect()) as connection:
            return self.send(connection, method, path, body)

    def get(self, path: str) -> Any:
        return json.loads(self.call("GET", path))

    def call_all(self, calls: Iterable[Call]) -> None:
        """Over 16 connections."""
        listed = list(calls)

        def work(first: int) -> None:
            with closing(self.connect()) as connection:
                for call in listed[first::16]:
                    self.send(connection, *call)

        with ThreadPoolExecutor(16) as pool:
            list(pool.map(work, range(16)))

    def wait_until(self, what: str, holds: Callable[[], object], pause: float = 0.2) -> None:
        deadline = time.monotonic() + 1800
        while True:
            try:
                if holds():
                    return
            except OSError:
                pass
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"gave up waiting until {what}. The log ends:\n{self.log.read_text()[-2000:]}")
            time.sleep(pause)

    def megabytes(self, field: str = "VmRSS") -> float:
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Registry(Server):
    ready_seconds = 0.0

    def load(self, numbers: Iterable[int], query: str = "") -> None:
        self.call_all(("POST", f"/v1/agents?{query}", fleet.card(number)) for number in numbers)

    def wait_for_index(self, mode: str = "keyword") -> None:
        def is_done() -> bool:
            search = self.get("/v1/status")["search"]
            return bool(search["mode"] == mode and search["pending"] == 0)

        self.wait_until(f"{mode} search has indexed every card", is_done)

    def metric(self, name: str) -> float:
        lines = self.call("GET", "/metrics").decode().splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(f"callsign_{name} "))


@contextmanager
def running(command: list[str], env: dict[str, str] | None = None) -> Iterator[tuple["subprocess.Popen[bytes]", Path]]:
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
        try:
            yield process, Path(log.name)
        finally:
            process.kill()
            process.wait()


@contextmanager
def callsign(
    folder: str | None = None, memory_cap: int | None = None, program: str = CALLSIGN, **settings: str | None
) -> Iterator[Registry]:
    """With egress, the model and rate limits off, unless `settings` say otherwise. None leaves one unset."""
    with tempfile.TemporaryDirectory() as scratch:
        port, dns_port = free_port(), free_port()
        defaults = {"listen": f"127.0.0.1:{port}", "dns_listen": f"127.0.0.1:{dns_port}", "data_dir": folder or scratch}
        defaults |= {"admin_token": TOKEN, "egress": "none", "model": "none", "rate_limit": "off"}
        env = {name: value for name, value in os.environ.items() if not name.startswith("CALLSIGN_")}
        env |= {f"CALLSIGN_{name.upper()}": value for name, value in {**defaults, **settings}.items() if value}
        with running([program, "serve"], env) as (process, log):
            if memory_cap:
                resource.prlimit(process.pid, resource.RLIMIT_DATA, (memory_cap, memory_cap))
            registry = Registry(process, log, port, dns_port)
            registry.headers = HEADERS
            registry.wait_until("Callsign is ready", lambda: registry.call("GET", "/readyz"), 0.005)
            registry.ready_seconds = time.monotonic() - registry.started
            yield registry


@contextmanager
def consul() -> Iterator[Server]:
    """One server that writes to disk, which `-dev` does not."""
    with tempfile.TemporaryDirectory() as folder:
        ports = {name: free_port() for name in ("http", "dns", "server", "serf_lan")}
        config = Path(folder) / "config.json"
        quiet = {"disable_update_check": True, "disable_anonymous_signature": True, "log_level": "warn"}
        alone = {"server": True, "bootstrap": True, "bind_addr": "127.0.0.1", "client_addr": "127.0.0.1"}
        config.write_text(json.dumps({**quiet, **alone, "data_dir": folder, "ports": {**ports, "serf_wan": -1}}))
        with running([os.environ.get("CONSUL_BIN", "consul"), "agent", f"-config-file={config}"]) as (process, log):
            server = Server(process, log, ports["http"], ports["dns"])
            server.wait_until("Consul has a leader", lambda: server.get("/v1/status/leader"))
            yield server


@contextmanager
def bare(*more_addresses: str) -> Iterator[Server]:
    """The servers in servers/main.rs."""
    port = free_port()
    with running([str(BENCH_SERVERS), f"127.0.0.1:{port}", *more_addresses]) as (process, log):
        server = Server(process, log, port, 0)
        server.wait_until("the bare server answers", lambda: server.call("GET", "/v1/resolve?agent=agent-0"))
        yield server
