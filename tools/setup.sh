# What the scripts in this folder share. Source it; it moves to the top of the checkout.
# shellcheck shell=bash disable=SC2034

set -euo pipefail
script=$(realpath "$0")
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# The presets and the toolchain files look for downloaded dependencies here too.
readonly cache=$HOME/.cache/doppio

# Debian 12's names for what the default build and its tests need. libunwind-dev is named because
# apt would let LLVM's stand in for it, which glog's package file does not accept.
readonly build_packages=(
  g++ cmake ninja-build protobuf-compiler libprotobuf-dev libgflags-dev libgoogle-glog-dev
  libunwind-dev libhwy-dev nlohmann-json3-dev libgtest-dev libgmock-dev
)

fail() {
  echo "$0: $*" >&2
  exit 1
}

# Prints the calling script's opening comment.
usage() {
  sed -n '2,/^$/s/^# \?//p' "$script"
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Installs those of the named Debian packages that are missing.
install_packages() {
  command -v apt-get >/dev/null || fail "this needs apt; docs/building.md covers other systems"
  local package missing=()
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  echo "Installing ${missing[*]}"
  as_root apt-get -qq update
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq install --no-install-recommends "${missing[@]}"
}

# conda_environment NAME PACKAGE...: makes sure that $cache/NAME holds these from conda-forge.
conda_environment() {
  local prefix=$cache/$1
  shift
  [[ $(cat "$prefix/.complete" 2>/dev/null) != "$*" ]] || return 0
  command -v micromamba >/dev/null || fail "install micromamba, which fetches $* from conda-forge"
  rm -rf "$prefix"
  micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "$@"
  echo "$*" >"$prefix/.complete"
}
