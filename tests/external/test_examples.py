"""The programs in examples/, with a peer on the official SDK that is announced only after they have started."""

import os
import subprocess
import time

import pytest
from support import ADMIN, BINARY, ROOT, run, tool

EXAMPLES = {
    "python": lambda: [tool("python", "sdk-1.0"), ROOT / "examples/find_peer.py"],
    "typescript": lambda: [ROOT / "node_modules/.bin/tsx", ROOT / "examples/find-peer.ts"],
}


@pytest.mark.parametrize("language", EXAMPLES)
def test_the_example_waits_for_a_private_peer_and_calls_it(language, registry, start_agent, stack):
    def start(command, token):
        env = os.environ | {"CALLSIGN_URL": registry.url, "CALLSIGN_TOKEN": token}
        process = stack.enter_context(subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True))
        stack.callback(process.kill)
        return process

    example = start([*EXAMPLES[language](), "repeat", "good morning"], registry.token("reader", "default"))
    peer = start_agent("1.0", skill="repeat")
    time.sleep(1)
    assert example.poll() is None
    start([BINARY, "announce", peer.url, "--visibility", "private"], ADMIN)

    assert example.communicate(timeout=60)[0] == "echo: good morning\n"
    assert example.returncode == 0
    assert peer.kill() == ["task"]


def test_the_examples_are_well_typed():
    run(tool("mypy"), "--strict", "--python-executable", tool("python", "sdk-1.0"), "examples", cwd=ROOT, timeout=300)
    run(ROOT / "node_modules/.bin/tsc", cwd=ROOT, timeout=300)
