#!/usr/bin/env python3
"""Builds Callsign for release and measures it. Needs Linux and the tools that docs/performance.md lists."""

import argparse
import os
import resource
import subprocess

from applying import applying
from client_overhead import clients
from deliveries import watchers, webhooks
from hybrid import hybrid, vectors
from isolation import isolation
from kubernetes import kubernetes
from leases import leases
from limits import limits
from lookups import beside_build, beside_consul, narrow_fleet, pages, scale
from million import million
from postgres import postgres
from probing import probing
from processes import RELEASE
from soak import soak
from stress import stress

from gateway import gateway, gateway_streams

LOOKUPS = (beside_consul, beside_build, scale, narrow_fleet, million)
MEASURES = (isolation, postgres, pages, probing, leases, hybrid, vectors, limits, soak)
FEATURES = (gateway, gateway_streams, stress, kubernetes, clients, webhooks, watchers, applying)
PARTS = {part.__name__: part for part in (*LOOKUPS, *MEASURES, *FEATURES)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all but beside_build by default"
    )
    chosen = parser.parse_args().parts or [name for name in PARTS if name != "beside_build"]
    if unknown := set(chosen) - set(PARTS):
        parser.error(f"there is no part {', '.join(unknown)}")
    if "CALLSIGN_BIN" not in os.environ:
        subprocess.run(["cargo", "build", "--release", "--bins", "--examples"], cwd=RELEASE.parents[1], check=True)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    for name in chosen:
        print(f"\n{name}", flush=True)
        PARTS[name]()


if __name__ == "__main__":
    main()
