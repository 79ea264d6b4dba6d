#!/usr/bin/env bash
# Installs and moves the tree, then builds and runs programs on it through pkg-config and CMake.
set -euo pipefail
source_dir=$1 build_dir=$2 prefix=$3 libdir=$4
shift 4 # The remaining arguments are the compiler command.
directory=$(mktemp -d)
trap 'rm -rf "$directory"' EXIT

meson install -C "$build_dir" --no-rebuild --quiet --destdir "$directory/staged"
tree=$directory/moved
mv "$directory/staged$prefix" "$tree"
export PKG_CONFIG_PATH=$tree/$libdir/pkgconfig
unset LD_LIBRARY_PATH

# No installed file refers to the source or build tree, and the only compiler flags are include paths.
if grep -rF -e "$source_dir/" -e "$build_dir" "$tree/$libdir"/{pkgconfig,cmake}; then exit 1; fi
if readelf -d "$tree/$libdir"/*.so | grep -F "$build_dir"; then exit 1; fi
[[ -z $(pkg-config --cflags-only-other rote | tr -d ' ') ]]
strip -o "$directory/stripped" --strip-debug "$tree/$libdir/librote.so"
(($(stat -c %s "$directory/stripped") < 35000000))

# A C++ block with a main is a complete program, and a text block right after it is its expected output.
awk -v out="$directory" '
  /^```cpp/ { file = out "/sample" ++count ".cpp"; fresh = 1; next }
  /^```text/ { file = fresh ? out "/sample" count ".txt" : ""; fresh = 0; next }
  /^```/ { file = ""; next }
  file { print > file }
' "$source_dir/README.md" "$source_dir"/docs/*.md

cuda_emulator=$build_dir/tests/cuda/emulator/libcuda.so.1
ran=0
for sample in "$directory"/sample*.cpp; do
  package=rote header=rote/rote.h preload=
  if grep -q 'distributed::' "$sample"; then
    package=rote-distributed header=rote/distributed.h
    [[ -e $tree/$libdir/librote_distributed.so ]] || continue
  fi
  if grep -q 'cuda::' "$sample"; then
    preload=$cuda_emulator
    [[ -e $cuda_emulator ]] || continue
  fi
  if ! grep -q 'int main' "$sample"; then
    printf '#include <%s>\n#include "doc_context.h"\nint main() {\n%s\n}\n' "$header" "$(<"$sample")" >"$sample.wrapped"
    mv "$sample.wrapped" "$sample"
    touch "${sample%.cpp}.txt"
  fi
  read -ra flags < <(pkg-config --cflags --libs "$package")
  "$@" -std=c++23 -Wall -Wextra -Werror -I"$source_dir/tests/support" "$sample" "${flags[@]}" -o "$directory/program"
  mkdir "$sample.d"
  (cd "$sample.d" && ROTE_KERNEL_CACHE=$build_dir/tests/cuda/kernels LD_PRELOAD=$preload ../program) | diff - "${sample%.cpp}.txt"
  ran=$((ran + 1))
done
((ran >= 2))

cp -r "$source_dir/tests/packaging/user" "$directory/user"
cd "$directory/user"
CXX="$*" cmake -S . -B build -G Ninja -DCMAKE_PREFIX_PATH="$tree"
cmake --build build
build/train
[[ ! -e $tree/$libdir/librote_distributed.so ]] || build/ranks

"$tree/bin/cache-stats" --fail-under 0.5 -- build/train 2>&1 | grep Findings
[[ ! -e $tree/bin/rote-shell ]] || [[ $("$tree/bin/rote-shell" <<<'ones({3}).sum().item<int>()') == 3 ]]
