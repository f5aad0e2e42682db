"""Starting a node that holds a million agents."""

import os
import shutil
import tempfile
import time
from pathlib import Path

import fleet
from load import medians, report
from lookups import KINDS, lookups
from processes import callsign

AGENTS = 1_000_000
AT_ONCE = 20_000


def million() -> None:
    """Registering them takes minutes, so MILLION_DIR can name a folder that keeps them for the next run."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = os.environ.get("MILLION_DIR", scratch)
        with callsign(folder) as registry:
            for first in range(registry.get("/v1/status")["agents"] // AT_ONCE * AT_ONCE, AGENTS, AT_ONCE):
                registry.load(range(first, first + AT_ONCE))
        database = Path(folder) / "callsign.db"
        with database.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        with callsign(folder) as registry:
            report("Seconds from start to ready, with the database only on disk (target: 30)", registry.ready_seconds)
        with database.open("rb") as file, open(os.devnull, "wb") as nowhere:
            shutil.copyfileobj(file, nowhere)
        with callsign(folder) as registry:
            report("The same with it in the page cache (target: 30)", registry.ready_seconds)
            registry.call("GET", f"/v1/resolve?agent={fleet.name(AGENTS - 1)}")
            registry.wait_for_index()
            report("Seconds until searches are answered", time.monotonic() - registry.started)
            rate = medians(lookups(registry, AGENTS))
            for what, kind in KINDS.items():
                report(what, rate[f"{kind} {AGENTS}"])
            report("Resident MB (target: 2,500)", registry.megabytes())
            report("Resident MB at the most", registry.megabytes("VmHWM"))
