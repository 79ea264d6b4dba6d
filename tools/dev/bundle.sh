# shellcheck shell=bash disable=SC2154
# Part of ./dev: packs the tests and benchmarks for a machine that has only NVIDIA's driver, CUDA 13
# and PyTorch.

bundle() {
  configure
  has_cuda_backend || die "the bundle needs the CUDA backend; see docs/cuda.md"
  local programs=(tests/rote_tests tests/cuda/rote_cuda_tests bench/{main,unseen,modules,sequences,sweep,training/time_models} examples/fashion_mnist)
  compile librote_cuda.so bench/training/libkernel_times.so "${programs[@]}"
  find_fashion_mnist
  make_environment "$root/tools/dev/environments/bundle.yml"

  local directory=$build/rote-bundle archive=$build/rote-bundle.tar.xz file
  rm -rf "$directory"
  mkdir -p "$directory"/{bin,lib,tools,data,bench/training}
  cp "${programs[@]/#/$build/}" "$directory/bin"
  cp -L "$build/librote.so.0" "$build/librote_cuda.so" "$directory/lib"
  cp "$build/bench/training/libkernel_times.so" "$directory/tools"
  cp "$fashion_mnist"/*.gz "$directory/data"
  # NVIDIA's libraries and the C library are the other machine's own.
  ldd "${programs[@]/#/$build/}" "$build/librote_cuda.so" |
    awk -v own="$toolchain/" 'index($3, own) == 1 { print $3 }' | sort -u |
    xargs -d '\n' cp -L --force --target-directory "$directory/lib"
  for file in "$directory"/{bin,lib,tools}/*; do
    strip --strip-unneeded "$file"
    # shellcheck disable=SC2016
    "$environment/bin/patchelf" --set-rpath '$ORIGIN/../lib' "$file"
  done
  cp "$root"/bench/{*.h,{main,unseen,modules,sequences,sweep}.cpp,{compare,sweep,sequences_peer}.py,*.tsv} "$directory/bench"
  cp "$root"/bench/training/{report.py,peer.py,targets.tsv} "$directory/bench/training"
  cp "$root/tools/dev/bundle/run" "$root/LICENSE" "$directory"

  tar -C "$build" -c rote-bundle | "$environment/bin/xz" --threads=0 -1 >"$archive"
  local megabytes=$(($(stat -c %s "$archive") / 1000000))
  ((megabytes < 55)) || die "$archive has $megabytes MB, and must stay under 55"
  say "wrote $archive ($megabytes MB); unpack it and start with rote-bundle/run"
}
