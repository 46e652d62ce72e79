# Everything the build needs except CAF, which scripts/lib/environment.sh unpacks from Debian's packages.
channels:
  - conda-forge
dependencies:
  - libtorch=2.14.1=cpu_mkl*
  - gxx_linux-64=15
  - sysroot_linux-64=2.34
  - cmake
  - ninja
  - ccache
  - mold
  - msgpack-cxx
  - spdlog
  - catch2
  - yaml-cpp
  - nlohmann_json
  - cli11
  - libcurl
  - cpp-httplib
  - pcre2
  - libutf8proc
  - openssl
