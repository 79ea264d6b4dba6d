# shellcheck shell=bash disable=SC2154
# Part of ./dev: the stress tests at full size, and the suite under sanitizers.

# under_sanitizers NAME LIST. Only this CPU's vector code is built, which takes a third of the time.
under_sanitizers() {
  local directory=$build/sanitized-$1
  [[ -f $directory/build.ninja ]] ||
    quietly meson setup "$directory" "$root" -Db_sanitize="$2" -Db_lundef=false -Doptimization=1 -Dtests=enabled -Dexamples=disabled \
      -Dcuda=disabled "-Dcpp_args=-g1 -march=native -DHWY_COMPILE_ONLY_STATIC -fno-sanitize-recover=all"
  ninja -C "$directory" tests/rote_tests tests/stress/rote_stress >&2
  export ROTE_LOG=error ROTE_TEST_THREADS=4 ASAN_OPTIONS=allocator_may_return_null=1
  export TSAN_OPTIONS="allocator_may_return_null=1 die_after_fork=0 suppressions='$root/tests/stress/tsan.supp'"
  "$directory/tests/rote_tests"
  # Sanitizers have a heap of their own.
  "$directory/tests/stress/rote_stress" --test-suite-exclude=heap
}

stress() {
  local part
  configure
  (($# > 0)) || set -- full address thread
  for part in "$@"; do
    case $part in
      full)
        compile tests/stress/rote_stress
        ROTE_LOG=error ROTE_STRESS=full "$build/tests/stress/rote_stress" --duration
        ;;
      address) (under_sanitizers address address,undefined) ;;
      thread) (under_sanitizers thread thread) ;;
      *) die "stress takes full, address and thread, not '$part'" ;;
    esac
  done
}
