"""Runs a command with CALLSIGN_TEST_POSTGRES set to a PostgreSQL server that lasts as long."""

import os
import subprocess
import sys

from support import Postgres

with Postgres() as server:
    sys.exit(subprocess.call(sys.argv[1:], env=os.environ | {"CALLSIGN_TEST_POSTGRES": server.url}))
