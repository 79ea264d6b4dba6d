#!/usr/bin/env bash
# usage: watchdog_test.sh MPIRUN... NCCL_TESTS
# A network error or a collective that never finishes must abort NCCL and end the job.
set -euo pipefail
command=("$@")

# expect_abort TEST_CASE MESSAGE
expect_abort() {
  local status=0 output
  output=$(timeout 60 "${command[@]}" --no-skip "--test-case=$1" 2>&1) || status=$?
  echo "$output"
  ((status != 0 && status != 124))
  grep -q "$2" <<<"$output"
  grep -q 'ncclCommAbort was called' <<<"$output"
}

expect_abort 'watchdog: a network error*' 'on rank 1, NCCL failed: remote process exited'
ROTE_DISTRIBUTED_TIMEOUT=5 expect_abort 'watchdog: a stuck*' 'rank 1 has waited 5 s for an NCCL collective'
