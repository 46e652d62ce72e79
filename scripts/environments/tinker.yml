# The newest Tinker SDK and its cookbook, which tests and examples drive `troupe serve` with.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.13
  - pytorch=2.14.1=cpu_mkl*
  - pip
  - pip:
      - peft==0.22.0
      - pytest==9.2.0
      - tinker==0.43.0
      - tinker-cookbook[math-rl]==0.6.1 # For its dependencies; scripts/lib/environment.sh then installs the newest.
      - transformers==5.27.1
