# shellcheck shell=bash disable=SC2154
# Part of ./dev: builds the programs in bench/ against Rote and two builds of LibTorch, and compares them.

# peer_command PEER NAME: sets `compile_command`, which builds bench/NAME.cpp and lacks only -o.
peer_command() {
  make_environment "$root/tools/dev/environments/$1.yml"
  compile_command=("$environment/bin/g++" -std=c++23 -O2 -DLIBTORCH "$root/bench/$2.cpp"
    -I"$environment/include" -I"$environment/include/torch/csrc/api/include"
    -L"$environment/lib" "-Wl,-rpath,$environment/lib" -ltorch_cpu -lc10)
}

# compare_with_libtorch NAME SCRIPT ARGUMENT...
compare_with_libtorch() {
  local name=$1 script=$2 peer program peers=()
  shift 2
  for peer in libtorch-mkl libtorch-openblas; do
    peer_command "$peer" "$name"
    program=$environment/rote-bench-$(cat "$root/bench/$name.cpp" "$root"/bench/*.h | sha256sum | cut -c1-12)
    if [[ ! -x $program ]]; then
      say "building bench/$name.cpp against $peer"
      quietly "${compile_command[@]}" -o "$program"
    fi
    peers+=(--peer "${program@Q}")
  done
  program=$build/bench/$name
  python -B "$root/bench/$script" --rote "${program@Q}" "${peers[@]}" --rounds "${ROTE_BENCH_ROUNDS:-3}" "$@"
}

# compare_at_random_sizes NAME ROW...
compare_at_random_sizes() {
  export ROTE_BENCH_SEED=${ROTE_BENCH_SEED:-$RANDOM}
  printf '\nAt sizes drawn from ROTE_BENCH_SEED=%s:\n' "$ROTE_BENCH_SEED"
  compare_with_libtorch "$1" compare.py --targets "$root/bench/$1.tsv" "${@:2}"
}

# compare_under_condition CONDITION: no step may fall behind LibTorch's.
compare_under_condition() {
  local status=0
  compare_with_libtorch main compare.py --condition "$1" step/ || status=1
  compare_at_random_sizes modules --condition "$1" || status=1
  return "$status"
}

compare_sequences() {
  make_pytorch_environment
  quietly "$environment/bin/python" -m pip install 'jax==0.*'
  compare_with_libtorch sequences sequences.py --python "$environment/bin/python"
}

compare_models() {
  compile examples/gpt2 examples/resnet
  make_pytorch_environment
  "$environment/bin/python" -B "$root/bench/models.py" --examples "$build/examples" --rounds "${ROTE_BENCH_ROUNDS:-3}" "$@"
}

compare_first_use() {
  local ours=(c++ -std=c++23 -O2 "$root/bench/one_line.cpp" -I"$root/include" -L"$build" "-Wl,-rpath,$build" -lrote)
  peer_command libtorch-openblas one_line
  echo
  python "$root/bench/first_use.py" --rote "${ours[*]@Q}" --peer "${compile_command[*]@Q}"
}

measure_scaling() {
  use_mpi
  compile bench/ranks
  "${mpirun[@]}" --bind-to core -n 2 "$build/bench/ranks"
}

# run_on_emulator PROGRAM ARGUMENT...: for the programs in bench/training/ that need no GPU.
run_on_emulator() {
  configure
  has_cuda_backend || die "this benchmark needs the CUDA backend, which this build lacks; see docs/cuda.md"
  compile "bench/training/$1" librote_cuda.so
  "$build/bench/training/$1" "${@:2}"
}

# Fails if a row misses its target.
bench() {
  [[ ${1:-} == @(models*|ranks|growth|dry-run|kernels) ]] || compile bench/{main,unseen,layers,modules,sequences,machine,sweep,sparse}
  case ${1:-} in
    "")
      local status=0
      compare_with_libtorch main compare.py || status=1
      printf '\nWith ROTE_CACHE=off, which is not held to the targets:\n'
      ROTE_CACHE=off compare_with_libtorch main compare.py call/ | sed '$d' || true
      compare_at_random_sizes unseen || status=1
      compare_at_random_sizes layers || status=1
      compare_at_random_sizes modules --least-mean 2 || status=1
      compare_at_random_sizes sparse || status=1
      compare_first_use || status=1
      echo
      compare_with_libtorch sweep sweep.py || status=1
      return "$status"
      ;;
    unseen* | layers* | sparse*) compare_at_random_sizes "${1%%/*}" "$@" ;;
    modules*) compare_at_random_sizes modules --least-mean 2 "$@" ;;
    one-thread | avx2 | shared) compare_under_condition "$1" ;;
    sequences) compare_sequences ;;
    machine) "$build/bench/machine" ;;
    models*) compare_models "$@" ;;
    sweep*) compare_with_libtorch sweep sweep.py "$@" ;;
    dry-run)
      local mode
      for mode in eager captured; do
        run_on_emulator dry_run "$mode" "$root/bench/training/${mode}_bounds.tsv" "${@:2}"
      done
      ;;
    kernels)
      [[ ${2:-} != tests ]] || set -- kernels --sources "$build/tests/cuda/kernel_sources"
      run_on_emulator kernel_report "${@:2}"
      ;;
    growth)
      compile bench/growth
      "$build/bench/growth" "${@:2}"
      ;;
    ranks) measure_scaling ;;
    first-use) compare_first_use ;;
    *) compare_with_libtorch main compare.py "$@" ;;
  esac
}
