# Configures and builds build/ with the toolchain in .deps/build, or in .deps/cuda.

source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

build_folder=$root/build

# The CUDA in scripts/environments/cuda.yml needs this driver and this compute capability, or later ones.
oldest_driver=580
oldest_capability=75

# The environment to build in: cuda on a host with an NVIDIA GPU, else build. TROUPE_LIBTORCH overrides that.
choose_toolchain() {
  local gpus
  case ${TROUPE_LIBTORCH:-auto} in
    cpu) echo build ;;
    cuda) echo cuda ;;
    auto)
      gpus=$(nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null </dev/null |
        sort --key 2 --version-sort --reverse) || gpus=
      if [[ ! $gpus =~ ^([0-9]+)\.[0-9.]*,\ ([0-9]+)\.([0-9]) ]]; then
        echo build
      elif ((BASH_REMATCH[1] < oldest_driver)); then
        say "building for the CPU, as NVIDIA's driver is older than $oldest_driver; docs/gpu.md has other ways"
        echo build
      elif ((10 * BASH_REMATCH[2] + BASH_REMATCH[3] < oldest_capability)); then
        say "building for the CPU, as CUDA 13 takes no GPU before Turing; docs/gpu.md has other ways"
        echo build
      else
        echo cuda
      fi
      ;;
    *) die "TROUPE_LIBTORCH is cpu, cuda or auto, not $TROUPE_LIBTORCH" ;;
  esac
}

toolchain=$(choose_toolchain)

# Every script uses this one configuration, so that none undoes another's build. The compiler is pinned, and so
# warnings can be errors.
cmake_options=(
  -G Ninja
  -DCMAKE_BUILD_TYPE=Release
  -DCMAKE_PREFIX_PATH="$deps/$toolchain"
  -DCMAKE_CXX_COMPILER="$deps/$toolchain/bin/x86_64-conda-linux-gnu-g++"
  -DCMAKE_CXX_COMPILER_LAUNCHER="$deps/$toolchain/bin/ccache"
  -DCMAKE_CXX_FLAGS_RELEASE="-O2 -DNDEBUG"
  -DCMAKE_LINKER_TYPE=MOLD
  -DTROUPE_WERROR=ON
)
if [[ $toolchain == cuda ]]; then
  cmake_options+=(-DTROUPE_NVCC="$deps/nvcc/bin/nvcc" -DTROUPE_FLASHINFER="$deps/nvcc/flashinfer/data")
fi

build_stamp() {
  printf '%s\n' "${cmake_options[@]}"
  environment_stamp "$toolchain"
}

run_cmake() {
  local log=$build_folder/configure.log
  say "configuring ${build_folder#"$root"/}/"
  mkdir -p "$build_folder"
  rm -f "$build_folder/.configured"
  if ! cmake --fresh -S "$root" -B "$build_folder" "${cmake_options[@]}" >"$log" 2>&1; then
    cat "$log"
    die "CMake could not configure the build"
  fi
  # Installed headers keep their old dates, so Ninja would not notice a new environment.
  ninja -C "$build_folder" -t clean >/dev/null
  build_stamp >"$build_folder/.configured"
}

run_ninja() {
  unset CXXFLAGS CPPFLAGS LDFLAGS CPATH CPLUS_INCLUDE_PATH LIBRARY_PATH LD_LIBRARY_PATH
  export PATH=$deps/$toolchain/bin:$PATH
  export CCACHE_BASEDIR=$root CCACHE_COMPILERCHECK=content # So that checkouts share one cache.
  export CCACHE_DEPEND=1 # Otherwise it preprocesses each new source before it compiles it.
  stamped "$build_folder/.configured" "$(build_stamp)" || run_cmake
  cd "$build_folder" || exit
  ninja -j "$(job_count)" "$@" | sed --unbuffered '/Re-checking globbed directories/d; /^ninja: no work to do/d' ||
    die "the build failed"
}

# build TARGET...: installs, configures and compiles what is missing. Silent when there is nothing to do.
build() {
  ensure_environment "$toolchain"
  if [[ $toolchain == cuda ]]; then ensure_environment nvcc; fi
  locked compile run_ninja "$@"
}
