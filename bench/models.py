"""Benchmarks the GPT-2 and ResNet-18 examples against PyTorch, and checks that results match.

Each side runs in a process of its own. PyTorch runs with its usual malloc and with one that keeps
freed memory, and its best time and lowest peak count. Exits 1 if a row misses its target.
"""

import argparse
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from compare import PEER_ENV

HERE = Path(__file__).resolve().parent
TEXT = str(HERE.parent / "docs" / "architecture.md")
TUNING = ["gpt2", "--text", TEXT, "--steps=10", "--tokens=0"]

# The example's command, the minimum speed-up, and the relative tolerance for the losses.
ROWS = {
    "models/gpt2-float32": (TUNING, 1.4, 1e-3),
    "models/gpt2-bfloat16": ([*TUNING, "--bfloat16"], 1.4, 2e-2),
    "models/gpt2-generate": (["gpt2", "--tokens=100", "--temperature=0"], 1.3, 0),
    "models/resnet18": (["resnet", "pictures", "--fine-tune", "--epochs=5"], 1.5, None),
}


@dataclass
class Run:
    milliseconds: float
    megabytes: float
    losses: list[float]
    text: str


def run(command: list[str], env: dict[str, str] | None = None) -> Run:
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{command} failed")
    times = [float(time) for time in re.findall(r" in ([\d.]+) ms", output)]
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    text = "" if losses else output.rpartition(" tokens in ")[0]
    return Run(statistics.median(times[2:] or times), usage.ru_maxrss / 1024, losses, text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", required=True, type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("rows", nargs="*", help="prefixes of row names; default: all")
    args = parser.parse_args()
    peer = [sys.executable, "-B", str(HERE / "models_peer.py")]
    meets_targets = True
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        subprocess.run([*peer, "check", str(args.examples)], check=True)
        print(f"{'row':22} rote ms  PyTorch ms  speed-up  target  rote MiB  PyTorch MiB")
        for name, (command, target, tolerance) in ROWS.items():
            if not name.startswith(tuple(args.rows) or ""):
                continue
            example = [str(args.examples / command[0]), *command[1:]]
            rounds = [
                (run(example), run(peer + command), run(peer + command, PEER_ENV))
                for _ in range(args.rounds)
            ]
            sides = list(zip(*rounds, strict=True))
            time, *times = (statistics.median(r.milliseconds for r in side) for side in sides)
            peak, *peaks = (max(r.megabytes for r in side) for side in sides)
            ours, theirs, _ = rounds[0]
            # The two sides shuffle and flip images differently.
            agrees = ours.text == theirs.text and all(
                tolerance is None or math.isclose(a, b, rel_tol=tolerance)
                for a, b in zip(ours.losses, theirs.losses, strict=True)
            )
            ratio = min(times) / time
            meets_targets &= agrees and ratio >= target and peak <= min(peaks)
            metrics = f"{time:8.1f}{min(times):12.1f}{ratio:10.2f}{target:8}"
            metrics += f"{peak:10.0f}{min(peaks):13.0f}"
            print(f"{name:22}{metrics}{'' if agrees else '  WRONG'}", flush=True)
    return 0 if meets_targets else 1


if __name__ == "__main__":
    sys.exit(main())
