#!/usr/bin/env python3
"""Measures what feedback gains, and how often a first result is right at each confidence.

SET_FOLDER has cards.jsonl and queries.jsonl, as for cutoff.py. CALLSIGN_BIN names the binary. The first five queries of
each agent are confirmed, one round at a time, and only the others are asked. With --no-feedback all are asked.
"""

import argparse
import json
import math
from collections import Counter
from pathlib import Path
from urllib.parse import urlencode

from cutoff import LONGEST_QUERY, rate, read_lines
from fleet import Json
from processes import Registry, callsign

ROUNDS = 5
FLOORS = [0.3, 0.5, 0.7, 0.9]


class Trial:
    def __init__(self, registry: Registry, model: str, cards: list[Json], queries: list[Json]) -> None:
        self.registry, self.queries = registry, queries
        self.mode = "keyword" if model == "none" else "hybrid"
        self.ids = {card["name"]: json.loads(registry.call("POST", "/v1/agents", card))["id"] for card in cards}

    def confirm(self, queries: list[Json]) -> None:
        for query in queries:
            if agent := self.ids.get(query["relevant"][0]):
                self.registry.call("POST", "/v1/feedback", {"agent": agent, "query": query["query"][:LONGEST_QUERY]})

    def ask(self, **parameters: int) -> list[tuple[Json, list[Json]]]:
        self.registry.wait_for_index(self.mode)
        paths = [urlencode({"q": query["query"][:LONGEST_QUERY], **parameters}) for query in self.queries]
        return list(
            zip(self.queries, [self.registry.get(f"/v1/agents?{path}")["items"] for path in paths], strict=True)
        )

    def ndcg(self) -> float:
        total = 0.0
        for query, items in self.ask(limit=5, minScore=0):
            ranks = [rank for rank, item in enumerate(items) if item["displayName"] in query["relevant"]]
            ideal = range(min(5, len(query["relevant"])))
            total += sum(1 / math.log2(rank + 2) for rank in ranks) / sum(1 / math.log2(rank + 2) for rank in ideal)
        return total / len(self.queries)

    def report_confidence(self, label: str) -> None:
        """Asks with the default cut-off. A task is doable if one of its labelled agents is registered."""
        answers = self.ask(limit=1)
        doable = [(query, items) for query, items in answers if self.ids.keys() & query["relevant"]]
        others = [items for query, items in answers if not self.ids.keys() & query["relevant"]]
        for floor in [0, *FLOORS]:
            given = [(query, items[0]) for query, items in doable if items and items[0]["confidence"] >= floor]
            right = [first["displayName"] in query["relevant"] for query, first in given]
            passed = [bool(items) and items[0]["confidence"] >= floor for items in others]
            answered = f"{len(given) / len(doable):.0%} of {len(doable)}"
            print(f"| {label} | {floor} | {answered} | {rate(right)} | {rate(passed)} |", flush=True)


def split(queries: list[Json], rounds: int) -> tuple[list[list[Json]], list[Json]]:
    """The queries to confirm in each round, and those to ask."""
    seen: Counter[str] = Counter()
    parts: list[list[Json]] = [[] for _ in range(rounds + 1)]
    for query in queries:
        parts[min(seen[query["relevant"][0]], rounds)].append(query)
        seen[query["relevant"][0]] += 1
    return parts[:rounds], parts[rounds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="SET_FOLDER")
    parser.add_argument("--model", default="Xenova/all-MiniLM-L6-v2")
    parser.add_argument("--no-feedback", action="store_true", help="for a set with too few queries an agent")
    arguments = parser.parse_args()
    cards = read_lines(arguments.data / "cards.jsonl")
    rounds, asked = split(read_lines(arguments.data / "queries.jsonl"), 0 if arguments.no_feedback else ROUNDS)

    if rounds:
        with callsign(model=arguments.model) as registry:
            trial = Trial(registry, arguments.model, cards, asked)
            print(f"nDCG@5 of {len(asked)} queries without feedback: {trial.ndcg():.3f}", flush=True)
            for count, confirmed in enumerate(rounds, 1):
                trial.confirm(confirmed)
                if count % 2:
                    print(f"With {count} an agent: {trial.ndcg():.3f}", flush=True)

    print("| Feedback | minConfidence | Doable and answered | Of those, right | Not doable, but answered |")
    with callsign(model=arguments.model) as registry:
        trial = Trial(registry, arguments.model, [card for index, card in enumerate(cards) if index % 4], asked)
        trial.report_confidence("None")
        if rounds:
            trial.confirm([query for confirmed in rounds for query in confirmed])
            trial.report_confidence(f"{ROUNDS} an agent")


if __name__ == "__main__":
    main()
