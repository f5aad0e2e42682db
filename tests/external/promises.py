"""What clients saw during a run of faults, and one checker for each promise. A checker lists the breaches."""

from collections.abc import Callable
from dataclasses import dataclass, field

# The version of each agent.
Listing = dict[str, str]


@dataclass
class Write:
    """A registration of a version that is never used again, or with `None` a deletion."""

    agent: str
    version: str | None
    acknowledged: bool
    position: int | None = None


@dataclass
class Event:
    position: int
    agent: str
    version: str | None
    reason: str


@dataclass
class Lookup:
    node: int
    began: float
    ended: float
    failure: str | None


@dataclass
class History:
    start: int
    first_listing: Listing
    # Each agent has one writer, so its writes are in order.
    writes: list[Write] = field(default_factory=list)
    feeds: list[list[Event]] = field(default_factory=list)
    # Watchers that were told that their place is gone.
    refusals: list[str] = field(default_factory=list)
    # Agent and status.
    renewals: list[tuple[str, int]] = field(default_factory=list)
    lookups: list[Lookup] = field(default_factory=list)
    # Node, and from when to when it was not running.
    deaths: list[tuple[int, float, float]] = field(default_factory=list)
    # Position and listing of each node at the end. The first is a node that was started afterwards.
    ends: list[tuple[int, Listing]] = field(default_factory=list)


def no_acknowledged_write_is_lost(history: History) -> list[str]:
    possible: dict[str, set[str | None]] = {}
    for write in history.writes:
        if write.acknowledged:
            possible[write.agent] = {write.version}
        else:
            possible.setdefault(write.agent, {None}).add(write.version)
    stored = history.ends[0][1]
    breaches = [
        f"{agent} ends as {stored.get(agent)}, not one of {versions}"
        for agent, versions in possible.items()
        if stored.get(agent) not in versions
    ]
    # A later write would hide the loss of an earlier one, but the log does not.
    logged = {(event.position, event.agent, event.version) for feed in history.feeds for event in feed}
    placed = [write for write in history.writes if write.position is not None]
    return breaches + [f"the log lacks {w}" for w in placed if (w.position, w.agent, w.version) not in logged]


def all_nodes_converge(history: History) -> list[str]:
    return [
        f"node {n} ends at {end}, not {history.ends[0]}" for n, end in enumerate(history.ends) if end != history.ends[0]
    ]


def no_watcher_sees_a_gap(history: History) -> list[str]:
    """Every change in a run concerns an agent that the watchers see, so each gets every position once."""
    end, stored = history.ends[0]
    breaches = list(history.refusals)
    for n, feed in enumerate(history.feeds):
        positions, wanted = [event.position for event in feed], list(range(history.start + 1, end + 1))
        if positions != wanted:
            breaches.append(f"watcher {n} got repeats, disorder, or a gap at {sorted(set(wanted) - set(positions))}")
        replayed = history.first_listing | {event.agent: event.version for event in feed}
        if {agent: version for agent, version in replayed.items() if version} != stored:
            breaches.append(f"the events of watcher {n} do not lead to the stored state")
    return breaches


def no_live_lease_is_evicted(history: History) -> list[str]:
    held = {agent for agent, _ in history.renewals}
    refused = {f"a renewal of {agent} got {status}" for agent, status in history.renewals if status not in (200, 503)}
    events = [event for feed in history.feeds for event in feed]
    return sorted(
        refused | {f"{e.agent} expired at {e.position}" for e in events if e.reason == "expired" and e.agent in held}
    )


def lookups_on_surviving_nodes_never_fail(history: History) -> list[str]:
    def met_death(lookup: Lookup) -> bool:
        return any(
            node == lookup.node and lookup.began < to and since < lookup.ended for node, since, to in history.deaths
        )

    return [
        f"node {lookup.node}: {lookup.failure}"
        for lookup in history.lookups
        if lookup.failure and not met_death(lookup)
    ]


CHECKERS: list[Callable[[History], list[str]]] = [
    no_acknowledged_write_is_lost,
    all_nodes_converge,
    no_watcher_sees_a_gap,
    no_live_lease_is_evicted,
    lookups_on_surviving_nodes_never_fail,
]
