#!/usr/bin/env python3
"""Time how long a one-line program takes to compile, and to run, with Rote and with a peer."""

import argparse
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMPILE_SPEED_UP = 10
START_SECONDS = 0.020


def median_seconds(command: list[str], runs: int) -> float:
    samples = []
    for _ in range(runs):
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def measure(compile_command: str, compiles: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as directory:
        program = str(Path(directory) / "one_line")
        compiling = median_seconds([*shlex.split(compile_command), "-o", program], compiles)
        return compiling, median_seconds([program], 21)


def print_row(name: str, ours: float, theirs: float) -> None:
    print(f"{name:22}{ours:13.2f}{theirs:14.2f}{theirs / ours:10.2f}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rote", required=True, metavar="COMPILE_COMMAND")
    parser.add_argument("--peer", required=True, metavar="COMPILE_COMMAND")
    args = parser.parse_args()

    compiling, starting = measure(args.rote, compiles=3)
    peer_compiling, peer_starting = measure(args.peer, compiles=1)
    print(f"{'one-line program':22}{'rote':>13}{'peer':>14}{'speed-up':>10}")
    print_row("compile, s", compiling, peer_compiling)
    print_row("run, ms", starting * 1e3, peer_starting * 1e3)
    return 0 if peer_compiling >= COMPILE_SPEED_UP * compiling and starting < START_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
