# shellcheck shell=bash disable=SC2154
# Part of ./dev: the ways to install Rote that take too long for `./dev test`. Each works in an empty
# directory outside the checkout, where `user` is a project with a training program.

try_clang() {
  use_mpi
  compile all
  make_environment "$root/tools/dev/environments/lint.yml"
  quietly meson configure "$build" --prefix /usr/local
  quietly "$root/tests/packaging/install_test.sh" "$root" "$build" /usr/local lib "$environment/bin/clang++"
}

try_subproject() {
  mkdir user/subprojects
  cat >user/subprojects/rote.wrap <<END
[wrap-git]
url = file://$root
revision = $(git -C "$root" rev-parse HEAD)
depth = 1

[provide]
dependency_names = rote
END
  quietly meson setup user/build user --force-fallback-for rote -Drote:cuda=disabled -Drote:optimization=0
  quietly ninja -C user/build
  user/build/train
}

try_archive() {
  configure
  rm -rf "$build/meson-dist"
  quietly meson dist -C "$build" --no-tests --allow-dirty
  mkdir rote
  tar -xf "$build"/meson-dist/*.tar.xz -C rote --strip-components 1
  quietly meson setup rote/build rote --prefix "$PWD/installed" --libdir lib -Dwerror=true \
    -Dcuda=disabled -Dtests=disabled -Dexamples=disabled
  quietly meson install -C rote/build
  rm -r rote
  quietly meson setup user/build user --pkg-config-path "$PWD/installed/lib/pkgconfig"
  quietly ninja -C user/build
  user/build/train
}

# The recipe's own test builds the training program, in a fresh environment with the package.
try_conda() {
  make_environment "$root/tools/dev/environments/packages.yml"
  quietly git clone "$root" rote
  quietly env -u PKG_CONFIG_PATH -u CMAKE_PREFIX_PATH PATH="$environment/bin:/usr/bin:/bin" rattler-build build \
    --recipe rote/tools/packaging/conda --channel conda-forge --output-dir output
  mkdir -p "$build/conda"
  cp -v output/linux-64/rote-*.conda "$build/conda"
}

packages() {
  (($# > 0)) || set -- clang subproject archive conda
  local route
  for route in "$@"; do
    declare -F "try_$route" >/dev/null || die "the routes are clang, subproject, archive and conda, not '$route'"
  done
  activate_toolchain
  for route in "$@"; do
    say "trying $route"
    (
      directory=$(mktemp -d)
      trap 'rm -rf "$directory"' EXIT
      cd "$directory" || exit
      cp -r "$root/tests/packaging/user" .
      "try_$route"
    )
    say "$route passed"
  done
}
