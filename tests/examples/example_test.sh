#!/usr/bin/env bash
# Runs the training example on a small synthetic dataset: dark images are class 0, bright ones class 1.
set -euo pipefail
example=$(realpath "$1")
shift # The remaining arguments are the example's options.
read -ra launcher <<<"${ROTE_TEST_LAUNCHER:-}"
directory=$(mktemp -d)
trap 'rm -rf "$directory"' EXIT

for split in train t10k; do
  {
    printf '\0\0\10\3\0\0\0\100\0\0\0\34\0\0\0\34'
    head -c $((32 * 784)) /dev/zero
    head -c $((32 * 784)) /dev/zero | tr '\0' '\377'
  } >"$directory/$split-images-idx3-ubyte"
  {
    printf '\0\0\10\1\0\0\0\100'
    head -c 32 /dev/zero
    head -c 32 /dev/zero | tr '\0' '\1'
  } | gzip >"$directory/$split-labels-idx1-ubyte.gz"
done

cd "$directory"
output=$("${launcher[@]}" "$example" --data "$directory" "$@")
echo "$output"
grep -q 'epoch [0-9]*/[0-9]* .* samples/s' <<<"$output"
grep -q '^plan  *9[0-9]\.' <<<"$output"
[[ $(tail -n 1 <<<"$output") == "test accuracy 1.0000" ]]

# Ctrl-C saves a checkpoint, and the next run resumes from it.
if [[ $* != *cuda* && ${#launcher[@]} == 0 ]]; then
  options=(--data "$directory" --epochs=250 --batch-size=4)
  "$example" "${options[@]}" --save uninterrupted.safetensors >/dev/null
  mkfifo progress
  "$example" "${options[@]}" >progress &
  { head -c 1 && kill -INT $! && cat; } <progress | grep 'run again to resume'
  "$example" "${options[@]}" --save resumed.safetensors | grep '^resuming'
  cmp uninterrupted.safetensors resumed.safetensors
fi

fails_with() {
  if output=$("${launcher[@]}" "$example" --data "$directory" 2>&1); then return 1; fi
  echo "$output"
  grep -q "$1" <<<"$output"
}
truncate -s 1000 "$directory/train-images-idx3-ubyte"
fails_with "train-images-idx3-ubyte' is not a valid IDX file"
rm "$directory/train-images-idx3-ubyte"
fails_with "cannot find train-images-idx3-ubyte"
