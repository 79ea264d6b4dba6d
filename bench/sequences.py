#!/usr/bin/env python3
"""Benchmark fuse and capture against eager Rote, eager LibTorch, torch.compile and jax.jit."""

import shlex
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from compare import (
    PEER_ENV,
    Samples,
    checks_match,
    find_fastest_peer,
    make_argument_parser,
    median_seconds,
    run,
    run_comparison,
)

COMPILERS = ["torch.compile", "jax.jit"]
# A row, a baseline, and the minimum speed-up over that baseline.
TARGETS = [
    ("chain-16m", "LibTorch", 4),
    ("chain-16m", "torch.compile", 1),
    ("chain-16m", "jax.jit", 1),
    ("tiny", "jax.jit", 3),
]
MAX_FIRST_CALL_SECONDS = 1e-3


def main() -> int:
    parser = make_argument_parser(__doc__)
    parser.add_argument("--python", required=True, help="an interpreter that has PyTorch and JAX")
    args = parser.parse_args()
    ours, peers = run_comparison(args)
    compiled: dict[str, Samples] = {name: defaultdict(list) for name in COMPILERS}
    for name, samples in compiled.items():
        command = shlex.join([args.python, str(Path(__file__).with_name("sequences_peer.py"))])
        with tempfile.TemporaryDirectory() as cache_directory:
            for _ in range(args.rounds):
                run(
                    command,
                    [name],
                    PEER_ENV | {"TORCHINDUCTOR_CACHE_DIR": cache_directory},
                    samples,
                )

    failures = []
    columns = ["Rote", "eager Rote", "LibTorch", *COMPILERS]
    print(f"{'microseconds':20}" + "".join(f"{column:>15}" for column in columns))
    for name in (name for name in list(ours) if not name.startswith("eager/")):
        row = name.removeprefix("cached/")
        peer = find_fastest_peer(peers, name)
        all_samples = [ours[name], ours.get("eager/" + row), peer]
        all_samples += [samples.get(name) for samples in compiled.values()]
        times = {c: median_seconds(s) for c, s in zip(columns, all_samples, strict=True) if s}
        cells = (f"{times[c] * 1e6:15.2f}" if c in times else f"{'':15}" for c in columns)
        print(f"{row:20}" + "".join(cells))
        if peer and not all(checks_match(checks, peer[0][1]) for _, checks in ours[name]):
            failures.append(f"{row} WRONG")
        if row == "first-call" and times["Rote"] > MAX_FIRST_CALL_SECONDS:
            failures.append("the first call takes over 1 ms")
        for target_row, baseline, minimum in TARGETS:
            if target_row == row and times[baseline] / times["Rote"] < minimum:
                failures.append(
                    f"{row} over {baseline} {times[baseline] / times['Rote']:.2f}<{minimum}"
                )
    print("; ".join(failures) or "all targets hold")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
