#!/usr/bin/env bash
# The examples that need no download learn their tasks.
set -euo pipefail
pinn=$1 ppo=$2 sparse=$3

"$pinn" | tail -n 1 | grep 'largest error 0\.00'
"$ppo" | tail -n 1 | grep -E 'stands for [45][0-9]{2} steps'
"$sparse" <(awk 'BEGIN { for (i = 0; i < 5000; ++i) print i % 2 * 2 - 1, 1 + i % 50 ":1", 99 + i % 7 ":0.5" }') |
  tail -n 1 | grep 'accuracy 1\.000'
