# environment.yml with the CUDA build of LibTorch, which holds some of the other libraries at older versions.
channels: [conda-forge, nodefaults]
dependencies:
  - libtorch=2.10.0=cuda130_mkl*
  - cuda-version=13.0
  - nccl=2.29
  # LibTorch's CUDA headers include those of these. The kernels are compiled with nvcc.yml.
  - cuda-cudart-dev
  - cuda-crt-dev_linux-64
  - libcublas-dev
  - libcusolver-dev
  - libcusparse-dev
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
  - libcurl=8
  - openssl=3
  - cpp-httplib=0.43
  - pcre2=10.47
  - libutf8proc=2.11
  - zeromq=4.3
  - cppzmq=4.11
  - ftxui=6.1
  - libparquet=24=*cpu
  - gmp=6.3
  - zlib=1.3
  - xxhash=0.8
  - libprotobuf=6.33
  - libboost-headers=1.90
