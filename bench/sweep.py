#!/usr/bin/env python3
"""Benchmark every op against the peers, and list the worst rows first.

Each row is compared with the fastest peer on that row. Exits 1 if a target is missed, or if a
row is missing or disagrees with the peers' result.
"""

import statistics
import sys
from collections import defaultdict

from compare import (
    checks_match,
    find_fastest_peer,
    make_argument_parser,
    median_seconds,
    run_comparison,
)

MIN_MEAN_SPEED_UP = 2.0
MIN_ROW_SPEED_UP = 0.9


def main() -> int:
    options = make_argument_parser(__doc__).parse_args()
    ours, peers = run_comparison(options)
    rows = []
    wrong = []
    for name in peers[0]:
        best = find_fastest_peer(peers, name)
        if name not in ours or not all(
            checks_match(checks, best[0][1]) for _, checks in ours[name]
        ):
            wrong.append(name)
        else:
            mine, theirs = median_seconds(ours[name]), median_seconds(best)
            rows.append((theirs / mine, name, mine, theirs))
    print(f"{'row':68}{'rote us':>11}{'best peer us':>14}{'speed-up':>10}")
    groups = defaultdict(list)
    for speed_up, name, mine, theirs in sorted(rows):
        print(f"{name:68}{mine * 1e6:11.3f}{theirs * 1e6:14.3f}{speed_up:10.2f}")
        for group in ("all", *name.split("/")[2:]):
            groups[group].append(speed_up)
    for group, speed_ups in sorted(groups.items()):
        slow = sum(speed_up < MIN_ROW_SPEED_UP for speed_up in speed_ups)
        mean = statistics.geometric_mean(speed_ups)
        print(
            f"{group:11} geometric mean {mean:5.2f}; "
            f"{slow} of {len(speed_ups)} under {MIN_ROW_SPEED_UP}"
        )
    for name in wrong:
        print(f"{name} is WRONG or missing")
    meets_targets = (
        rows
        and statistics.geometric_mean(groups["all"]) >= MIN_MEAN_SPEED_UP
        and min(rows)[0] >= MIN_ROW_SPEED_UP
    )
    return 0 if meets_targets and not wrong else 1


if __name__ == "__main__":
    sys.exit(main())
