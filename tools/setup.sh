# What the scripts in this folder share. Source it; it moves to the top of the checkout.
# shellcheck shell=bash disable=SC2034

set -euo pipefail
readonly caller=$PWD
script=$(realpath "$0")
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# The presets and the toolchain files look for downloaded dependencies here too.
readonly cache=$HOME/.cache/doppio

# Debian 12's names for what the default build and its tests need. libunwind-dev is named because
# apt would let LLVM's stand in for it, which glog's package file does not accept.
readonly build_packages=(
  g++ cmake ninja-build protobuf-compiler libprotobuf-dev libgflags-dev libgoogle-glog-dev
  libunwind-dev libhwy-dev nlohmann-json3-dev libxxhash-dev libgtest-dev libgmock-dev
  libcpuinfo-dev
)

# What the examples that are built only where their libraries are found need.
readonly example_packages=(pkgconf libcpp-httplib-dev libstb-dev)

fail() {
  echo "$0: $*" >&2
  exit 1
}

# Prints the calling script's opening comment. That is an error unless the argument asks for help.
exit_with_usage() {
  local usage
  usage=$(sed -n '2,/^$/s/^# \?//p' "$script")
  [[ ${1-} == --help || ${1-} == -h ]] || fail "$usage"
  echo "$usage"
  exit 0
}

# run_all FUNCTION NAME...: calls the function with each name, carries on after a failure, and ends
# with a table of the results.
run_all() {
  local function=$1 name start result table='' status=0
  shift
  for name; do
    echo "==== $name"
    start=$SECONDS
    result=passed
    # `set -e` would be ignored inside the call if `||` tested its status.
    set +e
    (
      set -e
      "$function" "$name"
    )
    # shellcheck disable=SC2181
    (($? == 0)) || result=FAILED status=1
    set -e
    table+=$(printf '\n%-13s %s %5d s' "$name" "$result" $((SECONDS - start)))
  done
  echo "$table"
  return $status
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Installs those of the named Debian packages that are missing.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "There is no apt here, so these are taken to be installed: $*"
    return 0
  fi
  local package missing=()
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  echo "Installing ${missing[*]}"
  as_root apt-get -qq update
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq -o Dpkg::Use-Pty=0 install --no-install-recommends "${missing[@]}"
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
