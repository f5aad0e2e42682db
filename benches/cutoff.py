#!/usr/bin/env python3
"""Measures both errors of search's default cut-off, by leaving agents out of the registry.

DATA_FOLDER holds one folder a retrieval set, each with cards.jsonl (an agent card a line) and
queries.jsonl ({"query": text, "relevant": [card names]}). CALLSIGN_BIN names the binary.
"""

import argparse
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

Json = dict[str, Any]

LONGEST_QUERY = 4000
SMALL_REGISTRY = 20


@dataclass
class Registry:
    process: "subprocess.Popen[bytes]"
    port: int
    token: str
    log: Path

    def call(self, method: str, path: str, body: Json | None = None) -> bytes:
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            content = None if body is None else json.dumps(body)
            connection.request(method, path, content, {"Authorization": f"Bearer {self.token}"})
            reply = connection.getresponse()
            if reply.status not in (200, 201):
                raise OSError(f"{method} {path[:80]} answered {reply.status}: {reply.read()[:300]!r}")
            return reply.read()
        finally:
            connection.close()

    def wait_until(self, what: str, holds: Callable[[], bool]) -> None:
        deadline = time.monotonic() + 600
        while not holds():
            if self.process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"gave up waiting until {what}. The log ends:\n{self.log.read_text()[-2000:]}")
            time.sleep(0.1)

    def is_ready(self) -> bool:
        try:
            self.call("GET", "/readyz")
        except OSError:
            return False
        return True

    def is_indexed(self, mode: str) -> bool:
        search = json.loads(self.call("GET", "/v1/status"))["search"]
        return bool(search["mode"] == mode and search["pending"] == 0)

    def finds(self, query: str) -> bool:
        path = "/v1/agents?" + urlencode({"q": query[:LONGEST_QUERY], "limit": 1})
        return bool(json.loads(self.call("GET", path))["items"])


@contextmanager
def serve(model: str, cards: list[Json]) -> Iterator[Registry]:
    """A fresh registry that has indexed `cards`, and contacts none of them."""
    binary = Path(os.environ.get("CALLSIGN_BIN", "target/release/callsign"))
    if not binary.is_file():
        sys.exit(f"no binary at {binary}: build it, or set CALLSIGN_BIN")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    token = secrets.token_hex(32)
    # Settings of the caller's own registry, such as its database, must not reach this one.
    env = {name: value for name, value in os.environ.items() if not name.startswith("CALLSIGN_")}
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "serve.log"
        command = [str(binary.resolve()), "serve", "--egress", "none", "--model", model, "--data-dir", folder]
        command += ["--listen", f"127.0.0.1:{port}", "--dns-listen", "off", "--rate-limit", "off"]
        with log.open("wb") as output:
            process = subprocess.Popen(command, env=env | {"CALLSIGN_ADMIN_TOKEN": token}, stdout=output, stderr=output)
        try:
            registry = Registry(process, port, token, log)
            registry.wait_until("the registry is ready", registry.is_ready)
            for card in cards:
                registry.call("POST", "/v1/agents", card)
            mode = "keyword" if model == "none" else "hybrid"
            registry.wait_until(f"{mode} search has every card", lambda: registry.is_indexed(mode))
            yield registry
        finally:
            process.kill()
            process.wait()


def rate(errors: list[bool]) -> str:
    return f"{sum(errors) / len(errors):.0%} of {len(errors)}" if errors else "no queries"


def measure(model: str, cards: list[Json], queries: list[Json]) -> tuple[str, str]:
    """The share of doable tasks with no result, and of the other tasks with one."""
    names = {card["name"] for card in cards}
    silent: list[bool] = []
    answered: list[bool] = []
    with serve(model, cards) as registry:
        for query in queries:
            found = registry.finds(query["query"])
            if names.intersection(query["relevant"]):
                silent.append(not found)
            else:
                answered.append(found)
    return rate(silent), rate(answered)


def read_lines(path: Path) -> list[Json]:
    with path.open(encoding="utf-8-sig") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--model", action="append", help="repeatable; by default none and the default model")
    arguments = parser.parse_args()
    sets = sorted(path.parent for path in arguments.data.glob("*/cards.jsonl"))
    if not sets:
        parser.error(f"no folder in {arguments.data} has a cards.jsonl")

    print("| Model | Set | Cards | Doable, but no result | Not doable, but a result |\n|---|---|---|---|---|")
    for model in arguments.model or ["none", "Xenova/all-MiniLM-L6-v2"]:
        for folder in sets:
            cards, queries = read_lines(folder / "cards.jsonl"), read_lines(folder / "queries.jsonl")
            most = [card for index, card in enumerate(cards) if index % 4]
            few = cards[:: max(1, len(cards) // SMALL_REGISTRY)][:SMALL_REGISTRY]
            for kept in (most, few):
                silent, answered = measure(model, kept, queries)
                print(f"| {model} | {folder.name} | {len(kept)} | {silent} | {answered} |", flush=True)


if __name__ == "__main__":
    main()
