#!/usr/bin/env python3
"""Builds the profile `dist` with profile-guided optimisation: once to count what runs, and again for those counts.

It needs Python 3.11, and the llvm-profdata of Rust's own LLVM: `rustup component add llvm-tools`."""

import argparse
import json
import os
import shutil
import subprocess
from pathlib import Path

from training import train

ROOT = Path(__file__).resolve().parents[1]


def output(*command: str) -> str:
    return subprocess.check_output(command, cwd=ROOT, text=True).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="in place of `cargo build --locked`")
    host = output("rustc", "--print", "host-tuple")
    # With a named target, build scripts and macros are compiled once, without the flags.
    command = [*(parser.parse_args().command or ["cargo", "build", "--locked"]), "--profile", "dist", "--target", host]
    tools = Path(output("rustc", "--print", "target-libdir")).with_name("bin")
    if not (profdata := shutil.which("llvm-profdata", path=tools) or shutil.which("llvm-profdata")):
        parser.error("llvm-profdata is missing: run `rustup component add llvm-tools`")
    target = Path(json.loads(output("cargo", "metadata", "--format-version=1", "--no-deps"))["target_directory"])
    counts, program = target / "pgo", target / host / "dist/callsign"

    def build(command: list[str], *flags: str) -> None:
        subprocess.run(command, cwd=ROOT, env=os.environ | {"CARGO_ENCODED_RUSTFLAGS": "\x1f".join(flags)}, check=True)

    count = f"-Cprofile-generate={counts}"
    if command[0] == "maturin":
        # The counts fit only a build by the same command. Zig cannot link the counters, so this wheel is not portable.
        build([*command, "--auditwheel", "skip"], count, "-Clinker=cc")
    else:
        build(command, count)
    shutil.rmtree(counts, ignore_errors=True)
    train(str(program))
    # What the training leaves out, such as inference and TLS, must not count as cold and be optimised for size.
    merged = counts / "merged.profdata"
    subprocess.run([profdata, "merge", "--sparse", "--output", merged, *counts.glob("*.profraw")], check=True)
    build(command, f"-Cprofile-use={merged}", "-Cllvm-args=-pgso=false")
    print(program)


if __name__ == "__main__":
    main()
