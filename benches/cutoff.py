#!/usr/bin/env python3
"""Measures both errors of search's default cut-off, by leaving agents out of the registry.

DATA_FOLDER holds one folder a retrieval set, each with cards.jsonl (an agent card a line) and
queries.jsonl ({"query": text, "relevant": [card names]}). CALLSIGN_BIN names the binary.
"""

import argparse
import json
from pathlib import Path
from urllib.parse import urlencode

from fleet import Json
from processes import callsign

LONGEST_QUERY = 4000
SMALL_REGISTRY = 20


def rate(errors: list[bool]) -> str:
    return f"{sum(errors) / len(errors):.0%} of {len(errors)}" if errors else "no queries"


def measure(model: str, cards: list[Json], queries: list[Json]) -> tuple[str, str]:
    """The share of doable tasks with no result, and of the other tasks with one."""
    names = {card["name"] for card in cards}
    silent: list[bool] = []
    answered: list[bool] = []
    with callsign(model=model) as registry:
        for card in cards:
            registry.call("POST", "/v1/agents", card)
        registry.wait_for_index("keyword" if model == "none" else "hybrid")
        for query in queries:
            found = bool(registry.get("/v1/agents?" + urlencode({"q": query["query"][:LONGEST_QUERY]}))["items"])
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
