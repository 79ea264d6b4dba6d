#!/usr/bin/env bash
# Copies Rote's headers into a directory and compiles them there as a Clang module, which loads
# quickly. A module refers to its headers by relative paths, so the directory is relocatable.
set -euo pipefail
shell=$1 compiler=$2 headers=$3 prelude=$4 directory=$5

rm -rf "$directory"
mkdir -p "$directory"
cp -r "$headers" "$prelude" "$directory"
{
  echo 'module Rote {'
  # The X-macro lists are included repeatedly, so they are excluded from the module.
  (cd "$directory" && grep -rl --include='*.h' '^#pragma once' -- * | sort | sed 's/.*/  header "&"/')
  echo '  export *'
  echo '}'
} >"$directory/rote.modulemap"

# For completion, which needs the names that macros generate.
(cd "$directory" && "$compiler" -std=c++20 -E -I. -x c++ - <<<'#include <rote/extend.h>') |
  awk '/^# [0-9]/ { is_rotes = $3 ~ /^"(\.\/)?rote\// } is_rotes && !/^#/' >"$directory/expanded_headers.txt"

if ! output=$("$shell" --compile-module 2>&1) || [[ ! -f $directory/Rote.pcm ]]; then
  echo "$output" >&2
  rm -rf "$directory"
  exit 1
fi
rm -f "$directory"/modules.*
