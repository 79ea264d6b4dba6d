# shellcheck shell=bash disable=SC2154,SC2034
# Part of ./dev: what the CUDA backend needs besides NVIDIA's toolkit and cuDNN.

cudnn_frontend_version=1.36.0

# Sets `cuda_options` for Meson. conda-forge lacks cudnn-frontend's headers; NVIDIA's wheel has them.
find_cuda_options() {
  cuda_options=()
  command -v nvcc >/dev/null || [[ -x /usr/local/cuda/bin/nvcc ]] || return 0
  local directory=$cache/cudnn-frontend-$cudnn_frontend_version
  if [[ ! -d $directory ]]; then
    say "fetching cudnn-frontend"
    local draft
    draft=$(mktemp -d "$directory.XXXXXX")
    quietly python -m pip download --no-deps --only-binary=:all: --python-version 3.12 --dest "$draft" \
      "nvidia-cudnn-frontend==$cudnn_frontend_version"
    python -m zipfile --extract "$draft"/*.whl "$draft"
    find "$draft" -mindepth 1 -maxdepth 1 ! -name include -exec rm -r {} +
    mv -T "$draft" "$directory"
  fi
  make_environment "$root/tools/dev/environments/nvcc-host.yml"
  cuda_options=("-Dcudnn_frontend_dir=$directory/include" "-Dnvcc_host_compiler=$environment/bin/g++" ${CUDNN_PATH:+"-Dcudnn_dir=$CUDNN_PATH"})
}

has_cuda_backend() { grep -q '^build librote_cuda.so:' "$build/build.ninja"; }
