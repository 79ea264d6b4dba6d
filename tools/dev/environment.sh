# shellcheck shell=bash disable=SC2154
# Part of ./dev: makes conda-forge environments in its cache directory.

micromamba_release=https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0
micromamba_sha256=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3

say() { echo "dev: $*" >&2; }

die() {
  say "$@"
  exit 1
}

# Shows a command's output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || {
    echo "$output" >&2
    die "this failed: $*"
  }
}

# download URL FILE CHECKSUM_PROGRAM CHECKSUM: the file appears only if it is whole.
download() {
  local url=$1 file=$2 program=$3 checksum=$4
  curl --fail --location --silent --show-error --connect-timeout 20 --output "$file.part" "$url" || return 1
  if [[ $("$program" <"$file.part") != "$checksum "* ]]; then
    rm "$file.part"
    die "$url does not have the expected checksum"
  fi
  mv "$file.part" "$file"
}

# Sets `installer`.
find_installer() {
  for installer in micromamba mamba conda "$cache/micromamba"; do
    command -v "$installer" >/dev/null && return
  done
  [[ $(uname -sm) == "Linux x86_64" ]] || die "install micromamba, mamba or conda first"
  say "fetching micromamba"
  download "$micromamba_release/micromamba-linux-64" "$installer" sha256sum "$micromamba_sha256" ||
    die "could not fetch micromamba; install it, mamba or conda first"
  chmod +x "$installer"
}

# Sets `environment` to a directory with what the given file lists. A changed file gets a new directory.
make_environment() {
  local file=$1
  environment=$cache/$(basename "$file" .yml)-$(sha256sum <"$file" | cut -c1-12)
  [[ -f $environment/.complete ]] && return
  mkdir -p "$cache"
  (
    flock 9
    [[ -f $environment/.complete ]] && exit
    find_installer
    say "installing ${file#"$root"/} into $environment"
    rm -rf "$environment"
    # The installers read these files in different ways, and conda would add the user's own channels.
    mapfile -t packages < <(sed -n '/^dependencies:/,$ s/^  - \([^ ]*\).*/\1/p' "$file")
    quietly "$installer" create --yes --prefix "$environment" --override-channels --channel conda-forge "${packages[@]}"
    touch "$environment/.complete"
  ) 9>"$cache/.lock"
}

# Sets `toolchain`, and makes builds use it and nothing of the shell's own.
activate_toolchain() {
  [[ -n ${toolchain:-} ]] && return
  make_environment "$root/environment.yml"
  toolchain=$environment
  unset CC CXX CPPFLAGS CXXFLAGS LDFLAGS LIBRARY_PATH CPATH CPLUS_INCLUDE_PATH
  export PATH=$toolchain/bin:$PATH
  export PKG_CONFIG_PATH=${PKG_CONFIG_PATH:+$PKG_CONFIG_PATH:}$toolchain/lib/pkgconfig:$toolchain/share/pkgconfig
  export CMAKE_PREFIX_PATH=$toolchain${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
  export CCACHE_DIR=${CCACHE_DIR:-$cache/ccache}
}

# conda-forge lacks the first of these, and cannot fit the others beside this PyTorch.
make_pytorch_environment() {
  make_environment "$root/tools/dev/environments/conformance.yml"
  quietly "$environment/bin/python" -m pip install expecttest==0.3.0 'transformers==5.*' 'tensorboard==2.*' pillow
}
