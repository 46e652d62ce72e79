# The compiler of the fuzzers, with libFuzzer and the sanitizers. The libraries are those of environment.yml.
channels: [conda-forge, nodefaults]
dependencies:
  - clang-22=22.1
  - compiler-rt22=22.1
  - llvm-tools-22=22.1 # Its symbolizer gives findings their source lines.
