# Configures and builds build/ with the toolchain in .deps/build.

source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

build_folder=$root/build

# Every script uses this one configuration, so that none undoes another's build. The compiler is pinned, and so
# warnings can be errors.
cmake_options=(
  -G Ninja
  -DCMAKE_BUILD_TYPE=Release
  -DCMAKE_PREFIX_PATH="$deps/build"
  -DCMAKE_CXX_COMPILER="$deps/build/bin/x86_64-conda-linux-gnu-g++"
  -DCMAKE_CXX_COMPILER_LAUNCHER="$deps/build/bin/ccache"
  -DCMAKE_CXX_FLAGS_RELEASE="-O2 -DNDEBUG"
  -DCMAKE_LINKER_TYPE=MOLD
  -DTROUPE_WERROR=ON
)

build_stamp() {
  printf '%s\n' "${cmake_options[@]}"
  environment_stamp build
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
  export PATH=$deps/build/bin:$PATH
  export CCACHE_BASEDIR=$root CCACHE_COMPILERCHECK=content # So that checkouts share one cache.
  stamped "$build_folder/.configured" "$(build_stamp)" || run_cmake
  cd "$build_folder" || exit
  ninja -j "$(job_count)" "$@" | sed --unbuffered '/Re-checking globbed directories/d; /^ninja: no work to do/d' ||
    die "the build failed"
}

# build TARGET...: installs, configures and compiles what is missing. Silent when there is nothing to do.
build() {
  ensure_environment build
  locked compile run_ninja "$@"
}
