#!/usr/bin/env bash
# usage: conda_env.sh NAME PACKAGE_LIST
# Prints the folder of the conda-forge environment that holds these packages, and installs it first
# if need be. The folder is NAME-<hash of the list> in Weft's cache.
set -euo pipefail

die() {
  printf 'weft: %s\n' "$1" >&2
  exit 2
}

# `conda init` and its kin define shell functions, which a script cannot see, but they also export
# the path of the program behind them.
find_installer() {
  local candidate
  for candidate in micromamba "${MAMBA_EXE:-}" mamba conda "${CONDA_EXE:-}"; do
    if [[ -f $(type -P "$candidate") ]]; then
      type -P "$candidate"
      return
    fi
  done
  die "found none of micromamba, mamba and conda, and one of them has to install the toolchain.
micromamba is a single file and needs no root. To get it, run

    \"\${SHELL}\" <(curl -L https://micro.mamba.pm)

and open a new shell. If you have one that is not on PATH, set MAMBA_EXE or CONDA_EXE to it."
}

[[ $# == 2 ]] || die "usage: conda_env.sh NAME PACKAGE_LIST"
name=$1 packages=$2
[[ -r $packages ]] || die "cannot read $packages"
[[ $(uname -sm) == "Linux x86_64" ]] || die "the toolchain is for Linux x86_64, not $(uname -sm)"

cache=$(realpath -ms -- "${WEFT_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/weft}")
# The path ends up in conda's scripts, in linker flags and in run-time search paths.
if [[ $(LC_ALL=C tr -d 'A-Za-z0-9/._+@-' <<<"$cache") != "" ]]; then
  die "the toolchain cannot run from '$cache'.
Set WEFT_CACHE to a folder whose path has no spaces: only ASCII letters, digits and / . _ + @ -"
fi
prefix=$cache/$name-$(sha256sum <"$packages" | cut -c1-12)

if [[ ! -e $prefix/.complete ]]; then
  installer=$(find_installer)
  if ! mkdir -p "$cache" 2>/dev/null || [[ ! -w $cache ]]; then
    die "cannot write to $cache. Set WEFT_CACHE to another folder."
  fi
  exec 9>"$cache/.lock"
  flock 9
  if [[ ! -e $prefix/.complete ]]; then
    echo "weft: installing ${packages##*/} into $prefix (once; this can take a few minutes)" >&2
    rm -rf "$prefix"
    progress=(--quiet)
    [[ -t 2 ]] && progress=()
    # Packages are kept beside the environments, so that installing makes hard links, not copies.
    MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$cache/mamba} CONDA_PKGS_DIRS=$cache/mamba/pkgs \
      "$installer" create --yes "${progress[@]}" --prefix "$prefix" --file "$packages" \
      --override-channels --channel conda-forge >&2 9>&- ||
      die "$installer could not install $packages. Running the command again retries."
    touch "$prefix/.complete"
  fi
fi
echo "$prefix"
