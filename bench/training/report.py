#!/usr/bin/env python3
"""Tests and times Rote on a GPU from an unpacked bundle, and writes one Markdown report.

All that is not timed runs at once, and then each timed part runs alone. A part that fails or times
out is reported, and the rest go on. Exits 1 if any part failed or missed a target.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUNDLE = HERE.parent.parent
PARTS = ["tests", "sanitize", "models", "compiled", "profile", "fashion-mnist", "bench"]
TOTAL_SECONDS = 470
UNTIMED_SECONDS = 200
MAX_LOSS_DIFFERENCE = 0.02

Section = tuple[bool, str]  # Whether it passed, and its text.


class Job:
    """A command that runs in the background, with its output in a temporary file."""

    def __init__(self, *command: str | Path) -> None:
        self.log = tempfile.NamedTemporaryFile("w")  # noqa: SIM115
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=self.log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def read_output(self) -> str:
        return Path(self.log.name).read_text(errors="replace")

    def wait_until_ready(self, deadline: float) -> None:
        """For peer.py with --wait. A process that is not ready by the deadline is killed."""
        while self.process.poll() is None and "ready\n" not in self.read_output():
            if time.monotonic() > deadline:
                self.finish(deadline)
            time.sleep(0.2)

    def finish(self, deadline: float) -> Section:
        """Closes the command's input, and waits for it."""
        try:
            self.process.communicate(timeout=max(0.1, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            return False, self.read_output() + "\ntimed out"
        return self.process.returncode == 0, self.read_output()


def quote(section: Section, max_lines: int = 400) -> Section:
    passed, text = section
    return passed, "```text\n" + "\n".join(text.splitlines()[-max_lines:]) + "\n```"


def compare_models(outputs: list[str], targets: dict[str, list[float]]) -> Section:
    """`outputs` have lines of time_models and peer.py, and of their errors."""
    lines = [line for output in outputs for line in output.splitlines() if line != "ready"]
    rows = {
        (fields[0], fields[1]): [float(field) for field in fields[2:]]
        for fields in (line.split("\t") for line in lines)
        if len(fields) == 8
    }
    table = [
        "| model | Rote ms | PyTorch ms | speed-up | target | compiled and graphed ms "
        "| Rote MiB | PyTorch MiB | loss difference | missed |",
        "|" + "---|" * 10,
    ]
    passed = True
    for model, (speed_up, memory_ratio) in targets.items():
        ours, theirs = rows.get((model, "rote-eager")), rows.get((model, "torch-eager"))
        if not ours or not theirs:
            table.append(f"| {model} |{' |' * 8} no result |")
            passed = False
            continue
        differences = [abs(a / b - 1) for a, b in zip(ours[3:], theirs[3:], strict=True)]
        checks = {
            "speed": theirs[0] / ours[0] >= speed_up,
            "memory": ours[2] / max(theirs[2], 1) <= memory_ratio,
            "loss": all(difference <= MAX_LOSS_DIFFERENCE for difference in differences),
        }
        passed &= all(checks.values())
        graphed = rows.get((model, "torch-graphed"))
        table.append(
            f"| {model} | {ours[0]:.2f} | {theirs[0]:.2f} | {theirs[0] / ours[0]:.2f} "
            f"| {speed_up:g} | {f'{graphed[0]:.2f}' if graphed else ''} | {ours[2]:.0f} "
            f"| {theirs[2]:.0f} | {max(differences):.2%} "
            f"| {', '.join(name for name, holds in checks.items() if not holds)} |"
        )
    columns = "model, mode, ms per step, seconds for the first step, peak MiB, first three losses"
    return passed, "\n".join([*table, "", quote((True, "\n".join([columns, *lines])))[1]])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the report's file")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--models", nargs="+", help="default: all of targets.tsv")
    args = parser.parse_args()
    start = time.monotonic()
    lines = (line.split("\t") for line in (HERE / "targets.tsv").read_text().splitlines()[1:])
    targets = {
        model: [float(limit) for limit in limits]
        for model, *limits in lines
        if model in (args.models or [model])
    }
    time_models = BUNDLE / "bin/time_models"
    peer = (sys.executable, HERE / "peer.py")
    failed = []

    def add_section(title: str, section: Section) -> None:
        status = f"{'passed' if section[0] else 'FAILED'} at {time.monotonic() - start:.0f} s"
        print(f"{title}: {status}", flush=True)
        failed.extend([] if section[0] else [title])
        with args.output.open("a") as report:
            report.write(f"## {title}: {status}\n\n{section[1]}\n\n")

    def start_part(name: str) -> Job:
        return Job(BUNDLE / "run", "--part", name)

    def run_timed(job: Job, seconds: float) -> Section:
        return job.finish(min(time.monotonic() + seconds, start + TOTAL_SECONDS))

    args.output.write_text("# Rote on a GPU\n\n")
    add_section("machine", quote(run_timed(start_part("describe"), 20)))

    checks = {
        part: start_part(name)
        for part, name in [("tests", "gpu-tests"), ("sanitize", "sanitize")]
        if part in args.parts
    }
    # These fill the kernel cache, and build the benchmark's peer.
    warm_ups = [start_part("warm-bench")] if "bench" in args.parts else []
    if "models" in args.parts:
        warm_ups.append(Job(time_models, "eager", *targets))
    compiled = [
        Job(*peer, "graphed", model, "--wait") for model in targets if "compiled" in args.parts
    ]
    deadline = start + UNTIMED_SECONDS
    for part, job in checks.items():
        add_section(part, quote(job.finish(deadline)))
    for job in warm_ups:
        job.finish(deadline)
    for job in compiled:
        job.wait_until_ready(deadline)

    def time_models_and_peer() -> Section:
        outputs = [run_timed(job, 20)[1] for job in compiled]
        outputs.append(run_timed(Job(*peer, "eager", *targets), 80)[1])
        outputs += [run_timed(Job(time_models, "eager", model), 30)[1] for model in targets]
        return compare_models(outputs, targets)

    def profile_models() -> Section:
        ours = run_timed(Job(time_models, "profile", *targets), 40)
        theirs = run_timed(Job(*peer, "profile", *targets), 60)
        return quote((ours[0] and theirs[0], ours[1] + theirs[1]), 1000)

    timed_parts: dict[str, Callable[[], Section]] = {
        "models": time_models_and_peer,
        "fashion-mnist": lambda: quote(run_timed(start_part("fashion-mnist"), 40), 30),
        "bench": lambda: quote(run_timed(start_part("gpu-bench"), 120)),
        "profile": profile_models,
    }
    os.environ.setdefault("ROTE_BENCH_ROUNDS", "1")
    for part, run_part in timed_parts.items():
        if part in args.parts:
            add_section(part, run_part())
    print(f"wrote {args.output}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
