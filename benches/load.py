"""Load from wrk and dnsperf, and printing what was measured."""

import json
import re
import statistics
import struct
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from processes import Call, Server

SECONDS = 3
ROUNDS = 3

# Each line of the file is a method, a path and a body. Requests are made up front, so that wrk does little per request.
WRK_SCRIPT = """
local requests, at = {}, 0
function init(args)
  for line in io.lines(args[1]) do
    local method, path, body = line:match("(%S+) (%S+) (.*)")
    requests[#requests + 1] = wrk.format(method, path, nil, body ~= "" and body or nil)
  end
end
function request()
  at = at % #requests + 1
  return requests[at]
end
function done(summary, latency)
  local e = summary.errors
  local errors = e.connect + e.read + e.write + e.status + e.timeout
  print("RESULT", summary.requests, summary.duration, latency:percentile(99), errors)
end
"""


@dataclass
class Result:
    requests: int
    rate: float
    p99_ms: float


def gets(paths: Iterable[str]) -> list[Call]:
    return [("GET", path, None) for path in paths]


def srv_question(agent: str) -> bytes:
    labels = f"{agent}.default.agents.internal.".encode().split(b".")
    name = b"".join(bytes([len(label)]) + label for label in labels)
    return struct.pack(">6H", 1, 0, 1, 0, 0, 0) + name + struct.pack(">2H", 33, 1)


def wrk(server: Server, calls: list[Call], seconds: int = SECONDS, connections: int = 16) -> Result:
    """Goes round `calls`. Lookups carry no token. Any failed request ends the benchmark."""
    with tempfile.NamedTemporaryFile("w") as script, tempfile.NamedTemporaryFile("w") as listing:
        script.write(WRK_SCRIPT)
        listing.writelines(f"{method} {path} {json.dumps(body) if body else ''}\n" for method, path, body in calls)
        script.flush()
        listing.flush()
        headers = [f"-H{name}: {value}" for name, value in server.headers.items() if calls[0][0] != "GET"]
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=10s", *headers, "-s", script.name]
        output = subprocess.check_output([*command, f"http://127.0.0.1:{server.port}", "--", listing.name], text=True)
    requests, microseconds, p99, errors = map(int, output.partition("RESULT")[2].split())
    if errors:
        raise SystemExit(f"{errors} requests like {calls[0][:2]} failed:\n{output}")
    return Result(requests, requests / microseconds * 1e6, p99 / 1000)


def dnsperf(server: Server, names: list[str]) -> float:
    """SRV answers a second."""
    with tempfile.NamedTemporaryFile("w") as listing:
        listing.writelines(f"{name} SRV\n" for name in names)
        listing.flush()
        command = ["dnsperf", "-s", "127.0.0.1", "-p", str(server.dns_port), "-q", "16", "-l", str(SECONDS)]
        output = subprocess.check_output([*command, "-d", listing.name], text=True)
    rate = re.search(r"NOERROR \d+ \(100.00%\).*Queries per second:\s+([\d.]+)", output, re.DOTALL)
    if not rate:
        raise SystemExit(f"not every DNS query was answered:\n{output}")
    return float(rate[1])


def medians(measures: dict[str, Callable[[], float]], count: int = ROUNDS) -> dict[str, float]:
    """Takes the measures in turn, several times, so that a change in the machine's speed meets all of them."""
    rounds = [{name: measure() for name, measure in measures.items()} for _ in range(count)]
    return {name: statistics.median(taken[name] for taken in rounds) for name in measures}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def compare(what: str, value: float, other: float, target: str) -> None:
    """One row of a Markdown table."""
    print(f"| {what} | {number(value)} | {number(other)} | {value / other:.2f} | {target} |", flush=True)


def report(what: str, value: float | str) -> None:
    print(f"| {what} | {value if isinstance(value, str) else number(value)} |", flush=True)
