# shellcheck shell=bash disable=SC2154
# Part of ./dev: finds or fetches Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research; MIT licence).

fashion_mnist_site=http://fashion-mnist.s3-website.eu-central-1.amazonaws.com
# As the publishers list them.
declare -A fashion_mnist_md5=(
  ["train-images-idx3-ubyte.gz"]=8d4fb7e6c68d591d4c3dfef9ec88bf0d
  ["train-labels-idx1-ubyte.gz"]=25c81989df183df01b3e8a0aad5dffbe
  ["t10k-images-idx3-ubyte.gz"]=bef4ecab320f06d8554ea6380940ec79
  ["t10k-labels-idx1-ubyte.gz"]=bb300cfdad3c16e7a12a480ee83cd310
)

has_fashion_mnist() {
  local name
  for name in "${!fashion_mnist_md5[@]}"; do
    [[ -f $1/$name ]] || return 1
  done
}

# Unpacks Debian's package without installing it, on package lists of its own, so that it needs no root.
unpack_debian_package() (
  command -v apt-get >/dev/null || exit 1
  work=$(mktemp -d "$cache/apt-XXXXXX")
  trap 'rm -rf "$work"' EXIT
  cd "$work" && mkdir -p lists/partial archives/partial || exit 1
  apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work")
  "${apt[@]}" update
  "${apt[@]}" download dataset-fashion-mnist && dpkg-deb --extract ./*.deb package &&
    mv package/usr/share/datasets/fashion-mnist/*.gz "$1"
) >/dev/null 2>&1

# Sets `fashion_mnist` to a directory with the four files.
find_fashion_mnist() {
  for fashion_mnist in /usr/share/datasets/fashion-mnist "$cache/fashion-mnist"; do
    has_fashion_mnist "$fashion_mnist" && return
  done
  say "fetching Fashion-MNIST into $fashion_mnist"
  mkdir -p "$fashion_mnist"
  unpack_debian_package "$fashion_mnist" && return
  local name
  for name in "${!fashion_mnist_md5[@]}"; do
    download "$fashion_mnist_site/$name" "$fashion_mnist/$name" md5sum "${fashion_mnist_md5[$name]}" ||
      die "could not fetch $name; pass a directory with the four files as --data DIR"
  done
}
