# The inference engines that only the sampling benchmarks run, and what converts a model for them.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.13
  - pytorch=*=cpu_mkl*
  - pip
  - pip:
      - ctranslate2==4.9.4
      - gguf==0.19.0
      # pip compiles it for this processor, with the system's compiler. conda-forge's llama.cpp does not even use AVX.
      - llama-cpp-python==0.3.38
      - transformers==5.27.1
