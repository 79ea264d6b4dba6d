# shellcheck shell=bash disable=SC2154
# Part of ./dev: the formatters and linters.

# Sets `linters` and `cpp_files`.
find_linters() {
  make_environment "$root/tools/dev/environments/lint.yml"
  linters=$environment/bin
  cd "$root" || exit
  mapfile -t cpp_files < <(find . \( -name 'build*' -o -name subprojects \) -prune -o \( -name '*.cpp' -o -name '*.h' -o -name '*.cu' \) -printf '%P\n')
}

# Sets `clang_options`, with which clang finds the toolchain's standard library.
find_clang_options() {
  activate_toolchain
  clang_options=("--gcc-install-dir=$(dirname "$(c++ -print-libgcc-file-name)")" "--sysroot=$(c++ -print-sysroot)")
}

print_api_reference() {
  find_linters
  find_clang_options
  "$linters/python" -B tools/api_reference.py "${clang_options[@]}" -resource-dir "$("$linters/clang" -print-resource-dir)"
}

format() {
  find_linters
  "$linters/clang-format" -i "${cpp_files[@]}"
  "$linters/ruff" format --quiet .
}

lint() {
  find_linters
  "$linters/clang-format" --dry-run --Werror "${cpp_files[@]}"
  "$linters/shellcheck" --external-sources dev .ci/run tools/dev/bundle/run tests/*/*.sh tools/*/*.sh
  "$linters/ruff" format --check .
  "$linters/ruff" check .
  "$linters/mypy"
  print_api_reference | diff docs/api.md - || die "docs/api.md is out of date; run ./dev reference"
  find_clang_options
  use_all_parts
  # Vector code is the same text for every target, so one target is enough to lint it.
  local unbuilt='^$'
  has_cuda_backend || unbuilt='/cuda/|^bench/training/(dry_run|emulated_models|kernel_|miniature_)'
  printf '%s\n' "${cpp_files[@]}" | grep '\.cpp$' | grep -Ev "$unbuilt" |
    xargs -P "$(nproc)" -n 1 "$linters/clang-tidy" -p "$build" --quiet \
      "${clang_options[@]/#/--extra-arg=}" --extra-arg=-Wno-unknown-warning-option \
      --extra-arg="-isystem$toolchain/include" --extra-arg=-fno-caret-diagnostics --extra-arg=-DHWY_COMPILE_ONLY_STATIC
  say "lint passed"
}
