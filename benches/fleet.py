"""A seeded fleet of agents with three skills each, and queries about it."""

import itertools
import random
from typing import Any

Json = dict[str, Any]

VERBS = [
    "analyse", "approve", "archive", "audit", "book", "cancel", "classify", "compare", "convert", "draft",
    "estimate", "export", "extract", "forecast", "import", "inspect", "match", "merge", "monitor", "plan",
    "publish", "reconcile", "review", "route", "schedule", "search", "summarise", "track", "translate", "validate",
]  # fmt: skip
NOUNS = [
    "accounts", "alerts", "assets", "budgets", "calendars", "candidates", "claims", "contracts", "customers",
    "deliveries", "documents", "emails", "expenses", "flights", "incidents", "inventory", "invoices", "leads",
    "licences", "logs", "meetings", "orders", "patents", "payments", "payroll", "policies", "prices", "receipts",
    "refunds", "reports", "risks", "shipments", "suppliers", "surveys", "taxes", "tickets", "timesheets", "trades",
    "vehicles", "warranties",
]  # fmt: skip
SKILLS = list(itertools.product(VERBS, NOUNS))
"""1,200 skills, so each is held by about 25 of 10,000 agents."""
NARROW_SKILLS = list(itertools.product(VERBS[:20], NOUNS[:25]))

SYLLABLES = [consonant + vowel for consonant, vowel in zip("bcdfghjklmnprstvwxyz", "aoeiu" * 4, strict=True)]
WORDS = ["".join(parts) + "n" for parts in itertools.product(SYLLABLES, repeat=3)]
random.Random(0).shuffle(WORDS)
ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
"""Made-up words, used as unevenly as real ones."""

HOSTS = [f"127.0.1.{number}" for number in range(1, 51)]
PORT = 18709
"""Where the agents claim to be. Only the probing benchmark listens there, and only it allows egress."""


def name(number: int) -> str:
    return f"agent-{number}"


def host(number: int) -> str:
    return HOSTS[number // 10 % len(HOSTS)]


def skill_id(skill: tuple[str, str]) -> str:
    return "-".join(skill)


def filler(rng: random.Random, count: int) -> str:
    return " ".join(rng.choices(WORDS, cum_weights=ZIPF, k=count))


def skill(verb: str, noun: str, description: str) -> Json:
    title = f"{verb.title()} {noun}"
    return {"id": skill_id((verb, noun)), "name": title, "description": description, "tags": [noun, verb]}


def card(number: int, version: str = "1.0.0") -> Json:
    """About 1.1 kB. Every tenth endpoint is one that hangs."""
    rng = random.Random(number)
    skills = rng.sample(SKILLS, 3)
    url = f"http://{host(number)}:{PORT}/{'up' if number % 10 else 'hung'}/{number}"
    return {
        "name": name(number),
        "description": f"Helps the {filler(rng, 2)} team to {' '.join(skills[0])} with {filler(rng, 10)}.",
        "version": version,
        "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {"streaming": number % 3 == 0},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain", "application/json"],
        "skills": [skill(verb, noun, f"Can {verb} {noun} for {filler(rng, 6)}.") for verb, noun in skills],
    }


def queries(count: int, seed: int = 1) -> list[str]:
    """A task in six words, such as "who can reconcile invoices for badefin"."""
    rng = random.Random(seed)
    return [f"who can {' '.join(rng.choice(SKILLS))} for {filler(rng, 1)}" for _ in range(count)]


def narrow_card(number: int) -> Json:
    """Of a fleet whose 500 skills are built from 45 words, and whose cards have no others to tell them apart."""
    skills = random.Random(number).sample(NARROW_SKILLS, 3)
    return card(number) | {
        "description": f"Helps to {' '.join(skills[0])}.",
        "skills": [skill(verb, noun, f"Can {verb} {noun}.") for verb, noun in skills],
    }


def narrow_queries(count: int) -> list[str]:
    """Half of them are the name of a skill."""
    rng = random.Random(1)
    return [rng.choice(["", "who can "]) + " ".join(rng.choice(NARROW_SKILLS)) for _ in range(count)]
