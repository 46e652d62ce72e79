# Packs what a build needs beside LibTorch, Arrow and a compiler, from .deps/build and .deps/nvcc.

source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

packed_packages=(catch2 cli11 cpp-httplib cppzmq fmt ftxui gmp libabseil libcurl libprotobuf libutf8proc libzlib
  msgpack-cxx nlohmann_json openssl pcre2 spdlog xxhash yaml-cpp zeromq zlib zstd)

# Each of these lists files, relative to the environment, which is the current folder.
package_files() {
  local package
  for package in "${packed_packages[@]}"; do
    sed -n '/^ *"files": \[/,/\]/s/^ *"\([^"]*\)",\?$/\1/p' "conda-meta/$package"-[0-9]*.json
  done | grep -E '^(include/|bin/protoc|(lib|share)/.*cmake|lib/[^/]*\.(a|so[.0-9]*)$)'
  printf '%s\n' include/caf include/gloo lib/libcaf_*.so* lib/libstdc++.so* lib/libgcc_s.so.1
}

# All of Boost would take half of the allowance. Another compiler may pick other headers, so these go by the folder.
boost_files() {
  grep -rhE '^#include <boost/' "$root"/{actors,apps,engines,pipelines} --include='*.cpp' --include='*.h' | sort -u |
    bin/x86_64-conda-linux-gnu-g++ -std=c++20 -Iinclude -M -x c++ - | grep -oE 'include/boost/[^/ ]+'
  echo include/boost/beast.hpp
}

# What the libraries named on standard input load, with every name that links give it.
loaded_libraries() {
  local name
  grep -E '^lib/.*\.so$' | xargs ldd | awk -v folder="$PWD/" 'index($3, folder) == 1 { print $1 }' | sort -u |
    while read -r name; do printf '%s\n' "lib/$name" "lib/$(basename "$(realpath "lib/$name")")"; done
}

# pack_dependencies ARCHIVE
pack_dependencies() (
  local files
  ensure_environment build
  ensure_environment nvcc
  mkdir -p "$(dirname "$1")"
  cd "$deps/build" || exit
  files=$(package_files)
  { echo "$files" && boost_files && loaded_libraries <<<"$files"; } | sort -u >"$1.list"
  tar --create --gzip --file "$1.part" --files-from "$1.list" \
    --directory "$deps/nvcc/targets" x86_64-linux/include/{crt,nv} --directory "$deps/nvcc" flashinfer
  rm "$1.list"
  mv "$1.part" "$1"
)
