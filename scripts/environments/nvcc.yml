# The compiler of the GPU kernels. Python is here for pip, which fetches FlashInfer's headers.
channels: [conda-forge, nodefaults]
dependencies:
  - cuda-version=13.0
  - cuda-nvcc-impl
  - python=3.12
  - pip
