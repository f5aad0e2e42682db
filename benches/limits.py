"""Each limit, against a server that may use 512 MB and has to refuse within 15 s."""

import gzip
import json
import socket
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from http.client import HTTPResponse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fleet
from load import report
from processes import TOKEN, Registry, callsign

PATIENCE = 15
BOMB = gzip.compress(b" " * (1 << 24)) * 64
"""1 GiB in 1 MB."""


class Source(BaseHTTPRequestHandler):
    """A source that misbehaves in the way that its path names."""

    def do_GET(self) -> None:
        kind = self.path.split("/")[1].removesuffix(".json")
        self.send_response(302 if kind == "loop" else 200)
        self.send_header("Location", self.path)
        if kind == "bomb":
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        with suppress(OSError):
            if kind == "bomb":
                self.wfile.write(BOMB)
            deadline = time.monotonic() + 2 * PATIENCE
            while kind in ("endless", "slow") and time.monotonic() < deadline:
                self.wfile.write(b" " * (1 << 16 if kind == "endless" else 1))
                time.sleep(0 if kind == "endless" else 0.5)

    def log_message(self, format: str, *args: object) -> None:
        pass


def exchange(registry: Registry, parts: Iterable[bytes], pause: float = 0) -> str:
    """Sends `parts` while it listens. Returns the status and the problem's code."""

    def send() -> None:
        with suppress(OSError):
            for part in parts:
                connection.sendall(part)
                time.sleep(pause)

    with socket.create_connection(("127.0.0.1", registry.port), timeout=PATIENCE) as connection:
        threading.Thread(target=send, daemon=True).start()
        reply = HTTPResponse(connection)
        reply.begin()
        body = reply.read()
        return f"{reply.status} `{json.loads(body)['code']}`" if body else str(reply.status)


def head(line: str, *headers: str) -> bytes:
    return "\r\n".join([f"{line} HTTP/1.1", "Host: bench", f"Authorization: Bearer {TOKEN}", *headers, "", ""]).encode()


def post(path: str, body: bytes, *headers: str) -> list[bytes]:
    return [head(f"POST {path}", f"Content-Length: {len(body)}", *headers), body]


def cases(registry: Registry, source_port: int) -> dict[str, Callable[[], str]]:
    def sending(parts: list[bytes], pause: float = 0) -> Callable[[], str]:
        return lambda: exchange(registry, parts, pause)

    def crawling(kind: str) -> Callable[[], str]:
        return sending(post("/v1/sources", json.dumps({"url": f"http://127.0.0.1:{source_port}/{kind}.json"}).encode()))

    register, chunk = "POST /v1/agents", b"10000\r\n" + b" " * (1 << 16) + b"\r\n"
    many_skills = fleet.card(0) | {"skills": [{"id": str(number), "name": "skill"} for number in range(1001)]}
    return {
        "A body of 10 GB": sending([head(register, "Content-Length: 10000000000"), *[b" " * (1 << 16)] * 160_000]),
        "An endless chunked body": sending([head(register, "Transfer-Encoding: chunked"), *[chunk] * 160_000]),
        "500,000 levels of nesting": sending(post("/v1/agents", b'{"a":' + b"[" * 500_000)),
        "1,001 skills": sending(post("/v1/agents", json.dumps(many_skills).encode())),
        "A compressed bomb as a body": sending(post("/v1/agents", BOMB, "Content-Encoding: gzip")),
        "A query of 4,001 characters": sending([head(f"GET /v1/agents?q={'a' * 4001}")]),
        "A client that trickles its headers": sending([bytes([byte]) for byte in head(register)], 0.5),
        "A client that trickles its body": sending([head(register, "Content-Length: 100"), *[b" "] * 100], 0.5),
        "A compressed bomb from a source": crawling("bomb"),
        "An endless reply from a source": crawling("endless"),
        "A source that trickles": crawling("slow"),
        "A source that redirects for ever": crawling("loop"),
    }


def limits() -> None:
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Source) as source,
        callsign(None, 512 << 20, egress="127.0.0.1") as registry,
    ):
        threading.Thread(target=source.serve_forever, daemon=True).start()
        for what, attempt in cases(registry, source.server_port).items():
            began = time.monotonic()
            answer = attempt()
            if not answer.startswith("4"):
                raise SystemExit(f"{what} was not refused: {answer}")
            report(what, f"{answer} after {1000 * (time.monotonic() - began):,.0f} ms")
        report("Peak resident MB", registry.megabytes("VmHWM"))
        source.shutdown()
