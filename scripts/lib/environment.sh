# Conda environments under .deps/: `build` and `wheel` from environment.yml, the others from scripts/environments/.

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
source "$root/scripts/lib/debian.sh"

micromamba_release=https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0/micromamba-linux-64
flashinfer_release=flashinfer-python==0.7.8.post1
# It asks for a tml-renderers that pip may not find, and that only the hosted service's own models need.
cookbook_release=tinker-cookbook==0.8.1

environment_file() {
  if [[ $1 == build || $1 == wheel ]]; then echo "$root/environment.yml"; else echo "$root/scripts/environments/$1.yml"; fi
}

# The wheel takes LibTorch from pip, and the headers of another would get in the way.
environment_text() {
  if [[ $1 == wheel ]]; then grep -v ' libtorch=' "$(environment_file "$1")"; else cat "$(environment_file "$1")"; fi
}

# is_toolchain NAME: whether Troupe can be built in that environment.
is_toolchain() {
  [[ $1 == build || $1 == cuda || $1 == wheel ]]
}

# An environment cannot be moved, so its place is part of its stamp.
environment_stamp() {
  echo "$deps/$1"
  environment_text "$1"
  if [[ $1 == nvcc ]]; then echo "$flashinfer_release"; fi
  if [[ $1 == tinker ]]; then echo "$cookbook_release"; fi
}

environment_is_current() {
  stamped "$deps/$1/.installed" "$(environment_stamp "$1")"
}

download_micromamba() {
  [[ -x $deps/micromamba ]] && return
  say "downloading micromamba"
  curl --fail --silent --show-error --location --retry 3 --output "$deps/micromamba.part" "$micromamba_release" ||
    die "could not download $micromamba_release with curl. Put micromamba, mamba or conda on PATH and try again."
  chmod +x "$deps/micromamba.part"
  mv "$deps/micromamba.part" "$deps/micromamba"
}

# install_flashinfer PREFIX: takes only the headers and their licences from the wheel, into PREFIX/flashinfer/data.
install_flashinfer() {
  "$1/bin/python" -m pip download --quiet --no-deps --dest "$1/wheel" "$flashinfer_release" ||
    die "pip could not download $flashinfer_release. Check the network, then try again."
  "$1/bin/python" -m zipfile --extract "$1"/wheel/*.whl "$1/wheel"
  mkdir -p "$1/flashinfer/data"
  mv "$1"/wheel/flashinfer/data/{include,cccl} "$1"/wheel/*.dist-info/licenses "$1/flashinfer/data"
  rm -r "$1/wheel"
}

install_environment() {
  local name=$1 prefix=$deps/$1 file installer
  environment_is_current "$name" && return # Another script made it while this one waited.
  [[ $(uname -sm) == "Linux x86_64" ]] ||
    die "the scripts support Linux on x86-64. Elsewhere, build with plain CMake: see docs/contributing.md."
  if is_toolchain "$name"; then require_apt; fi
  if ! installer=$(type -P micromamba || type -P mamba || type -P conda); then
    locked micromamba download_micromamba
    installer=$deps/micromamba
    export MAMBA_ROOT_PREFIX=$deps/mamba
  fi
  file=$(environment_file "$name")
  say "installing ${file#"$root"/} into ${prefix#"$root"/}"
  rm -f "$prefix/.installed"
  rm -rf "$prefix"
  isolate_python
  if [[ $name == cuda ]]; then export CONDA_OVERRIDE_CUDA=13.0; fi # Compiling needs no GPU.
  export MAMBA_PYC=false PIP_COMPILE=false # Python compiles the few modules that get imported.
  environment_text "$name" >"$prefix.yml"
  "$installer" env create --yes --quiet --prefix "$prefix" --file "$prefix.yml" ||
    die "$installer could not install $file. Check the network and the free disk space, then try again."
  if is_toolchain "$name"; then install_debian_parts "$prefix"; fi
  if [[ $name == nvcc ]]; then install_flashinfer "$prefix"; fi
  if [[ $name == tinker ]]; then
    "$prefix/bin/python" -m pip install --quiet --no-deps "$cookbook_release" ||
      die "pip could not install $cookbook_release. Check the network, then try again."
  fi
  environment_stamp "$name" >"$prefix/.installed"
}

# ensure_environment NAME: makes .deps/NAME if it is missing, unfinished or older than its file.
ensure_environment() {
  environment_is_current "$1" || locked install install_environment "$1"
}

# Keeps the user's own Python packages out of the environments.
isolate_python() {
  unset PYTHONPATH PYTHONHOME PIP_USER PIP_REQUIRE_VIRTUALENV
  export PYTHONNOUSERSITE=1 PIP_ROOT_USER_ACTION=ignore
}
