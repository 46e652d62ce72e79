# Everything the build needs except CAF and the headers of Gloo, which scripts/lib/debian.sh unpacks.
channels: [conda-forge, nodefaults]
dependencies:
  - libtorch=2.14.1=cpu_mkl*
  - gxx_linux-64=15.3
  - sysroot_linux-64=2.34
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  - mold=2.40
  - msgpack-cxx=7.0
  - spdlog=1.17
  - catch2=3.16
  - yaml-cpp=0.8
  - nlohmann_json=3.12
  - cli11=2.7
  - libcurl=8 # This and OpenSSL take security updates.
  - openssl=3
  - cpp-httplib=0.43
  - pcre2=10.47
  - libutf8proc=2.11
  - zeromq=4.3
  - cppzmq=4.11
  - ftxui=6.1
  - libparquet=25
  - gmp=6.3
  - zlib=1.3
  - xxhash=0.8
  - libprotobuf=7.35
  - libboost-headers=1.90
