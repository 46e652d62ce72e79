# The checkers of C++ and shell. Python's are in peers.yml, beside the libraries whose types they read.
channels: [conda-forge, nodefaults]
dependencies:
  - clang-tools=22.1
  - clang-22=22.1
  - shellcheck=0.11
