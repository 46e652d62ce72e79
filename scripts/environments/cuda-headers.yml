# The headers of CUDA that pip's PyTorch does not bring, for scripts/offline-gpu.
channels: [conda-forge, nodefaults]
dependencies:
  - cuda-version=13.0
  - cuda-crt-dev_linux-64
  - cuda-cccl_linux-64
