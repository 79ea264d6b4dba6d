#!/usr/bin/env bash
# End-to-end tests: a job resumes on any number of ranks, and terminates when one rank fails.
set -euo pipefail
trainer=$(realpath "$1")
shift
mpirun=("$@")
directory=$(mktemp -d)
trap 'rm -rf "$directory"' EXIT
cd "$directory"

train() { timeout 60 "${mpirun[@]}" -n "$1" "$trainer" "${@:2}"; }

train 1 unbroken 14 >expected
(($(wc -l <expected) == 13))

train 2 moved 4 >/dev/null
train 3 moved 8 2>&1 >/dev/null | grep 'resuming after step 4'
train 1 moved 14 2>log | diff - expected
grep 'resuming after step 8' log

# expect_failure FAULT MESSAGE
expect_failure() {
  local status=0
  train 2 "$1" 14 "$1" >log 2>&1 || status=$?
  cat log
  ((status != 0 && status != 124))
  grep -q "$2" log
  train 2 "$1" 14 2>log | diff - expected
  grep 'resuming after step 4' log
}
expect_failure killed 'signal 9'
expect_failure throws 'a bad batch'
expect_failure leaves 'but rank 1 has the end of the program'
ROTE_DISTRIBUTED_TIMEOUT=3 expect_failure frozen 'rank 0 has waited 3 s for the others'

if ROTE_DISTRIBUTED_TIMEOUT=soon train 1 unused 1 2>log; then exit 1; fi
grep "ROTE_DISTRIBUTED_TIMEOUT is 'soon'" log
